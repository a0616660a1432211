//! The files in `examples/queries`.

use std::collections::BTreeMap;

use spoke_processor::QuerySettings;
use spoke_proto::ColumnType::{Bool, Number, Text, Time};
use spoke_proto::raw::Entry;
use spoke_proto::schema::columns;
use spoke_proto::time::{DAY_MS, iso, now_ms};
use spoke_proto::{Schema, StreamKind};

use crate::crm::{companies, links, load, merge, put};
use crate::rig::Rig;

fn deals() -> Schema {
    let properties = [
        ("dealname", Text),
        ("dealstage", Text),
        ("amount_in_home_currency", Number),
        ("hubspot_owner_id", Text),
        ("hs_is_closed", Bool),
        ("hs_is_closed_won", Bool),
        ("closedate", Time),
        ("notes_last_updated", Time),
    ];
    Schema::object("deals", columns(properties))
}

fn activity(name: &str, subject: &str) -> Schema {
    Schema::object(name, columns([("hs_timestamp", Time), ("hubspot_owner_id", Text), (subject, Text)]))
}

fn open(id: u32, stage: &str, amount: &str) -> String {
    format!(
        "_id={id}, _created_at=2020-01-01, dealname=D{id}, dealstage={stage}, amount_in_home_currency={amount}, hubspot_owner_id=9"
    )
}

fn won(id: u32, amount: &str, at: &str) -> String {
    format!("{}, hs_is_closed=true, hs_is_closed_won=true, closedate={at}", open(id, "won", amount))
}

/// A small account under the queries of one file.
fn account(file: &str) -> Rig {
    let mut rig = Rig::new();
    let text =
        std::fs::read_to_string(format!("{}/../examples/queries/{file}.toml", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let mut settings: BTreeMap<String, BTreeMap<String, QuerySettings>> = toml::from_str(&text).unwrap();
    rig.queries = settings.remove("queries").unwrap();
    let rows =
        [open(1, "new", "0.10"), open(2, "new", "0.20"), won(3, "30", "2027-02-01T03:00Z"), won(4, "60", "2027-02-10")];
    rig.send(load(&deals(), &rows.each_ref().map(String::as_str)));
    rig.send(load(&companies(), &["_id=7, name=Acme", "_id=8, name=Bolt"]));
    rig.send(load(
        &links(),
        &["from_id=1, to_id=7, is_primary=1", "from_id=1, to_id=8, is_primary=0", "from_id=3, to_id=7, is_primary=1"],
    ));
    let owners = Schema::new("owners", StreamKind::Listing, columns([("id", Text), ("email", Text)]), &[0]);
    rig.send(load(&owners, &["id=9, email=ann@example.com"]));
    let calls = [(1, "09:00"), (2, "09:30"), (3, "10:01")]
        .map(|(id, at)| format!("_id={id}, hubspot_owner_id=9, hs_timestamp=2027-01-05T{at}Z"));
    rig.send(load(&activity("calls", "hs_call_title"), &calls.each_ref().map(String::as_str)));
    for (name, subject) in [
        ("emails", "hs_email_subject"),
        ("meetings", "hs_meeting_title"),
        ("notes", "hs_note_body"),
        ("tasks", "hs_task_subject"),
    ] {
        rig.send(load(&activity(name, subject), &[&format!("_id=1, {subject}=Hello")]));
    }
    rig.run();
    rig
}

#[test]
fn pipeline_by_owner() {
    let mut rig = account("pipeline_by_owner");
    assert_eq!(rig.rows("pipeline_by_owner"), ["9|ann@example.com|new|2|0.3|0.15"]);
    rig.apply([put(&deals(), &open(1, "demo", "5")), merge("deals", "1", &["2"])]);
    assert_eq!(rig.rows("pipeline_by_owner"), ["9|ann@example.com|demo|1|5|5"]);
}

#[test]
fn stage_changes() {
    let mut rig = account("stage_changes");
    rig.apply([
        put(&deals(), &format!("{}, _updated_at=2027-03-01", open(1, "demo", "5"))),
        put(&deals(), &open(2, "new", "9")),
    ]);
    assert_eq!(rig.rows("stage_moves"), ["1|D1|new|demo|Acme|2027-03-01T00:00:00.000Z"]);
}

#[test]
fn stale_deals() {
    let mut rig = account("stale_deals");
    rig.apply([put(&deals(), &format!("{}, notes_last_updated={}", open(1, "new", "1"), iso(now_ms())))]);
    assert_eq!(rig.rows("stale_deals"), ["2|D2|9|2020-01-01T00:00:00.000Z"]);
    rig.apply([Entry::Clock { now_ms: now_ms() + 31 * DAY_MS }]);
    assert_eq!(rig.story("stale_deals"), ["r 1", "r 2", "d 1", "c 1"]);
}

#[test]
fn company_rollup() {
    let mut rig = account("company_rollup");
    assert_eq!(rig.rows("company_rollup"), ["7|Acme|1|0.1|30|2027-02-01T03:00:00.000Z", "8|Bolt|0|0|0|"]);
    rig.apply([put(&deals(), "_id=3, _archived=true")]);
    assert_eq!(rig.rows("company_rollup")[0], "7|Acme|1|0.1|0|");
}

#[test]
fn engagements() {
    assert_eq!(
        account("engagements").rows_with("engagements", &["type", "_id", "subject"]),
        ["call|1|", "call|2|", "call|3|", "email|1|Hello", "meeting|1|Hello", "note|1|Hello", "task|1|Hello"]
    );
}

#[test]
fn windows() {
    let mut rig = account("windows");
    assert_eq!(rig.rows("won_by_month"), ["2027-01-01T05:00:00.000Z|30", "2027-02-01T05:00:00.000Z|60"]);
    assert_eq!(
        rig.rows("calls_by_fortnight"),
        ["2026-12-27T23:00:00.000Z|2027-01-10T23:00:00.000Z|3", "2027-01-03T23:00:00.000Z|2027-01-17T23:00:00.000Z|3"]
    );
    assert_eq!(rig.rows("last_three_wins"), ["3|30", "4|45"]);
    assert_eq!(
        rig.rows_with("call_sessions", &["started_at", "calls"]),
        ["2027-01-05T09:00:00.000Z|2", "2027-01-05T10:01:00.000Z|1"]
    );

    let late_call =
        put(&activity("calls", "hs_call_title"), "_id=4, hubspot_owner_id=9, hs_timestamp=2027-01-05T09:45Z");
    rig.apply([put(&deals(), &won(3, "30", "2027-02-02")), late_call]);
    assert_eq!(rig.rows("won_by_month"), ["2027-02-01T05:00:00.000Z|90"]);
    assert_eq!(rig.rows_with("call_sessions", &["calls"]), ["4"]);
}
