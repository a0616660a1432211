//! Times a target's load from the embedded log beside that system's own bulk load of the same rows.
//!
//! `cargo run --release -p spoke-writer --features delta --example replay -- sqlite|postgres|clickhouse|duckdb|delta [CONTACTS]`

#[expect(dead_code, reason = "the conformance suite uses the rest")]
#[path = "../tests/suite/tables/pipeline.rs"]
mod pipeline;

use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use pipeline::Pipeline;
use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};
use spoke_proto::{Column, ColumnType, Schema};
use spoke_test_services::{clickhouse, delta, duckdb, postgres};
use spoke_writer::TargetSettings;

const PROPERTIES: usize = 400;
const SET: usize = 55;

fn main() {
    let mut arguments = std::env::args().skip(1);
    let system = arguments.next().unwrap_or_default();
    let contacts = arguments.next().map_or(100_000, |count| count.parse().expect("CONTACTS is a number"));
    let (ours, theirs) = match &*system {
        "sqlite" => {
            let (pipeline, ours) = replay(TargetSettings::new("sqlite:crm.db"), contacts);
            (ours, prepared_inserts(&Connection::open(pipeline.dir.path().join("crm.db")).unwrap()).unwrap())
        }
        "postgres" => {
            let database = postgres::database();
            let (pipeline, ours) = replay(TargetSettings::new(&database.url()), contacts);
            let file = pipeline.dir.path().join("dump").display().to_string();
            database.psql("CREATE TABLE bulk (LIKE contacts_all INCLUDING ALL)");
            database.psql(&format!("\\copy contacts_all TO '{file}' (FORMAT binary)"));
            (ours, timed(|| drop(database.psql(&format!("\\copy bulk FROM '{file}' (FORMAT binary)")))))
        }
        "clickhouse" => {
            let database = clickhouse::database();
            let (_pipeline, ours) = replay(TargetSettings::new(&database.url()), contacts);
            database.query("CREATE TABLE bulk AS contacts_versions");
            let file = "file('dump', RowBinaryWithNamesAndTypes)";
            database.query(&format!("INSERT INTO FUNCTION {file} SELECT * FROM contacts_versions"));
            (ours, timed(|| drop(database.query(&format!("INSERT INTO bulk SELECT * FROM {file}")))))
        }
        "duckdb" => {
            let mut settings = TargetSettings::new("duckdb:crm.duckdb");
            settings.connection.driver = Some(duckdb::driver());
            let (pipeline, ours) = replay(settings, contacts);
            let [file, dump] = ["crm.duckdb", "dump.parquet"].map(|name| pipeline.dir.path().join(name));
            let sql = |sql: &str| drop(duckdb::query(&file, sql));
            sql(&format!("COPY contacts_all TO '{}'; CREATE TABLE bulk AS FROM contacts_all LIMIT 0", dump.display()));
            (ours, timed(|| sql(&format!("COPY bulk FROM '{}'", dump.display()))))
        }
        "delta" => {
            let (pipeline, ours) = replay(TargetSettings::new("delta+file:lake"), contacts);
            // Delta Lake has no views, so the live rows are a second table.
            let [all, live] = ["contacts_all", "contacts"].map(|name| pipeline.dir.path().join("lake").join(name));
            (ours, delta::time_copies(&[&all, &live]))
        }
        _ => panic!("name sqlite, postgres, clickhouse, duckdb or delta"),
    };
    println!("bulk load {theirs:.2?}; Spoke has {:.2} of its speed", theirs.div_duration_f64(ours));
}

fn timed(work: impl FnOnce()) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

fn cpu_micros() -> i64 {
    let usage = getrusage(UsageWho::RUSAGE_SELF).unwrap();
    (usage.user_time() + usage.system_time()).num_microseconds()
}

fn property(number: usize, id: usize) -> (ColumnType, String) {
    match number % 10 {
        0..=2 => (ColumnType::Number, format!("{}.{}", id * number, number % 4 * 25)),
        3 | 4 => (ColumnType::Time, (1_700_000_000_000 + id * number).to_string()),
        5 => (ColumnType::Bool, id.is_multiple_of(2).to_string()),
        _ => (ColumnType::Text, format!("value {number} of contact {id}")),
    }
}

fn replay(settings: TargetSettings, contacts: usize) -> (Pipeline, Duration) {
    let mut pipeline = Pipeline::new(settings);
    let name = |number| format!("property_{number}");
    pipeline.declare(&Schema::object(
        "contacts",
        (0..PROPERTIES).map(|number| Column::new(name(number), property(number, 0).0)),
    ));
    for id in 0..contacts {
        let values = (0..SET).map(|nth| nth * 7 + id % 3).map(|number| (name(number), property(number, id).1));
        pipeline.put("contacts", &Vec::from_iter(values.chain([("_id".to_owned(), (1_000_000 + id).to_string())])));
        if id.is_multiple_of(1000) {
            pipeline.flush();
        }
    }
    pipeline.flush();
    let before = cpu_micros();
    let took = timed(|| assert!(pipeline.try_write().is_ok()));
    println!(
        "{contacts} contacts in {took:.2?}, with {} µs of Spoke's CPU each",
        (cpu_micros() - before) / contacts as i64
    );
    assert_eq!(pipeline.difference(), None);
    (pipeline, took)
}

/// SQLite has no bulk format: its fastest load is one prepared statement in one transaction.
fn prepared_inserts(db: &Connection) -> rusqlite::Result<Duration> {
    let definition: String =
        db.query_row("SELECT sql FROM sqlite_schema WHERE name = 'contacts_all'", [], |row| row.get(0))?;
    db.execute_batch(&definition.replace("contacts_all", "bulk"))?;
    let mut select = db.prepare("SELECT * FROM contacts_all")?;
    let columns = select.column_count();
    let mut insert = db.prepare(&format!("INSERT INTO bulk VALUES (?{})", ", ?".repeat(columns - 1)))?;
    let (mut rows, mut took) = (select.query([])?, Duration::ZERO);
    db.execute_batch("BEGIN")?;
    while let Some(row) = rows.next()? {
        let values = (0..columns).map(|at| row.get(at)).collect::<Result<Vec<Value>, _>>()?;
        took += timed(|| assert_eq!(insert.execute(params_from_iter(&values)), Ok(1)));
    }
    Ok(took + timed(|| db.execute_batch("COMMIT").unwrap()))
}
