//! Models' queries, on each real engine.

mod clickhouse;
mod postgres;
mod sqlite;

use std::time::Duration;

use spoke_proto::codec::write_json_row;
use spoke_proto::{Column, ErrorKind, Result, Row, Schema, StreamKind};
use spoke_warehouse::{ConnectionSettings, Endpoint, RowSink};
use tokio_util::sync::CancellationToken;

/// Columns as `name type`, and rows as JSON.
#[derive(Debug, Default)]
struct Collected {
    schema: Option<Schema>,
    columns: String,
    rows: Vec<String>,
}

impl RowSink for Collected {
    fn columns(&mut self, columns: &[Column]) -> Result<()> {
        self.columns =
            Vec::from_iter(columns.iter().map(|column| format!("{} {}", column.name, column.ty.name()))).join(", ");
        self.schema = Some(Schema::new("model", StreamKind::Model, columns.to_vec(), &[]));
        Ok(())
    }

    fn row(&mut self, row: Row) -> Result<()> {
        let schema = self.schema.as_ref().unwrap();
        assert!(schema.fits(&row), "{row:?}");
        self.rows.push(write_json_row(schema, &row));
        Ok(())
    }
}

fn endpoint(url: &str) -> Endpoint {
    ConnectionSettings::new(url).endpoint(".".as_ref()).unwrap()
}

fn read(url: &str, sql: &str) -> Result<Collected> {
    let mut collected = Collected::default();
    spoke_warehouse::read(&endpoint(url), sql, &CancellationToken::new(), &mut collected)?;
    assert_eq!(
        spoke_warehouse::describe(&endpoint(url), sql)?,
        collected.schema.as_ref().unwrap().columns[Schema::FIRST_COLUMN..]
    );
    Ok(collected)
}

/// What every engine owes a model. `accounts` is a table of one row, and `slow` a query that takes seconds at least.
fn only_reads_and_can_be_stopped(url: &str, slow: &str) {
    for sql in [
        "DELETE FROM accounts WHERE true",
        "DELETE FROM accounts WHERE true RETURNING id",
        "SELECT 1; COMMIT; DELETE FROM accounts WHERE true",
        "SELECT \"idd\" FROM accounts",
        "SELECT id, id + 1 AS id FROM accounts",
    ] {
        let error = read(url, sql).unwrap_err();
        assert!(error.is(ErrorKind::Settings) && error.hint.is_some(), "{sql}: {error}");
    }
    assert_eq!(read(url, "SELECT id FROM accounts; ").unwrap().rows.len(), 1);
    let empty = read(url, "SELECT id, id AS _version FROM accounts WHERE false -- none").unwrap();
    assert_eq!((&*empty.columns, empty.rows.len()), ("id integer, _source_version integer", 0));

    let stop = CancellationToken::new();
    let stopper = stop.clone();
    std::thread::spawn(move || {
        std::thread::sleep(Duration::from_millis(200));
        stopper.cancel();
    });
    let stopped = spoke_warehouse::read(&endpoint(url), slow, &stop, &mut Collected::default());
    assert_eq!(stopped.unwrap_err().kind, ErrorKind::Transient);
}
