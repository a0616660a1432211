//! The life of a maintained query: added, edited, failing, and moved by the clock.

use spoke_proto::ColumnType;
use spoke_proto::raw::Entry;
use spoke_proto::settings::Interval;
use spoke_proto::status::Phase;
use spoke_proto::time::{DAY_MS, iso, now_ms};

use crate::crm::{companies, deal, deals, erase, load};
use crate::rig::{Rig, wait_for};

#[test]
fn nothing_is_emitted_until_the_inputs_have_loaded() {
    let mut rig = Rig::new();
    rig.query("total", "select count(*) as deals, sum(amount) as total, max(closedate) > now() as open from deals");
    let mut entries = load(&deals(), &["_id=1, amount=1", "_id=2, amount=2"]);
    let rest = entries.split_off(3);
    rig.apply(entries);
    assert!(rig.story("total").is_empty());
    assert_eq!(rig.ctx.board.snapshot().streams["total"].phase, Phase::Waiting);
    rig.apply(rest);
    assert_eq!(rig.rows("total"), ["2|3|"]);
    let types: Vec<_> = rig.schema("total").columns[2..].iter().map(|column| column.ty).collect();
    assert_eq!(types, [ColumnType::Integer, ColumnType::Number, ColumnType::Bool]);
    assert_eq!(rig.ctx.board.snapshot().streams["total"].phase, Phase::Live);
}

#[test]
fn an_edit_emits_only_the_difference_and_readers_of_the_query_follow() {
    let mut rig = Rig::new();
    rig.apply(load(&deals(), &["_id=1, amount=1", "_id=2, amount=2", "_id=3, amount=3"]));
    rig.query("some", "select _id, amount from deals where amount < 3");
    rig.query("most", "select max(amount) as most from \"some\"");
    rig.query("news", "select _id from some_changes");
    rig.run();
    rig.query("some", "select _id, amount from deals where amount > 1");
    rig.run();
    assert_eq!(rig.story("some"), ["r 1", "r 2", "d 1 backfilled", "r 3"]);
    rig.query("some", "select _id, amount || ' EUR' as amount from deals where amount > 1");
    rig.run();
    assert_eq!(rig.rows_with("most", &["most__text"]), ["3 EUR"]);
    assert!(rig.rows("news").is_empty());

    rig.queries.values_mut().for_each(|query| query.enabled = false);
    rig.apply([erase("deals", "3")]);
    assert_eq!(rig.rows_with("some", &["_id"]), ["2"]);
    assert!(!rig.ctx.cache_dir.join("queries.db").exists());
}

#[test]
fn a_result_larger_than_a_commit_arrives_whole() {
    let mut rig = Rig::new();
    let rows: Vec<String> = (0..300).map(|id| format!("_id={id}, dealname={}", "x".repeat(20_000))).collect();
    rig.query("copy", "select _id, dealname from deals");
    rig.query("counted", "select count(*) from copy");
    rig.apply(load(&deals(), &Vec::from_iter(rows.iter().map(String::as_str))));
    assert_eq!((rig.rows("counted"), rig.story("counted").len()), (vec!["300".to_owned()], 1));
}

#[test]
fn the_clock_alone_moves_rows_in_and_out() {
    let mut rig = Rig::new();
    rig.query(
        "quiet",
        "select _id from deals where closedate < now() - interval '30 days' and closedate > now() - interval '60 days'",
    );
    rig.send(load(&deals(), &[&format!("_id=1, closedate={}", iso(now_ms()))]));
    let processor = rig.start(false);
    wait_for("the build", || rig.catalog().get("quiet").is_some_and(|quiet| quiet.entry().loaded));
    for (days, story) in [(31, &["c 1"][..]), (61, &["c 1", "d 1"])] {
        rig.send([Entry::Clock { now_ms: now_ms() + days * DAY_MS }]);
        wait_for("the refresh", || rig.story("quiet") == story);
    }
    processor.stop().unwrap();
}

#[test]
fn a_failing_query_keeps_its_last_result_stops_nothing_else_and_heals() {
    let mut rig = Rig::new();
    rig.query("cast_item", "select sum(cast(stage as numeric)) as total from deals");
    rig.query("cast_join", "select d._id from deals d join companies c on c.size = cast(d.stage as numeric)");
    rig.query("repeated", "select owner, amount from deals").key = Some(vec!["owner".into()]);
    rig.query("healthy", "select count(*) from deals");
    rig.apply([load(&deals(), &["_id=1, stage=5, owner=a"]), load(&companies(), &["_id=1, size=6"])].concat());

    rig.send([deal("_id=2, stage=secret, owner=a"), deal("_id=3, stage=6, owner=c")]);
    assert!(rig.try_run().is_err());
    assert!(
        rig.problem("queries.cast_item")
            .is_some_and(|problem| problem.contains("try_cast") && !problem.contains("secret"))
    );
    assert!(rig.problem("queries.cast_join").is_some());
    assert!(rig.problem("queries.repeated").unwrap().contains("(owner) is not unique"));
    assert_eq!([rig.rows("cast_item"), rig.rows("repeated"), rig.rows("healthy")], [["5"], ["a|"], ["3"]]);

    let processor = rig.start(false);
    rig.send([deal("_id=2, stage=1, owner=b")]);
    wait_for("the mended total", || rig.rows("cast_item") == ["12"]);
    processor.drain().unwrap();
    assert_eq!((rig.rows("cast_join"), rig.rows("repeated").len()), (vec!["3".to_owned()], 3));
    assert_eq!(rig.ctx.board.snapshot().problems, [].into());
}

#[test]
fn a_runaway_is_cut_off() {
    let mut rig = Rig::new();
    let forever = "with recursive n(i) as (select 1 from deals union all select i + 1 from n)";
    rig.query("silent", &format!("{forever} select count(*) from n")).timeout =
        Some("100ms".parse::<Interval>().unwrap());
    rig.query("endless", &format!("{forever} select i as _id from n")).timeout =
        Some("100ms".parse::<Interval>().unwrap());
    rig.query("total", "select count(*) from deals");
    rig.send(load(&deals(), &["_id=1"]));
    assert!(rig.try_run().unwrap_err().to_string().contains("`timeout`"));
    assert!(rig.problem("queries.silent").is_some() && rig.story("endless").is_empty());
    assert_eq!(rig.rows("total"), ["1"]);
}

#[test]
fn an_erased_record_leaves_results_as_an_erasure_and_leaves_the_cache() {
    let mut rig = Rig::new();
    rig.query("names", "select _id, dealname from deals");
    rig.apply(load(&deals(), &["_id=1, dealname=Zebulon", "_id=2"]));
    let is_cached = |rig: &Rig| {
        let mut files =
            std::fs::read_dir(&rig.ctx.cache_dir).unwrap().filter_map(|file| std::fs::read(file.unwrap().path()).ok());
        files.any(|bytes| bytes.windows(7).any(|window| window == b"Zebulon"))
    };
    assert!(is_cached(&rig));
    rig.apply([erase("deals", "1"), deal("_id=2, _archived=true")]);
    assert_eq!(rig.story("names")[2..], ["d 1 erased", "d 2"]);
    assert!(!is_cached(&rig));
}
