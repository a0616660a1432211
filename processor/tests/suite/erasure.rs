//! Erasure reaches whatever maintained queries have made of a record.

use spoke_log::State;

use crate::crm::{companies, deal, deals, erase, links, load, put, unlink};
use crate::random::add;
use crate::rig::Rig;

/// Each has a row with the key `Zebulon`, and none shows an id.
const BY_NAME: &[(&str, &str, &str)] = &[
    ("plain", "dealname", "select dealname, amount from deals"),
    ("chained", "dealname", "select dealname, amount from plain"),
    ("nested", "dealname", "with d as (select * from deals) select dealname from (select * from d) x"),
    ("united", "dealname", "select dealname from deals union all select 'other'"),
    ("options", "value", "select u.value from deals, unnest(dealname) u"),
    ("by_id", "dealname", "select dealname, count(*) as n from deals group by _id"),
    (
        "linked",
        "dealname",
        "select dealname, name from deals_to_companies join deals d on d._id = from_id join companies c on c._id = to_id",
    ),
    ("valued", "n", "select (select dealname from deals where _id = from_id) as n from deals_to_companies"),
    ("names", "", "select distinct dealname from deals"),
    ("grouped", "", "select dealname, count(*) as n from deals group by 1"),
];

fn loaded() -> Rig {
    let mut rig = Rig::new();
    rig.send(load(&companies(), &["_id=7, name=Acme"]));
    rig.send(load(&links(), &["from_id=1, to_id=7"]));
    rig.send(load(&deals(), &["_id=1, dealname=Zebulon, stage=5", "_id=2, dealname=Other, stage=5"]));
    rig
}

fn story_of(rig: &Rig, stream: &str, key: &str) -> Vec<String> {
    rig.story(stream).into_iter().filter(|event| event.split(' ').nth(1) == Some(key)).collect()
}

fn state_holds(rig: &Rig, text: &str) -> bool {
    let (state, mut found) = (rig.ctx.log.peek_state(spoke_processor::STAGE).unwrap(), false);
    let mut look = |key: &[u8], value: &[u8]| {
        found |= [key, value].iter().any(|bytes| String::from_utf8_lossy(bytes).contains(text));
        Ok(std::ops::ControlFlow::Continue(()))
    };
    State::scan(&*state, &[0], &[255], &mut look).unwrap();
    found
}

#[test]
fn a_row_is_erased_whatever_its_key_and_whether_or_not_it_has_left() {
    for has_left in [false, true] {
        let mut rig = loaded();
        add(&mut rig, BY_NAME);
        rig.query("told", "select dealname, _op from plain_changes");
        rig.run();
        if has_left {
            rig.apply([unlink("1", "7"), deal("_id=1, dealname=Zebulon, _archived=true")]);
            assert_eq!(rig.rows("told"), ["Zebulon|d"]);
            std::fs::remove_dir_all(&rig.ctx.cache_dir).unwrap();
        }
        rig.apply([unlink("1", "7"), erase("deals", "1")]);
        let story = ["r Zebulon", "d Zebulon", "d Zebulon erased"];
        let story = Vec::from_iter(story.into_iter().filter(|event| has_left || *event != "d Zebulon"));
        for (name, ..) in BY_NAME {
            assert_eq!(story_of(&rig, name, "Zebulon"), story, "{name}");
            assert_eq!(rig.ctx.board.snapshot().streams[*name].rows, rig.rows(name).len() as u64);
        }
        assert!(rig.rows("told").is_empty());
        assert!(!state_holds(&rig, "Zebulon"));
    }
}

#[test]
fn a_row_that_outlives_the_record_loses_its_past_and_is_no_news() {
    let mut rig = loaded();
    let joined = "select d._id, c.name from deals d left join deals_to_companies l on l.from_id = d._id
        left join companies c on c._id = l.to_id";
    rig.query("joined", joined);
    rig.query("chained", "select _id, name from joined");
    rig.query("told", "select _id, _op, before(name) as was, name from joined_changes");
    rig.query("stages", "select stage, count(*) as deals from deals group by 1");
    rig.apply([put(&companies(), "_id=8, name=Bolt")]);
    rig.apply([unlink("1", "7"), put(&links(), "from_id=1, to_id=8")]);
    rig.apply([erase("companies", "7")]);
    assert!(rig.rows("told").is_empty() && !state_holds(&rig, "Acme"));
    rig.apply([erase("companies", "8"), erase("deals", "2")]);
    for name in ["joined", "chained"] {
        assert_eq!(story_of(&rig, name, "1"), ["r 1", "u 1", "d 1 erased", "c 1", "d 1 erased", "c 1"]);
        assert_eq!(rig.rows(name), ["1|"]);
    }
    assert_eq!(rig.rows("told"), ["1|u||", "2|d||"]);
    assert_eq!(rig.story("stages"), ["r 5", "u 5"]);
}

#[test]
fn a_group_that_others_have_filled_again_keeps_its_past() {
    let mut rig = loaded();
    rig.query("names", "select distinct dealname from deals");
    rig.run();
    rig.apply([deal("_id=1, dealname=Other")]);
    rig.apply([deal("_id=2, dealname=Zebulon")]);
    rig.apply([erase("deals", "1")]);
    assert_eq!(story_of(&rig, "names", "Zebulon"), ["r Zebulon", "d Zebulon", "c Zebulon"]);
}

#[test]
fn an_erasure_does_not_wait_for_a_query_that_is_failing_held_or_disabled() {
    let mut rig = loaded();
    let failing = "select d._id, dealname, cast(stage as numeric) as size, name from deals d
        left join companies c on c._id = '7' and d._id = '2'";
    rig.query("failing", failing);
    rig.query("held", "select _id, dealname from failing");
    rig.query("off", "select _id, dealname from deals");
    rig.run();
    rig.queries.get_mut("off").unwrap().enabled = false;
    rig.send([deal("_id=3, stage=big"), erase("deals", "1"), erase("companies", "7")]);
    assert!(rig.try_run().is_err());
    for name in ["failing", "held", "off"] {
        assert_eq!(story_of(&rig, name, "1"), ["r 1", "d 1 erased"], "{name}");
    }
    assert!(!state_holds(&rig, "Zebulon") && !state_holds(&rig, "Acme"));
    let is_whole = |rig: &Rig, name| rig.catalog().require(name).unwrap().entry().loaded;
    assert!(!is_whole(&rig, "failing") && !is_whole(&rig, "held"), "a sync would remove the record of row 2");
    rig.apply([deal("_id=3, stage=6")]);
    assert!(is_whole(&rig, "failing") && is_whole(&rig, "held"));
    assert_eq!([rig.rows("failing"), rig.rows("held")], [["2|Other|5|", "3||6|"], ["2|Other", "3|"]]);
}
