//! Queries over `<stream>_changes`.

use spoke_proto::raw::{Entry, Lag, Origin};

use crate::crm::{companies, deal, deals, erase, links, load, merge, put, row};
use crate::rig::{Rig, wait_for};

const WON: &str = "select d._id, before(d.stage) as was, c.name from deals_changes d
    left join deals_to_companies l on l.from_id = d._id left join companies c on c._id = l.to_id
    where changed(d.stage) and d.stage = 'won'";

fn loaded() -> Rig {
    let mut rig = Rig::new();
    rig.send(load(&companies(), &["_id=7, name=Acme", "_id=8, name=Bolt"]));
    rig.send(load(&links(), &["from_id=1, to_id=7", "from_id=1, to_id=8"]));
    rig.send(load(&deals(), &["_id=1, stage=new", "_id=2, stage=won", "_id=3, stage=new"]));
    rig
}

#[test]
fn the_past_fires_nothing_and_each_row_has_a_stable_id() {
    let mut rig = loaded();
    rig.query("won", WON);
    rig.apply(load(&deals(), &["_id=1, stage=new", "_id=2, stage=won", "_id=3, stage=won"]));
    assert!(rig.rows("won").is_empty());

    rig.apply([deal("_id=1, stage=won"), deal("_id=1, stage=won, amount=1"), deal("_id=1, stage=lost")]);
    rig.apply([put(&companies(), "_id=7, name=Renamed")]);
    assert_eq!(rig.rows("won"), ["1|new|Acme", "1|new|Bolt"]);
    let version = rig.events("deals")[4].1.version;
    assert_eq!(rig.story("won"), [format!("c 1:{version}:1"), format!("c 1:{version}:2")]);

    rig.query("later", WON);
    rig.query("counted", "select name, count(*) from won group by name");
    rig.run();
    assert!(rig.rows("later").is_empty());
    assert_eq!(rig.rows("counted"), ["Acme|1", "Bolt|1"]);
}

#[test]
fn a_change_during_the_load_waits_for_its_lookups() {
    let mut rig = Rig::new();
    rig.query("won", WON);
    rig.send([Entry::Layout(deals()), row(&deals(), "_id=1, stage=new", Origin::Load), deal("_id=1, stage=won")]);
    rig.send([deal("_id=2, stage=won, _created_at=2020-01-01"), deal("_id=3, stage=won"), erase("deals", "3")]);
    rig.start(false).drain().unwrap();
    rig.send([Entry::Loaded { stream: "deals".into() }]);
    rig.apply([load(&companies(), &["_id=7, name=Acme"]), load(&links(), &["from_id=1, to_id=7"])].concat());
    assert_eq!(rig.rows("won"), ["1|new|Acme"]);
}

#[test]
fn erasure_removes_rows_made_from_a_record_or_a_lookup_of_it_and_shows_only_the_key() {
    let mut rig = loaded();
    rig.query("won", WON);
    rig.query("gone", "select _id, _reason, stage, before(stage) as was from deals_changes where _op = 'd'");
    rig.query("open", "select _id, stage from deals where stage = 'new'");
    rig.query("closed", "select _id, stage from open_changes where _op = 'd'");
    rig.run();
    rig.apply([deal("_id=1, stage=won"), deal("_id=3, stage=won")]);
    assert_eq!(rig.rows("closed"), ["1|new", "3|new"]);
    rig.apply([erase("companies", "8"), erase("deals", "3")]);
    assert_eq!([rig.rows("won"), rig.rows("gone"), rig.rows("closed")], [["1|new|Acme"], ["3|erased||"], ["1|new"]]);
}

#[test]
fn an_event_that_the_sql_fails_on_is_set_aside_and_the_next_goes_through() {
    let mut rig = loaded();
    rig.query("sizes", "select cast(stage as numeric) as size from deals_changes");
    rig.apply([deal("_id=1, stage=big"), deal("_id=2, stage=4")]);
    assert_eq!(rig.rows("sizes"), ["4"]);
    assert_eq!(rig.rows_with("rejects", &["source", "code", "_source_id"]), ["queries.sizes|query_failed|1"]);
}

#[test]
fn a_survivor_with_a_minted_id_is_news_only_in_what_none_of_its_records_had() {
    let mut rig = loaded();
    rig.query("won", WON);
    rig.query("created", "select _id from deals_changes where _op = 'c'");
    rig.query("live", "select _id, stage from deals");
    rig.apply([deal("_id=4, stage=new")]);
    rig.apply([merge("deals", "10", &["1", "2"]), deal("_id=10, stage=won")]);
    assert!(rig.rows("won").is_empty());
    assert_eq!(rig.story("deals").last().unwrap(), "c 10 merged");

    // Won since the merge, and made of records that were never seen.
    rig.apply([merge("deals", "11", &["3", "4"]), deal("_id=11, stage=won")]);
    rig.apply([merge("deals", "12", &["98", "99"]), deal("_id=12, stage=won")]);
    assert_eq!([rig.rows("won"), rig.rows("created")], [["11|new|", "12||"], ["12", "4"]]);
    assert_eq!(rig.rows("live"), ["10|won", "11|won", "12|won"]);
}

fn lag(stream: &str, lag: Lag) -> Entry {
    Entry::Lag { stream: stream.into(), lag }
}

#[test]
fn an_event_waits_for_its_links_and_for_the_records_that_they_lead_to_across_restarts() {
    let (mut rig, link) = (loaded(), links().stream);
    rig.query("won", WON);
    rig.query("indirect", "select d._id, o.name from deals_changes d join owned o on o.from_id = d._id");
    rig.query("owned", "select from_id, to_id, name from deals_to_companies join companies on _id = to_id");
    rig.query("seen", "select _id from deals_changes");
    rig.query("counted", "select count(*) from won");
    rig.run();
    let mut step = |entries: Vec<Entry>, stream: &str, rows: usize| {
        let processor = rig.start(false);
        rig.send(entries);
        wait_for(stream, || rig.rows(stream).len() == rows);
        processor.stop().unwrap();
        [rig.rows("won"), rig.rows("indirect"), rig.rows("counted")].concat()
    };
    assert_eq!(step(vec![lag(&link, Lag::Behind), deal("_id=4, stage=won")], "seen", 1), ["0"]);
    let reading = vec![
        lag(&link, Lag::Reading),
        lag(&link, Lag::Behind),
        deal("_id=5, stage=won"),
        put(&links(), "from_id=4, to_id=9"),
        lag("companies", Lag::BehindWith(link.clone())),
        lag(&link, Lag::Read),
    ];
    assert_eq!(step(reading, "seen", 2), ["0"]);
    let poll = vec![lag("companies", Lag::Reading), put(&companies(), "_id=9, name=New"), lag("companies", Lag::Read)];
    assert_eq!(step(poll, "won", 1), ["4||New", "4|New", "1"]);
    let reading = vec![lag(&link, Lag::Reading), put(&links(), "from_id=5, to_id=7"), lag(&link, Lag::Read)];
    assert_eq!(step(reading, "won", 2), ["4||New", "5||Acme", "4|New", "5|Acme", "2"]);
}

#[test]
fn links_that_never_come_hold_an_event_only_until_the_run_ends_or_the_wait_is_over() {
    let mut rig = loaded();
    rig.query("won", WON);
    rig.apply([lag(&links().stream, Lag::Behind), deal("_id=4, stage=won")]);
    assert_eq!(rig.rows("won"), ["4||"]);

    rig.query("won", WON).lookup_wait = "200ms".parse().unwrap();
    rig.send([deal("_id=5, stage=won")]);
    let processor = rig.start(false);
    wait_for("the event", || rig.rows("won").len() == 2);
    processor.stop().unwrap();
}
