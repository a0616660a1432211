use proptest::prelude::*;
use spoke_proto::raw::{Entry, Origin, RawCommit, RawMessage};
use spoke_proto::reject::Reject;
use spoke_proto::{Row, Value, stored};

use crate::arbitrary;

fn put(text: String) -> Entry {
    Entry::Put { stream: "notes".into(), row: Row::from_iter([(2, Value::Text(text))]), origin: Origin::Load }
}

#[test]
fn a_large_commit_spans_messages_and_only_the_last_closes_it() {
    let entries: Vec<Entry> = (0..700).map(|n| put(format!("{n:01000}"))).collect();
    let mut commit = RawCommit::new("reader");
    entries.iter().for_each(|entry| commit.push(entry));
    let bytes = commit.take_messages();
    let messages: Vec<RawMessage> = bytes.iter().map(|bytes| RawMessage::parse(bytes).unwrap()).collect();
    assert_eq!(messages.iter().map(|message| message.continues).collect::<Vec<_>>(), [true, true, false]);
    assert_eq!(messages.into_iter().flatten().map(Result::unwrap).collect::<Vec<_>>(), entries);
    assert!(commit.is_empty());
}

#[test]
fn newer_formats_are_refused_with_the_next_step() {
    let errors = [
        RawMessage::parse(&[2, 0, 0]).unwrap_err(),
        stored::from_bytes::<u8>(&[2, 0]).unwrap_err(),
        stored::from_json::<u8>(br#"{"format":2,"body":{}}"#).unwrap_err(),
    ];
    for error in errors {
        assert!(error.message.contains("format 2") && error.hint.unwrap().contains("Upgrade"));
    }
}

#[test]
fn a_reject_reads_back_from_its_row_with_a_long_value_cut() {
    let reject = Reject {
        source: "syncs.health".into(),
        key: "7".into(),
        code: "too_long".into(),
        reason: "it is too long".into(),
        column: Some("plan".into()),
        value: Some("€".repeat(5000)),
        record: Some(("companies".into(), "9".into())),
    };
    let Entry::Put { row, .. } = reject.clone().into_entry() else { panic!("a reject is a row") };
    assert_eq!(Reject::from_row(&row), Reject { value: Some("€".repeat(341)), ..reject });
}

proptest! {
    #![proptest_config(arbitrary::seeded())]

    #[test]
    fn a_damaged_message_yields_no_more_than_it_holds(
        (schema, event) in arbitrary::schema_and_event(),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut commit = RawCommit::new("reader");
        commit.push(&Entry::Layout(schema));
        commit.push(&Entry::Put { stream: "s".into(), row: event.after.unwrap_or_default(), origin: Origin::Change });
        let mut bytes = commit.take_messages().remove(0);
        damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        prop_assert!(RawMessage::parse(&bytes).map_or(0, Iterator::count) <= bytes.len());
    }
}
