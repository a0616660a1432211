//! Continuous queries in the whole pipeline.

use std::fs;
use std::time::Duration;

use spoke_simulator::{Config, Endpoint, Fault, Kind, MergeMode, Property, Simulator, When};
use spoke_tests::receiver::Receiver;
use spoke_tests::topics::assert_each_change_once;
use spoke_tests::{Backend, Pipeline, Process, equal, repository, scaled, wait_for};

const QUERIES: &str = r#"
[reader]
objects = ["deals"]
poll_interval = "200ms"

[queries.totals]
sql = "select dealname, count(*) as deals, sum(amount) as total from deals where dealname like 'group%' group by 1"

[queries.overall]
sql = "select sum(total) as total from totals where deals > (select 0)"

[queries.raises]
sql = "select _id, amount from deals_changes where changed(amount)"
"#;

#[test]
fn on_kafka_a_killed_processor_loses_and_repeats_nothing_even_without_its_disk() {
    let sim = Simulator::start(Config::instant().records("deals", 30));
    let pipeline = Pipeline::new(&sim, Backend::kafka(), &[Pipeline::TARGET, QUERIES].concat());
    pipeline.run(&["run", "--once"]).exits(0);
    let _others = ["reader", "writer"].map(|stage| pipeline.start(&[stage]));

    let ids = sim.ids("deals");
    let points = [
        "processor.before_commit",
        "log.after_send_before_commit",
        "processor.after_commit",
        "processor.before_cache_commit",
    ];
    let mut edits = 0;
    for (round, point) in points.iter().cycle().take(scaled(4, 12)).enumerate() {
        // Every other instance starts on an empty disk, and has only the topics to go by.
        let cache = format!("cache{}", round / 2);
        let mut command = pipeline.command(&["processor", "--cache-dir", &cache]);
        let mut processor = Process::spawn(command.env("SPOKE_CRASH_AT", format!("{point}:{}", 2 + round % 3)));
        for id in &ids[edits..edits + 2] {
            sim.edit("deals", *id, &[("dealname", &format!("group{}", round % 2)), ("amount", "0.10")]);
        }
        edits += 2;
        assert!(!wait_for(point, || processor.exited().ok_or("it still runs")).success());
    }

    let _processor = pipeline.start(&["processor", "--cache-dir", "last"]);
    let total = edits as f64 / 10.0;
    pipeline.wait_for_rows("select total from overall", &[total]);
    pipeline.wait_for_rows("select deals, total from totals", &vec![format!("{}|{}", edits / 2, total / 2.0); 2]);
    pipeline.wait_for_rows("select count(*), count(distinct _id) from raises", &[format!("{edits}|{edits}")]);
    for (stream, rows) in [("totals", 2), ("overall", 1), ("raises", edits)] {
        wait_for(stream, || equal(assert_each_change_once(&pipeline, stream).len(), rows));
    }
}

#[test]
fn the_examples_run_on_a_simulated_account() {
    let sim = Simulator::start(Config::instant().records("deals", 40).records("companies", 10).records("calls", 5));
    sim.add_property("deals", Property::new("notes_last_updated", Kind::DateTime));
    let mut settings = format!(
        "{}[reader]\nobjects = [\"deals\", \"companies\", \"owners\", \"calls\", \"emails\", \"meetings\", \"notes\", \"tasks\"]\n",
        Pipeline::TARGET
    );
    for file in fs::read_dir(repository().join("examples/queries")).unwrap() {
        settings += &fs::read_to_string(file.unwrap().path()).unwrap();
    }
    let pipeline = Pipeline::new(&sim, Backend::Embedded, &settings);
    pipeline.run(&["check"]).exits(0).says("incremental");
    pipeline.run(&["run", "--once"]).exits(0);
    let counts = "select (select count(*) from company_rollup), (select count(*) from engagements), (select count(*) from stage_moves)";
    assert_eq!(pipeline.select(counts).unwrap(), ["10|5|0"]);
    assert_eq!(
        pipeline.select("select sum(deals) from pipeline_by_owner").unwrap(),
        pipeline.select("select count(*) from deals where hs_is_closed is not 1").unwrap()
    );
}

#[test]
fn a_column_that_an_edit_retypes_is_named_and_the_old_one_keeps_what_fits() {
    let sim = Simulator::start(Config::instant());
    for (name, amount) in [("whole", "20"), ("cents", "0.5")] {
        sim.create("deals", &[("dealname", name), ("amount", amount)]);
    }
    let settings = |total: &str| {
        let query = format!("[queries.totals]\nsql = \"select dealname, {total} as total from deals group by 1\"");
        format!("{}[reader]\nobjects = [\"deals\"]\n{query}", Pipeline::TARGET)
    };
    let pipeline = Pipeline::new(&sim, Backend::Embedded, &settings("count(*)"));
    pipeline.run(&["run", "--once"]).exits(0);
    pipeline.configure(&settings("sum(amount)"));
    pipeline.run(&["check"]).exits(0).says("have it as \"total__number\"");
    pipeline.run(&["run", "--once"]).exits(0).says("total__number");
    let totals = "select dealname, coalesce(total, 'none'), total__number from totals order by 1";
    assert_eq!(pipeline.select(totals).unwrap(), ["cents|none|0.5", "whole|20|20"]);
}

const WON: &str = r#"
[reader]
objects = ["deals", "companies"]
poll_interval = "200ms"

[queries.won]
sql = """select d.dealname, c.name from deals_changes d
left join deals_to_companies l on l.from_id = d._id left join companies c on c._id = l.to_id
where changed(d.dealstage) and d.dealstage = 'closedwon'"""
"#;

#[test]
fn a_won_deal_comes_once_with_its_new_company_through_a_kill_and_a_merge() {
    let sim = Simulator::start(Config::instant().records("deals", 3).records("companies", 2));
    let pipeline = Pipeline::new(&sim, Backend::Embedded, &[Pipeline::TARGET, WON].concat());
    let win = |name: &str| {
        let company = sim.create("companies", &[("name", name)]);
        let deal = sim.create("deals", &[("dealname", name), ("dealstage", "closedwon")]);
        sim.link("deals", deal, "companies", company);
        deal
    };
    let won = "select dealname, name from won order by 1";
    pipeline.run(&["run", "--once"]).exits(0);
    let first = win("a");
    sim.inject(Fault::Delay(Duration::from_millis(400)), When::always().endpoint(Endpoint::AssociationRead));
    pipeline.run(&["run", "--once"]).exits(0);
    assert_eq!(pipeline.select(won).unwrap(), ["a|a"]);

    sim.clear_faults();
    sim.inject(Fault::Hang, When::always().endpoint(Endpoint::AssociationRead));
    sim.inject(Fault::Hang, When::always().endpoint(Endpoint::Search).object("companies"));
    let second = win("b");
    let killed = pipeline.start(&["run"]);
    pipeline.wait_for_rows("select count(*) from deals", &[5]);
    drop(killed);

    // The link now comes well before the company.
    sim.clear_faults();
    sim.inject(Fault::Delay(Duration::from_secs(1)), When::next(1).endpoint(Endpoint::Search).object("companies"));
    let running = pipeline.start(&["run"]);
    pipeline.wait_for_rows(won, &["a|a", "b|b"]);
    running.stop().exits(0);

    sim.merge_with("deals", first, second, MergeMode::NewId);
    pipeline.run(&["run", "--once"]).exits(0);
    assert_eq!(pipeline.select("select count(*) from deals_all where _merged").unwrap(), ["2"]);
    assert_eq!(pipeline.select(won).unwrap(), ["a|a", "b|b"]);
}

#[test]
fn an_erased_person_leaves_a_querys_history_and_is_not_posted_again() {
    let (sim, receiver) = (Simulator::start(Config::instant()), Receiver::start(|_| (200, String::new())));
    let [archived, live, _] =
        ["a", "b", "c"].map(|name| sim.create("contacts", &[("email", &format!("{name}@x.example")), ("city", name)]));
    let settings = format!(
        r#"{}history = true
[reader]
objects = ["contacts"]
[targets.hook]
url = "{}"
streams = ["audience"]
[queries.audience]
sql = "select email, city from contacts where email is not null"
key = ["email"]
[queries.moves]
sql = "select email, city from audience_changes"
"#,
        Pipeline::TARGET,
        receiver.url
    );
    let pipeline = Pipeline::new(&sim, Backend::Embedded, &settings);
    pipeline.run(&["run", "--once"]).exits(0);
    sim.archive("contacts", archived);
    pipeline.run(&["run", "--once", "--sweep"]).exits(0);
    assert_eq!(pipeline.select("select city from moves").unwrap(), ["a"]);
    [archived, live].into_iter().for_each(|id| sim.erase("contacts", id));
    pipeline.run(&["run", "--once", "--sweep"]).exits(0);
    let cities = "select city from audience_history union all select city from moves";
    assert_eq!(pipeline.select(cities).unwrap(), ["c"]);
    let mut posted = Vec::from_iter(receiver.posted()[1..].iter().map(|posted| posted.json()["before"].to_string()));
    posted.sort();
    assert_eq!(posted, [r#"{"email":"a@x.example"}"#, r#"{"email":"b@x.example"}"#]);
}
