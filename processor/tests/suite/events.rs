//! From raw entries to public events.

use spoke_log::{Headers, Record};
use spoke_proto::ColumnType::Text;
use spoke_proto::codec::EventFormat;
use spoke_proto::raw::{Entry, Origin, RawCommit};
use spoke_proto::schema::{SOURCE_ID, SOURCE_STREAM, columns};
use spoke_proto::status::Phase;
use spoke_proto::{Schema, StreamKind};

use crate::crm::{self, deal, deals, erase, load, merge, put, row};
use crate::rig::{Rig, wait_for};

#[test]
fn every_event_changes_something_and_says_why() {
    for format in [EventFormat::Avro, EventFormat::Json] {
        let mut rig = Rig::new();
        rig.ctx.format = format;
        rig.apply(load(&deals(), &["_id=1, amount=5, stage=new"]));
        rig.apply([
            deal("_id=1, amount=5, stage=new"),
            deal("_id=1, amount=6"),
            deal("_id=2"),
            deal("_id=1, amount=6, _archived=true"),
            deal("_id=1, amount=6"),
            row(&deals(), "_id=1, amount=7", Origin::Recalculation),
            row(&deals(), "_id=1, amount=7, owner=9", Origin::Backfill),
            erase("deals", "2"),
            erase("deals", "2"),
        ]);
        assert_eq!(
            rig.story("deals"),
            ["r 1", "u 1", "c 2", "u 1 archived", "u 1 restored", "u 1 recalculated", "u 1 backfilled", "d 2 erased"]
        );
        let names = |at: &usize| deals().columns[*at].name.clone();
        assert_eq!(Vec::from_iter(rig.events("deals")[1].1.changed.iter().map(names)), ["stage", "amount"]);
        let status = &rig.ctx.board.snapshot().streams["deals"];
        assert_eq!((status.phase, status.rows, status.events["u"]), (Phase::Live, 1, 5));
    }
}

#[test]
fn chains_of_both_kinds_of_merge_point_at_the_record_that_lives_on() {
    let mut rig = Rig::new();
    rig.apply(load(&deals(), &["_id=1", "_id=2", "_id=3", "_id=4, _archived=true", "_id=5"]));
    // HubSpot may list the survivor among its own losers, and ids that were merged before the load.
    rig.apply([merge("deals", "1", &["2", "1", "99"])]);
    rig.apply([merge("deals", "6", &["1", "3"]), deal("_id=6")]);
    // A late word of the first survivor, and a late read of a loser.
    rig.apply([merge("deals", "1", &["4"]), deal("_id=2"), merge("deals", "6", &["1", "2", "3"])]);
    assert_eq!(
        rig.rows_with("deals", &["_id", "_merged", "_merged_into"]),
        ["1|true|6", "2|true|6", "3|true|6", "4|true|6", "5|false|", "6|false|"]
    );
    assert_eq!(
        rig.story("deals").iter().filter(|event| event.starts_with('u') && event.ends_with("merged")).count(),
        5
    );
    assert_eq!(rig.ask("select count(*) from deals_all where _archived"), ["0"]);
}

#[test]
fn erasure_takes_what_was_merged_into_a_record_or_made_from_it() {
    let own = columns([("id", Text), (SOURCE_STREAM, Text), (SOURCE_ID, Text)]);
    let history = Schema::new("history", StreamKind::Listing, own, &[0]).append_only();
    let made = |id, from| put(&history, &format!("id={id}, _source_stream=deals, _source_id={from}"));
    let mut rig = Rig::new();
    rig.send(load(&deals(), &["_id=1", "_id=2", "_id=12"]));
    rig.send([Entry::Layout(history.clone()), made("a", 1), made("b", 2), made("c", 99), made("d", 12), made("e", 1)]);
    rig.apply([merge("deals", "1", &["2", "99"]), made("e", 12)]);
    rig.apply([erase("deals", "1")]);
    assert_eq!(rig.rows_with("deals", &["_id"]), ["12"]);
    assert_eq!(rig.rows_with("history", &["id"]), ["d", "e"]);
}

#[test]
fn a_stream_with_no_rows_is_in_the_catalog_and_a_retyped_column_keeps_both_forms() {
    let mut rig = Rig::new();
    rig.apply(load(&deals(), &[]));
    assert!(rig.catalog().require("deals").unwrap().entry().loaded);
    let retyped = Schema::object("deals", columns([("amount", Text)]));
    rig.apply([deal("_id=1, amount=5"), Entry::Layout(retyped.clone()), put(&retyped, "_id=2, amount=6")]);
    rig.apply([put(&retyped, "_id=3, amount=lots")]);
    assert_eq!(rig.rows_with("deals", &["_id", "amount", "amount__text"]), ["1|5|", "2|6|6", "3||lots"]);
    assert_eq!(rig.catalog().require("deals").unwrap().entry().avro_versions.len(), 2);
}

fn raw(rig: &Rig, value: Vec<u8>) -> Record {
    Record::new(rig.ctx.topics.raw().name, [], Some(value))
}

#[test]
fn a_commit_is_applied_whole_although_another_ends_inside_it() {
    let mut rig = Rig::new();
    rig.apply([load(&deals(), &[]), load(&crm::quotas(), &[])].concat());
    let (mut reader, mut model) = (RawCommit::new("reader"), RawCommit::new("model"));
    reader.push(&deal(&format!("_id=1, dealname={}", "x".repeat(300_000))));
    reader.push(&deal("_id=2"));
    model.push(&put(&crm::quotas(), "owner=1"));
    let [first, rest] = <[_; 2]>::try_from(reader.take_messages()).unwrap();
    let trace = Some("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01".into());
    let rest = Record { headers: Headers { trace: trace.clone(), ..Headers::default() }, ..raw(&rig, rest) };
    rig.ctx.log.append(&[raw(&rig, first), raw(&rig, model.take_messages().remove(0))]).unwrap();

    let processor = rig.start(false);
    std::thread::sleep(std::time::Duration::from_millis(500));
    processor.stop().unwrap();
    assert!(rig.story("deals").is_empty());

    let processor = rig.start(false);
    rig.ctx.log.append(&[rest]).unwrap();
    wait_for("the commit", || !rig.story("deals").is_empty());
    assert_eq!(rig.story("deals"), ["c 1", "c 2"]);
    assert!(rig.messages("hubspot.deals").iter().any(|message| message.headers.trace == trace));
    processor.drain().unwrap();
}

#[test]
fn a_foreign_message_is_listed_with_its_position_and_the_rest_flows() {
    let mut rig = Rig::new();
    rig.send(load(&deals(), &[]));
    rig.ctx.log.append(&[raw(&rig, b"{\"hello\": 1}".to_vec()), raw(&rig, Vec::new())]).unwrap();
    rig.apply([deal("_id=1")]);
    assert_eq!(rig.story("deals"), ["c 1"]);
    assert_eq!(
        rig.rows_with("rejects", &["key", "code"]),
        ["hubspot.raw partition 0 offset 1|foreign_message", "hubspot.raw partition 0 offset 2|foreign_message"]
    );
    assert!(rig.commands().is_empty());
}

#[test]
fn a_message_of_a_newer_release_stops_the_stage_where_it_is() {
    let rig = Rig::new();
    rig.ctx.log.append(&[raw(&rig, vec![2, 0, 0])]).unwrap();
    for _ in 0..2 {
        let error = rig.try_run().unwrap_err().to_string();
        assert!(error.contains("offset 0") && error.contains("Upgrade"), "{error}");
    }
}

#[test]
fn no_damage_to_a_raw_message_panics() {
    use rand::{RngExt, SeedableRng};
    let mut random = rand::rngs::StdRng::seed_from_u64(7);
    let mut whole = RawCommit::new("r");
    load(&deals(), &["_id=1, amount=5, closedate=2027-01-01, renewal=2027-01-01, extra=[1]"])
        .iter()
        .for_each(|entry| whole.push(entry));
    whole.push(&merge("deals", "2", &["1"]));
    let whole = whole.take_messages().remove(0);
    for format in [EventFormat::Avro, EventFormat::Json] {
        let mut rig = Rig::new();
        rig.ctx.format = format;
        let damage = |_| {
            let mut bytes = whole.clone();
            bytes[random.random_range(whole.len() - 110..whole.len())] = random.random();
            raw(&rig, bytes)
        };
        rig.ctx.log.append(&Vec::from_iter((0..400).map(damage))).unwrap();
        rig.start(false).drain().unwrap();
        assert!(rig.rows_with("rejects", &["code"]).contains(&"corrupt_message".to_owned()));
        assert!(!rig.events("deals").is_empty());
    }
}
