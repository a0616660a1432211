//! A query's result as typed rows, one at a time, with read access only.

use std::collections::HashSet;

use spoke_proto::{Column, Error, Result, Row, Schema, Value};
use tokio_util::sync::CancellationToken;

use crate::{Endpoint, System, clickhouse, duckdb, postgres, snowflake, sqlite};

/// Takes a query's result. An error from either method ends the read and becomes its result.
pub trait RowSink {
    /// Called once, before any row and also for an empty result.
    fn columns(&mut self, columns: &[Column]) -> Result<()>;

    /// The row fits `Schema::new(_, _, columns, _)`. A value that does not fit its column is in `_unparsed`.
    fn row(&mut self, row: Row) -> Result<()>;
}

/// Runs a query, in memory that does not grow with its result. `Ok` means that the sink saw every row.
///
/// An outage is `Transient`, and so is being ended by `stop`. Bad SQL or credentials are `Settings`.
pub fn read(endpoint: &Endpoint, sql: &str, stop: &CancellationToken, sink: &mut dyn RowSink) -> Result<()> {
    run(endpoint, sql, stop, Output::new(sink))
}

/// The columns that [`read`] would give, for as little work as the database allows.
pub fn describe(endpoint: &Endpoint, sql: &str) -> Result<Vec<Column>> {
    struct Described(Vec<Column>);
    impl RowSink for Described {
        fn columns(&mut self, columns: &[Column]) -> Result<()> {
            self.0 = columns.to_vec();
            Ok(())
        }

        fn row(&mut self, _: Row) -> Result<()> {
            Ok(())
        }
    }
    let mut described = Described(Vec::new());
    let output = Output { wants_rows: false, ..Output::new(&mut described) };
    run(endpoint, sql, &CancellationToken::new(), output)?;
    Ok(described.0)
}

fn run(endpoint: &Endpoint, sql: &str, stop: &CancellationToken, mut output: Output) -> Result<()> {
    let sql = sql.trim().trim_end_matches(';');
    match endpoint.system {
        System::Sqlite => sqlite::read(endpoint, sql, stop, &mut output),
        System::Postgres => postgres::read(endpoint, sql, stop, &mut output),
        System::ClickHouse => clickhouse::read(endpoint, sql, stop, &mut output),
        System::DuckDb => duckdb::read(endpoint, sql, stop, &mut output),
        System::Snowflake => snowflake::connect(endpoint)?.read_model(sql, stop, &mut output),
        #[cfg(feature = "delta")]
        System::Delta => crate::delta::read(endpoint, sql, stop, &mut output),
        other => Err(Error::settings(format!("a model cannot read from {}", other.name()))),
    }
}

pub(crate) fn not_a_query() -> Error {
    Error::settings("the SQL is not a query").hint("A model only reads: write one SELECT.")
}

pub(crate) fn stopped() -> Error {
    Error::transient("the query was stopped")
}

/// What a driver makes of one value.
pub(crate) enum Cell {
    Null,
    Typed(Value),
    /// To be read as the column's type, or else kept in `_unparsed`.
    Text(String),
    Unparsed(String),
}

/// The drivers' side of a [`RowSink`].
pub(crate) struct Output<'a> {
    sink: &'a mut dyn RowSink,
    columns: Vec<Column>,
    /// If not, the driver returns once it has given the columns.
    pub wants_rows: bool,
}

impl<'a> Output<'a> {
    pub fn new(sink: &'a mut dyn RowSink) -> Self {
        Self { sink, columns: Vec::new(), wants_rows: true }
    }

    pub fn columns(&mut self, mut columns: Vec<Column>) -> Result<()> {
        let mut names = HashSet::new();
        for column in &mut columns {
            // Every stream has its own two, and `select *` from a table that Spoke wrote brings another pair.
            if matches!(column.name.as_str(), "_version" | "_unparsed") {
                column.name.insert_str(0, "_source");
            }
            if !names.insert(column.name.clone()) {
                return Err(Error::settings(format!("the query has two columns named \"{}\"", column.name))
                    .hint("Give one of them another name with AS."));
            }
        }
        self.columns = columns;
        self.sink.columns(&self.columns)
    }

    /// Asks for each column's cell in order.
    pub fn row(&mut self, mut cell: impl FnMut(usize, &Column) -> Result<Cell>) -> Result<()> {
        let (mut row, mut unparsed) = (Row::with_capacity(self.columns.len().min(64)), Vec::new());
        for (at, column) in self.columns.iter().enumerate() {
            let value = match cell(at, column)? {
                Cell::Null => continue,
                Cell::Typed(value) => Ok(value),
                Cell::Text(text) if text.is_empty() => continue,
                Cell::Text(text) if column.ty == spoke_proto::ColumnType::Text => Ok(Value::Text(text)),
                Cell::Text(text) => Value::parse(column.ty, &text).ok_or(text),
                Cell::Unparsed(text) => Err(text),
            };
            match value {
                Ok(value) => row.set(Schema::FIRST_COLUMN + at, value),
                Err(text) => unparsed.push((column.name.clone(), text)),
            }
        }
        if !unparsed.is_empty() {
            row.keep_unparsed(unparsed);
        }
        self.sink.row(row)
    }
}

/// Text as it is, and anything else as `\x` and hex digits.
pub(crate) fn text_of(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| hex_of(bytes), str::to_owned)
}

pub(crate) fn hex_of(bytes: &[u8]) -> String {
    format!("\\x{}", hex::encode(bytes))
}
