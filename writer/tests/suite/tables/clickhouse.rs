use std::time::{Duration, Instant};

use spoke_proto::ErrorKind;
use spoke_proto::time::{DAY_MS, iso};
use spoke_test_services::clickhouse::{self, Database, PASSWORD};
use spoke_writer::TargetSettings;

use super::Warehouse;
use super::pipeline::{Pipeline, wait_for};

struct ClickHouse {
    database: Database,
    server: Option<clickhouse::ClickHouse>,
}

impl Warehouse for ClickHouse {
    fn new() -> Self {
        Self { database: clickhouse::database(), server: None }
    }

    fn alone() -> Self {
        let server = clickhouse::ClickHouse::start();
        Self { database: server.database(), server: Some(server) }
    }

    fn interrupt(&mut self, meanwhile: impl FnOnce()) {
        let server = self.server.as_mut().unwrap();
        server.kill();
        meanwhile();
        server.revive();
    }

    fn settings(&self) -> TargetSettings {
        TargetSettings::new(&self.database.url())
    }

    fn sql(&self, sql: &str) -> String {
        self.database.query(sql)
    }

    fn table(name: &str) -> String {
        format!("{}_versions", name.trim_end_matches("_all"))
    }

    fn update(&self, table: &str, assignment: &str, condition: &str) {
        self.sql(&format!("ALTER TABLE {table} UPDATE {assignment} WHERE {condition}"));
    }
}

conformance!(ClickHouse);

/// Field case 37.
#[test]
fn a_trickle_makes_few_parts_and_too_many_are_waited_out() {
    let warehouse = ClickHouse::new();
    let mut pipeline = Pipeline::new(warehouse.settings());
    pipeline.write();
    warehouse.sql("SYSTEM STOP MERGES deals_versions");
    let (writer, began) = (pipeline.start(), Instant::now());
    for month in 0..120 {
        pipeline.put_deal(month, &[("closedate", &iso(month as i64 * 31 * DAY_MS).to_string())]);
        pipeline.flush();
        std::thread::sleep(Duration::from_millis(10));
    }
    pipeline.converge();
    let parts = warehouse.number("SELECT uniqExact(_part) FROM deals_versions");
    assert!(parts <= began.elapsed().as_secs_f64() + 1.0, "{parts} parts");

    warehouse.sql("ALTER TABLE deals_versions MODIFY SETTING parts_to_delay_insert = 1, parts_to_throw_insert = 1");
    pipeline.put_deals([500]);
    pipeline.flush();
    wait_for("code 252", || writer.status().problems.values().any(|error| error.is(ErrorKind::Transient)));
    warehouse.sql("ALTER TABLE deals_versions RESET SETTING parts_to_delay_insert, parts_to_throw_insert");
    pipeline.converge();
}

/// Field case 38.
#[test]
fn a_deleted_row_never_comes_back() {
    let warehouse = ClickHouse::new();
    let mut pipeline = Pipeline::new(warehouse.settings());
    for amount in ["1", "2"] {
        pipeline.put_deal(1, &[("amount", amount)]);
        pipeline.write();
    }
    warehouse.sql("CREATE TABLE late AS SELECT * FROM deals_versions");
    pipeline.erase_deal(1);
    pipeline.write();
    warehouse.sql("OPTIMIZE TABLE deals_versions FINAL");
    warehouse.sql("INSERT INTO deals_versions SELECT * FROM late");
    assert_eq!(warehouse.number("SELECT count(*) FROM deals_all"), 0.0);
}

/// Field case 39.
#[test]
fn a_far_date_is_null_with_its_text_kept() {
    let warehouse = ClickHouse::new();
    let database = format!("{}_crm", warehouse.database.name);
    let mut pipeline = Pipeline::new(TargetSettings { schema: Some(database.clone()), ..warehouse.settings() });
    pipeline.put_deal(1, &[("renewal", "2999-01-01")]);
    pipeline.write();
    assert_eq!(
        warehouse.values(&format!("SELECT renewal, _unparsed FROM {database}.deals")),
        ["", r#"{"renewal":"2999-01-01"}"#]
    );
}

#[test]
fn a_wrong_password_is_a_mistake_in_the_settings() {
    let url = ClickHouse::new().database.url().replace(PASSWORD, "hunter2");
    let error = Pipeline::new(TargetSettings::new(&url)).try_write().unwrap_err();
    assert!(error.is(ErrorKind::Settings) && !error.to_string().contains("hunter2"), "{error}");
}
