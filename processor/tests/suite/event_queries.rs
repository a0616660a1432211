//! Queries over `<stream>_changes`.

use spoke_proto::raw::{Entry, Origin};

use crate::crm::{companies, deal, deals, erase, links, load, merge, put, row};
use crate::rig::Rig;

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
