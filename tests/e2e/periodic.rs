//! Listings and models, through the processor to a table.

use std::time::Duration;

use rusqlite::Connection;
use serde_json::json;
use spoke_simulator::{Config, Listing, Simulator};
use spoke_tests::topics::assert_each_change_once;
use spoke_tests::{Backend, Pipeline, Process, scaled};

const SECTIONS: &str = r#"
[reader]
objects = ["owners", "lists", "list_memberships", "form_submissions", "email_events"]

[models.usage]
url = "sqlite:warehouse.db"
sql = "select * from usage"
key = ["id"]

[targets.local]
url = "sqlite:crm.db"
streams = ["*", "usage"]
"#;
const TOTALS: &str = "select count(*) || '|' || sum(seats) from usage";

fn crashes_change_nothing(backend: Backend) {
    let sim = Simulator::start(Config { marketing: true, ..Config::instant() }.records("contacts", 100));
    let pipeline = Pipeline::new(&sim, backend, SECTIONS);
    let warehouse = Connection::open(pipeline.path("warehouse.db")).unwrap();
    let rows = scaled(1200, 100_000);
    let numbers = format!("with recursive n(i) as (select 1 union all select i + 1 from n limit {rows})");
    let create = "create table usage (id integer, seats integer, notes text)";
    let fill = format!("{create}; {numbers} insert into usage select i, i % 7, hex(zeroblob(1500)) from n");
    warehouse.execute_batch(&fill).unwrap();

    for point in ["reader.after_periodic_commit:4", "reader.before_periodic_commit:3"] {
        let crashed = Process::spawn(pipeline.command(&["run"]).env("SPOKE_CRASH_AT", point)).wait();
        assert_eq!(crashed.code, None, "{}", crashed.stderr);
        warehouse
            .execute_batch("update usage set seats = seats + 1; delete from usage where rowid % 50 = seats")
            .unwrap();
        sim.remove_item(Listing::Owners, &sim.item_ids(Listing::Owners)[0]);
        sim.add_item(Listing::EmailEvents, json!({}));
        sim.advance(Duration::from_hours(25));
        pipeline.run(&["run", "--once"]).exits(0);

        let totals: String = warehouse.query_row(TOTALS, [], |row| row.get(0)).unwrap();
        assert_eq!(pipeline.select(TOTALS).unwrap(), [totals]);
        for (stream, kind) in [("owners", Listing::Owners), ("email_events", Listing::EmailEvents)] {
            let count = pipeline.select(&format!("select count(*) from {stream}")).unwrap();
            assert_eq!(count, [sim.items(kind).len().to_string()], "{stream}");
            assert_each_change_once(&pipeline, stream);
        }
        sim.advance(Duration::from_hours(25));
    }
    assert_each_change_once(&pipeline, "usage");

    warehouse.execute_batch("insert into usage values (1000, 0, null)").unwrap();
    pipeline.run(&["run", "--once"]).exits(3);
    assert_eq!(pipeline.select("select source, key, code from rejects").unwrap(), ["models.usage|1000|repeated_key"]);
}

#[test]
fn crashes_change_nothing_embedded() {
    crashes_change_nothing(Backend::Embedded);
}

#[test]
fn crashes_change_nothing_on_kafka() {
    crashes_change_nothing(Backend::kafka());
}

#[test]
fn hashing_part_of_an_events_key_later_replaces_its_rows() {
    let sim = Simulator::start(Config { marketing: true, ..Config::instant() }.records("contacts", 100));
    let plain = format!("{}[reader]\nobjects = [\"subscription_changes\"]\n", Pipeline::TARGET);
    let pipeline = Pipeline::new(&sim, Backend::Embedded, &plain);
    pipeline.run(&["run", "--once"]).exits(0);
    let count = |condition: &str| {
        pipeline.select(&format!("select count(*) from subscription_changes where {condition}")).unwrap().concat()
    };
    let all = count("recipient like '%@%'");
    assert_ne!(all, "0");
    for key in ["the first of two secrets", "the second of two secrets"] {
        pipeline.configure(&format!("{plain}hash_key = {key:?}\nstreams.subscription_changes.hash = [\"recipient\"]"));
        pipeline.run(&["run", "--once"]).exits(0);
        assert_eq!([count("true"), count("recipient like '%@%'")], [&all, "0"]);
    }
}
