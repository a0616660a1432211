//! `examples/write-back`, run as a user would and killed at random moments.

use std::collections::BTreeMap;
use std::time::Duration;

use rusqlite::Connection;
use spoke_simulator::{Config, Endpoint, Fault, Latency, Simulator, When};
use spoke_tests::{Backend, Pipeline, equal, repository, scaled, wait_for};

fn example(file: &str) -> String {
    std::fs::read_to_string(repository().join("examples/write-back").join(file)).unwrap()
}

fn set_up(sim: &Simulator, backend: Backend) -> (Pipeline, Connection) {
    let settings = example("spoke.toml");
    let sections = &settings[settings.find("[reader]").unwrap()..];
    let quick =
        ["\"1m\"", "\"1h\"", "\"15m\""].iter().fold(sections.to_owned(), |text, slow| text.replace(slow, "\"1s\""));
    let pipeline = Pipeline::new(sim, backend, &quick.replace("on_removed", "settle = \"1s\"\non_removed"));
    let warehouse = Connection::open(pipeline.path("warehouse.db")).unwrap();
    warehouse.execute_batch(&example("warehouse.sql")).unwrap();
    pipeline.run(&["setup", "--yes"]).exits(0).says("companies.warehouse_id");
    (pipeline, warehouse)
}

fn select(warehouse: &Connection, sql: &str) -> Vec<String> {
    let mut lines: Vec<String> =
        warehouse.prepare(sql).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
    lines.sort();
    lines
}

/// Every record, link, total and event is there exactly once.
fn compare(sim: &Simulator, warehouse: &Connection) -> Result<(), String> {
    let text = |record: &spoke_simulator::Record, name| record.get(name).unwrap_or_default().to_owned();
    let keys = |object| BTreeMap::from_iter(sim.live(object).map(|record| (record.id, text(&record, "warehouse_id"))));
    let (companies, deals) = (keys("companies"), keys("deals"));
    let same = |mut found: Vec<String>, sql| {
        found.sort();
        equal(found, select(warehouse, sql))
    };
    let company = |record: spoke_simulator::Record| {
        let total: f64 = text(&record, "deal_total").parse().unwrap_or_default();
        format!(
            "{} {} {} {total:.2}",
            text(&record, "warehouse_id"),
            text(&record, "health_score"),
            text(&record, "deal_count")
        )
    };
    same(deals.values().cloned().collect(), "select opportunity_id from opportunities")?;
    let links = sim.links("deals", "companies").map(|link| format!("{} {}", deals[&link.from], companies[&link.to]));
    same(links.collect(), "select opportunity_id || ' ' || account_id from opportunities")?;
    let parents = sim.links("companies", "companies").filter(|link| link.labels.contains(&"Parent Company".to_owned()));
    let parents = parents.map(|link| format!("{} {}", companies[&link.from], companies[&link.to]));
    same(parents.collect(), "select account_id || ' ' || parent_id from accounts where parent_id is not null")?;
    same(sim.live("contacts").map(|record| text(&record, "email")).collect(), "select email from users")?;
    equal(sim.events().len(), select(warehouse, "select event_id from usage").len())?;
    same(
        sim.live("companies").map(company).collect(),
        "select format('%s %s %s %.2f', account_id, health, nullif(count(amount), 0), total(amount))
         from accounts left join opportunities using (account_id) group by account_id",
    )
}

#[test]
fn the_example_runs_as_its_readme_says() {
    let sim = Simulator::start(Config::instant());
    let (pipeline, warehouse) = set_up(&sim, Backend::Embedded);
    pipeline.run(&["check"]).exits(0);
    sim.reset_calls();
    pipeline.run(&["run", "--once", "--dry-run"]).exits(0).says("would create 120");
    assert_eq!(sim.calls().writes(), 0);
    pipeline.run(&["run", "--once"]).exits(0);
    pipeline.run(&["run", "--once", "--sweep"]).exits(0);
    compare(&sim, &warehouse).unwrap();

    warehouse
        .execute_batch(
            "alter table opportunities rename to kept; create view opportunities as select * from kept where 0",
        )
        .unwrap();
    sim.reset_calls();
    pipeline.run(&["run", "--once"]).exits(3);
    assert_eq!(sim.calls().writes(), 0);
    pipeline.run(&["approve", "opportunities_to_hubspot"]).exits(0);
    pipeline.run(&["run", "--once"]);
    assert_eq!(sim.count("deals"), 0);
}

#[test]
fn a_single_run_ends_while_a_row_waits_for_its_record() {
    let sim = Simulator::start(Config::instant());
    let (pipeline, warehouse) = set_up(&sim, Backend::Embedded);
    warehouse.execute_batch("update opportunities set account_id = 'absent' where opportunity_id = 'opp-1'").unwrap();
    pipeline.run(&["run", "--once", "--dry-run"]).says("would create 120").says("1 set aside");
    for _ in 0..2 {
        pipeline.run(&["run", "--once"]).exits(3).says("1 row now set aside");
    }
}

fn survives_kills(backend: Backend, kills: u64) {
    let sim =
        Simulator::start(Config::instant().latency(Latency { per_call: Duration::from_millis(15), ..Latency::NONE }));
    let (pipeline, warehouse) = set_up(&sim, backend);
    sim.inject(Fault::LostReply, When::rate(0.1).writes());
    let points =
        ["sync.after_send_before_commit:1", "sync.after_intent_before_send:2", "sync.after_send_before_commit:3"];
    for round in 0..kills {
        let change = format!(
            "insert into opportunities values ('new-{round}', 'acc-7', 'New', 'contractsent', 10.5);
             insert into usage values ('new-{round}', 'user1@example.com', 'export', '2026-12-01');
             update opportunities set account_id = 'acc-{next}', amount = amount + 1 where rowid % 40 = {round};
             update accounts set health = health + 1",
            next = round % 40 + 1,
        );
        warehouse.execute_batch(&change).unwrap();
        let (writes, mut command) = (sim.calls().writes(), pipeline.command(&["run"]));
        let point = points.get(round as usize);
        let mut run = spoke_tests::Process::spawn(command.envs(point.map(|point| ("SPOKE_CRASH_AT", point))));
        if point.is_some() {
            wait_for("the crash point", || run.exited().ok_or("it is still running"));
        } else {
            wait_for("a write", || equal(sim.calls().writes() > writes, true));
            std::thread::sleep(Duration::from_millis(round * 7919 % 300));
            run.kill();
        }
    }
    warehouse.execute_batch("delete from opportunities where opportunity_id = 'opp-5'").unwrap();
    let run = pipeline.start(&["run"]);
    wait_for("HubSpot to equal the warehouse", || compare(&sim, &warehouse));

    // The roll-up's writes come back through the reader, and must set off no more.
    wait_for("the writes to stop", || {
        sim.reset_calls();
        wait_for("three more polls", || equal(sim.calls().object("companies").endpoint(Endpoint::Search) >= 6, true));
        equal(sim.calls().writes(), 0)
    });
    run.stop().exits(0);
    compare(&sim, &warehouse).unwrap();
}

#[test]
fn kills_make_no_duplicate_on_the_embedded_log() {
    survives_kills(Backend::Embedded, scaled(7, 30));
}

#[test]
fn kills_make_no_duplicate_on_kafka() {
    survives_kills(Backend::kafka(), scaled(2, 12));
}
