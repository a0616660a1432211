use std::path::PathBuf;

use spoke_proto::{ColumnType, ErrorKind};
use spoke_test_services::duckdb;
use spoke_writer::TargetSettings;
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use super::pipeline::Pipeline;
use super::{Warehouse, model};

struct DuckDb(TempDir);

impl DuckDb {
    fn path(&self) -> PathBuf {
        self.0.path().join("Zoë's").with_extension("duckdb")
    }
}

impl Warehouse for DuckDb {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn interrupt(&mut self, meanwhile: impl FnOnce()) {
        duckdb::hold(&self.path(), meanwhile);
    }

    fn settings(&self) -> TargetSettings {
        Self::settings_for(&format!("duckdb:{}", self.path().display()))
    }

    fn settings_for(url: &str) -> TargetSettings {
        let mut settings = super::eager(url);
        settings.connection.driver = Some(duckdb::driver());
        settings
    }

    fn sql(&self, sql: &str) -> String {
        duckdb::query(&self.path(), sql)
    }
}

conformance!(DuckDb);

#[test]
fn a_schema_may_have_the_name_of_the_file() {
    let warehouse = DuckDb::new();
    let mut pipeline = Pipeline::new(TargetSettings { schema: Some("Zoë's".into()), ..warehouse.settings() });
    pipeline.put_deals([1]);
    pipeline.write();
    assert_eq!(warehouse.values(r#"SELECT _id FROM "Zoë's"."Zoë's".deals"#), ["1"]);
}

#[test]
fn a_missing_driver_or_folder_says_what_to_do() {
    let mut settings = DuckDb::settings_for("duckdb:no/such/crm.duckdb");
    let error = Pipeline::new(settings.clone()).try_write().unwrap_err();
    assert!(error.is(ErrorKind::Settings) && error.to_string().contains("no/such/crm.duckdb"), "{error}");
    settings.connection.driver = Some("libnothing.so".into());
    let error = Pipeline::new(settings).try_write().unwrap_err();
    assert!(error.is(ErrorKind::Settings) && error.hint.unwrap().contains("dbc install duckdb"));
}

#[test]
fn a_model_gets_every_type() {
    let warehouse = DuckDb::new();
    warehouse.sql("CREATE TYPE plan AS ENUM ('free', 'paid')");
    let cases = [
        ("7::TINYINT", ColumnType::Integer, "7"),
        ("18446744073709551615::UBIGINT", ColumnType::Number, "18446744073709551615"),
        ("-5::HUGEINT", ColumnType::Number, "-5"),
        ("0.1::FLOAT", ColumnType::Number, "0.1"),
        ("1.0000000006::DECIMAL(20, 10)", ColumnType::Number, "1.000000001"),
        ("'nan'::DOUBLE", ColumnType::Number, "unparsed NaN"),
        ("DATE '2024-02-29'", ColumnType::Date, "2024-02-29"),
        ("TIMESTAMPTZ '2026-01-01 01:00:00.1239+01'", ColumnType::Time, "2026-01-01T00:00:00.123Z"),
        ("'infinity'::TIMESTAMP", ColumnType::Time, "unparsed 9223372036854775"),
        ("TIME '09:30:00'", ColumnType::Text, "09:30:00"),
        ("INTERVAL 36 HOURS", ColumnType::Text, "P0M0DT129600S"),
        ("'paid'::plan", ColumnType::Text, "paid"),
        ("'\\xFF'::BLOB", ColumnType::Text, "\\xff"),
        ("{'a': [1.5, NULL], 'b': MAP {'k': true}}", ColumnType::Json, r#"{"a":[1.5,null],"b":{"k":true}}"#),
        ("''", ColumnType::Text, ""),
    ];
    let sql = format!("SELECT {} -- all of them", cases.map(|(sql, ..)| sql).join(", "));
    let read = model(&warehouse.settings(), &sql).unwrap();
    assert_eq!(Vec::from_iter(read.columns.iter().map(|column| column.ty)), cases.map(|(_, ty, _)| ty));
    assert_eq!(read.rows, [cases.map(|(.., text)| text)]);
}

#[test]
fn a_model_only_reads_and_fails_whole() {
    let warehouse = DuckDb::new();
    warehouse.sql("CREATE TABLE t AS SELECT if(i < 900000, i::TEXT, 'Ann') AS n FROM range(900001) AS r(i)");
    for sql in ["DELETE FROM t", "SELECT missing FROM t"] {
        assert_eq!(model(&warehouse.settings(), sql).unwrap_err().kind, ErrorKind::Settings, "{sql}");
    }
    let error = model(&warehouse.settings(), "SELECT n::INT FROM t WHERE length(n) = 3 OR n LIKE '%0'").unwrap_err();
    assert!(error.message.contains("Conversion") && !error.to_string().contains("Ann"), "{error}");
    assert_eq!(warehouse.number("SELECT count(*) FROM t"), 900_001.0);
}

#[test]
fn a_long_query_ends_when_spoke_stops() {
    let warehouse = DuckDb::new();
    warehouse.sql("CREATE TABLE t (n INT)");
    let (endpoint, stop) = (warehouse.settings().connection.endpoint("".as_ref()).unwrap(), CancellationToken::new());
    stop.cancel();
    let sql = "SELECT sum(hash(i)) FROM range(1e15::BIGINT) AS r(i)";
    let error = spoke_warehouse::read(&endpoint, sql, &stop, &mut super::Read::default()).unwrap_err();
    assert_eq!(error.kind, ErrorKind::Transient);
}

#[test]
fn a_model_and_a_target_share_a_file() {
    let warehouse = DuckDb::new();
    let mut pipeline = Pipeline::new(warehouse.settings());
    pipeline.write();
    let _writer = pipeline.start();
    for id in 1..=5 {
        pipeline.put_deals([id]);
        pipeline.flush();
        model(&warehouse.settings(), "SELECT * FROM deals").unwrap();
    }
    pipeline.converge();
    assert_eq!(model(&warehouse.settings(), r#"SELECT sum(amount) FROM "Zoë's".main.deals"#).unwrap().rows, [["15"]]);
}
