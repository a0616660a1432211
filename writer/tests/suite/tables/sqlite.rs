use std::path::PathBuf;

use rusqlite::Connection;
use rusqlite::types::ValueRef;
use spoke_proto::ErrorKind;
use spoke_writer::TargetSettings;
use tempfile::TempDir;

use super::Warehouse;
use super::pipeline::Pipeline;

struct Sqlite(TempDir);

impl Sqlite {
    fn path(&self) -> PathBuf {
        self.0.path().join("crm é.db")
    }

    fn connect(&self) -> Connection {
        let connection = Connection::open(self.path()).unwrap();
        connection.busy_timeout(std::time::Duration::from_secs(60)).unwrap();
        connection
    }
}

impl Warehouse for Sqlite {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn interrupt(&mut self, meanwhile: impl FnOnce()) {
        let connection = self.connect();
        connection.execute_batch("BEGIN EXCLUSIVE").unwrap();
        meanwhile();
    }

    fn settings(&self) -> TargetSettings {
        TargetSettings::new(&format!("sqlite:{}", self.path().display()))
    }

    fn sql(&self, sql: &str) -> String {
        let connection = self.connect();
        let mut statement = connection.prepare(sql).unwrap();
        let columns = statement.column_count();
        let text = |value: ValueRef| match value {
            ValueRef::Null => String::new(),
            ValueRef::Integer(integer) => integer.to_string(),
            ValueRef::Real(real) => real.to_string(),
            text => text.as_str().unwrap().to_owned(),
        };
        let line = |row: &rusqlite::Row| {
            Ok(Vec::from_iter((0..columns).map(|at| text(row.get_ref_unwrap(at)))).join("\t") + "\n")
        };
        statement.query_map([], line).unwrap().map(Result::unwrap).collect()
    }
}

conformance!(Sqlite);

#[test]
fn numbers_are_integers_reals_or_exact_text() {
    let warehouse = Sqlite::new();
    let mut pipeline = Pipeline::new(warehouse.settings());
    (1..)
        .zip(["12.0", "0.1", "1234567890.123456789"])
        .for_each(|(id, amount)| pipeline.put_deal(id, &[("amount", amount)]));
    pipeline.write();
    assert_eq!(warehouse.values("SELECT typeof(amount) FROM deals ORDER BY _id"), ["integer", "real", "text"]);
}

#[test]
fn a_reader_neither_waits_nor_holds_it_up() {
    let warehouse = Sqlite::new();
    let mut pipeline = Pipeline::new(warehouse.settings());
    pipeline.put_deals([1]);
    pipeline.write();
    let reader = warehouse.connect();
    let count = || reader.query_row("SELECT count(*) FROM deals", [], |row| row.get::<_, i64>(0)).unwrap();
    reader.execute_batch("BEGIN").unwrap();
    assert_eq!(count(), 1);
    pipeline.put_deals([2]);
    pipeline.erase_deal(1);
    pipeline.put_deals([3]);
    pipeline.write();
    assert_eq!(count(), 1);
}

#[test]
fn a_file_deleted_under_the_writer_is_made_again() {
    let warehouse = Sqlite::new();
    let mut pipeline = Pipeline::new(warehouse.settings());
    pipeline.put_deals([1]);
    let _writer = pipeline.start();
    pipeline.converge();
    std::fs::remove_file(warehouse.path()).unwrap();
    pipeline.put_deals([2]);
    pipeline.converge();
}

#[test]
fn a_run_looks_at_its_tables_once_more_before_it_ends() {
    let warehouse = Sqlite::new();
    let mut pipeline = Pipeline::new(warehouse.settings());
    pipeline.put_deals([1]);
    let writer = pipeline.start();
    pipeline.converge();
    warehouse.sql("DELETE FROM deals_all");
    writer.drain();
    assert_eq!(pipeline.difference(), None);
}

#[test]
fn an_erased_row_leaves_the_files() {
    let warehouse = Sqlite::new();
    let mut pipeline = Pipeline::new(TargetSettings { history: true, ..warehouse.settings() });
    pipeline.put_deal(1, &[("dealname", "to be forgotten")]);
    let _writer = pipeline.start();
    pipeline.converge();
    let is_on_disk = || {
        let mut files =
            std::fs::read_dir(warehouse.0.path()).unwrap().filter_map(|file| std::fs::read(file.unwrap().path()).ok());
        files.any(|bytes| String::from_utf8_lossy(&bytes).contains("to be forgotten"))
    };
    assert!(is_on_disk());
    pipeline.erase_deal(1);
    pipeline.flush();
    super::pipeline::wait_for("the text to go", || !is_on_disk());
}

#[test]
fn a_missing_folder_is_a_mistake_in_the_settings() {
    let error = Pipeline::new(TargetSettings::new("sqlite:no/such/crm.db")).try_write().unwrap_err();
    assert!(error.is(ErrorKind::Settings) && error.to_string().contains("no/such/crm.db"), "{error}");
}
