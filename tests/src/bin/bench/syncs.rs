//! Writing a model's rows into HubSpot.

use std::sync::mpsc;
use std::time::Instant;

use spoke_simulator::{Config, Kind, Latency, Limits, Property, Simulator, When};
use spoke_tests::{Backend, Pipeline};

use crate::Bench;
use crate::meter::{Usage, report};

const COMPANIES: &str = r#"object = "companies"
    match = { property = "warehouse_id", column = "key" }
    fields = { name = "name", numberofemployees = "employees" }"#;
const BY_ID: &str = r#"match = { property = "_id", column = "contact" }"#;

/// A model with a row for each of the account's contacts, and a sync of it.
fn pipeline(bench: &Bench, preset: Config, rows: usize, sync: &str) -> (Simulator, Pipeline) {
    let sim = Simulator::start(Config { keep_requests: 0, ..preset }.seed(bench.seed).records("contacts", rows));
    sim.add_property("companies", Property::new("warehouse_id", Kind::String).unique());
    sim.define_event("visited", "contacts", &[("page", Kind::String)]);
    sim.add_list("Chosen", "contacts");
    let settings = format!(
        r#"[models.accounts]
        url = "sqlite:warehouse.db"
        key = ["key"]
        sql = """select 'acc-' || rowid as key, 'Account ' || rowid as name, rowid as employees, contact,
                 '2026-01-01T00:00:00Z' as seen from accounts"""
        [syncs.to_hubspot]
        from = "accounts"
        {sync}"#
    );
    let pipeline = Pipeline::new(&sim, Backend::Embedded, &settings);
    let warehouse = rusqlite::Connection::open(pipeline.path("warehouse.db")).unwrap();
    let fill = "create table accounts as select cast(value as text) as contact from json_each(?)";
    warehouse.execute(fill, [serde_json::json!(sim.ids("contacts")).to_string()]).unwrap();
    (sim, pipeline)
}

pub fn kinds(bench: &Bench) {
    let link = format!("[syncs.to_hubspot.associations.people]\nto = \"contacts\"\n{BY_ID}");
    let event = "event = \"visited\"\noccurred_at = \"seen\"\nbackfill = \"all\"\nfields = { page = \"name\" }";
    let kinds = [
        ("upsert", format!("mode = \"upsert\"\n{COMPANIES}")),
        ("create", format!("mode = \"create\"\n{COMPANIES}")),
        ("update", format!("mode = \"update\"\nobject = \"contacts\"\n{BY_ID}\nfields = {{ company = \"name\" }}")),
        ("upsert with a link", format!("mode = \"upsert\"\n{COMPANIES}\n{link}")),
        ("event", format!("{event}\n{BY_ID}")),
        ("list", format!("list = \"Chosen\"\n{BY_ID}")),
    ];
    for (kind, sync) in kinds {
        for rows in [10_000, 100_000].map(|rows| bench.size(rows)) {
            let (sim, pipeline) = pipeline(bench, Config::instant(), rows, &sync);
            let (first, calls) = (Usage::of_spoke(&pipeline, &["run", "--once"]), sim.reset_calls());
            let again = Usage::of_spoke(&pipeline, &["run", "--once"]);
            assert!(calls.writes() > 0 && sim.calls().writes() == 0, "only the first run writes");
            report(format!("Sync, {kind}, {rows} rows"), format!("{first}, {} calls; again {again}", calls.total()));
        }
    }
}

pub fn ceiling(bench: &Bench) {
    let (rows, limit) = (bench.size(100_000), Limits::PROFESSIONAL.per_ten_seconds);
    let preset = Config::instant().limits(Limits::PROFESSIONAL).latency(Latency::REALISTIC);
    let (sim, pipeline) = pipeline(bench, preset, rows, &format!("mode = \"upsert\"\n{COMPANIES}"));
    let (sender, writes) = mpsc::channel();
    sim.before(When::always().writes(), move |_| sender.send(Instant::now()).unwrap());
    let usage = Usage::of_spoke(&pipeline, &["run", "--once"]);
    assert_eq!(sim.count("companies"), rows);

    // The first ten seconds' calls may go as one burst, which would flatter the rate.
    let rate = match Vec::from_iter(writes.try_iter().skip(limit as usize)).as_slice() {
        [first, between @ .., last] => {
            let per_second = (between.len() + 1) as f64 / (*last - *first).as_secs_f64();
            format!("{:.0}% of the limit after the first burst", 1000.0 * per_second / limit as f64)
        }
        _ => "all in one burst".to_owned(),
    };
    let calls = sim.calls();
    report(
        format!("Sync of {rows} rows at the rate limit"),
        format!("{usage}; {rate}; {} of {} calls answered 429", calls.status(429), calls.total()),
    );
}
