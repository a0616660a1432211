//! A connection through an ADBC driver, which is loaded at run time.

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use adbc_core::error::Error as DriverError;
use adbc_core::options::{AdbcVersion, OptionDatabase, OptionStatement};
use adbc_core::{
    Connection as _, Database as _, Driver as _, LOAD_FLAG_ALLOW_RELATIVE_PATHS, LOAD_FLAG_DEFAULT, Optionable,
    Statement as _,
};
use adbc_driver_manager::{ManagedConnection, ManagedDriver, ManagedStatement};
use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_schema::ArrowError;
use spoke_proto::{Context, Error, ErrorKind, Result};
use tokio_util::sync::CancellationToken;

use crate::source::{Output, stopped};
use crate::{Endpoint, RowSink, arrow};

const STOP_LOOK: Duration = Duration::from_millis(100);

/// What differs between drivers.
pub(crate) struct Driver {
    /// Of its manifest or its library, in the order in which they are tried.
    pub names: &'static [&'static str],
    pub entry_point: &'static str,
    pub how_to_install: &'static str,
    pub error: fn(DriverError) -> Error,
    /// The name that a model gives to a result's column.
    pub column_name: fn(&str) -> String,
}

impl Driver {
    fn load(&self, endpoint: &Endpoint) -> Result<ManagedDriver> {
        let load = |name: &Path, flags| {
            let load =
                |version| ManagedDriver::load_from_name(name, Some(self.entry_point.as_bytes()), version, flags, None);
            load(AdbcVersion::V110).or_else(|_| load(AdbcVersion::V100))
        };
        let search = |name: &str| load(name.as_ref(), LOAD_FLAG_DEFAULT & !LOAD_FLAG_ALLOW_RELATIVE_PATHS);
        let loaded = match &endpoint.settings.driver {
            Some(path) => load(&endpoint.base_dir.join(path), LOAD_FLAG_DEFAULT),
            None => self.names[1..].iter().fold(search(self.names[0]), |found, name| found.or_else(|_| search(name))),
        };
        loaded.map_err(|cause| {
            // The search ends with the system's loader, which may have found the library and not one that it needs.
            let searched = cause.details.iter().flatten().filter_map(|(_, trace)| str::from_utf8(trace).ok());
            Error::settings(format!("could not load the ADBC driver for {}", endpoint.system.name()))
                .detail(searched.flat_map(str::lines).next_back().unwrap_or(&cause.message))
                .hint(self.how_to_install)
        })
    }
}

/// A query's whole result, as texts. Null is empty.
#[derive(Debug, Default)]
pub struct Texts {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Texts {
    /// The values of a column, and none if there is no such column.
    pub fn column(&self, name: &str) -> impl Iterator<Item = &str> {
        let at = self.columns.iter().position(|column| column.eq_ignore_ascii_case(name));
        self.rows.iter().filter_map(move |row| Some(row[at?].as_str()))
    }
}

pub struct Connection {
    connection: ManagedConnection,
    driver: &'static Driver,
}

impl Connection {
    /// Options are applied in their order.
    pub(crate) fn open(endpoint: &Endpoint, driver: &'static Driver, options: &[(&str, &str)]) -> Result<Self> {
        let options = options.iter().map(|&(key, value)| (OptionDatabase::from(key), value.into()));
        let database = driver.load(endpoint)?.new_database_with_opts(options);
        let connection = database.and_then(|database| database.new_connection());
        match connection.map_err(driver.error) {
            Ok(connection) => Ok(Self { connection, driver }),
            Err(error) if error.is(ErrorKind::Failed) => {
                Err(Error { kind: ErrorKind::Settings, ..error }.hint("Check `url` and `options`."))
            }
            Err(error) => Err(error),
        }
    }

    fn statement(&mut self, sql: &str, parameters: &[&str]) -> Result<ManagedStatement> {
        let mut statement = self.connection.new_statement().map_err(self.driver.error)?;
        statement.set_sql_query(sql).map_err(self.driver.error)?;
        if !parameters.is_empty() {
            let bound = |(number, text): (u32, &&str)| {
                (number.to_string(), Arc::new(StringArray::from(vec![*text])) as ArrayRef)
            };
            let batch = RecordBatch::try_from_iter((1..).zip(parameters).map(bound)).or_failed("could not bind")?;
            statement.bind(batch).map_err(self.driver.error)?;
        }
        Ok(statement)
    }

    /// Returns the number of rows changed, where the driver tells it.
    pub fn execute(&mut self, sql: &str, parameters: &[&str]) -> Result<u64> {
        let rows = self.statement(sql, parameters)?.execute_update().map_err(self.driver.error)?;
        Ok(rows.and_then(|rows| rows.try_into().ok()).unwrap_or(0))
    }

    pub fn texts(&mut self, sql: &str, parameters: &[&str]) -> Result<Texts> {
        let mut statement = self.statement(sql, parameters)?;
        let batches = statement.execute().map_err(self.driver.error)?;
        let columns = batches.schema().fields().iter().map(|field| field.name().clone()).collect();
        let mut rows = Vec::new();
        for batch in batches {
            let batch = batch.map_err(|cause| self.broken_off(cause))?;
            let texts = |row| batch.columns().iter().map(|column| arrow::text(column, row)).collect();
            rows.extend((0..batch.num_rows()).map(texts));
        }
        Ok(Texts { columns, rows })
    }

    /// Creates a temporary table with these rows, by the driver's bulk path.
    pub fn ingest(&mut self, table: &str, rows: RecordBatch) -> Result<()> {
        let ingested = self.connection.new_statement().and_then(|mut statement| {
            statement.set_option(OptionStatement::Temporary, "true".into())?;
            statement.set_option(OptionStatement::TargetTable, table.into())?;
            statement.bind(rows)?;
            statement.execute_update()
        });
        ingested.map(drop).map_err(self.driver.error)
    }

    /// As [`crate::read`], on this connection.
    pub fn read(&mut self, sql: &str, sink: &mut dyn RowSink) -> Result<()> {
        self.send(sql, &CancellationToken::new(), &mut Output::new(sink))
    }

    /// Inside a subquery, a model's SQL can only be a query.
    pub(crate) fn read_model(&mut self, sql: &str, stop: &CancellationToken, output: &mut Output) -> Result<()> {
        let limit = if output.wants_rows { "" } else { " LIMIT 0" };
        self.send(&format!("SELECT * FROM ({sql}\n){limit}"), stop, output)
    }

    fn send(&mut self, sql: &str, stop: &CancellationToken, output: &mut Output) -> Result<()> {
        let unrunnable = |error: Error| match error.kind {
            ErrorKind::Failed | ErrorKind::Refused | ErrorKind::Denied => {
                Error { kind: ErrorKind::Settings, ..error }.hint("Correct the model's `sql`, which must be one query.")
            }
            _ => error,
        };
        let mut statement = self.statement(sql, &[]).map_err(unrunnable)?;
        let (cancel, (running, ended)) = (statement.get_cancel_handle(), mpsc::channel::<()>());
        let sent = std::thread::scope(|scope| {
            let _running = running;
            scope.spawn(move || {
                while ended.recv_timeout(STOP_LOOK) == Err(mpsc::RecvTimeoutError::Timeout) {
                    // A driver that cannot cancel is left at its next batch.
                    let _ = stop.is_cancelled() && cancel.try_cancel().is_ok();
                }
            });
            let batches = statement.execute().map_err(self.driver.error).map_err(unrunnable)?;
            let named = |field: &arrow_schema::FieldRef| {
                arrow::column_of(&(**field).clone().with_name((self.driver.column_name)(field.name())))
            };
            output.columns(batches.schema().fields().iter().map(named).collect::<Result<_>>()?)?;
            let mut batches = batches.take_while(|_| !stop.is_cancelled());
            batches.try_for_each(|batch| arrow::send(&batch.map_err(|cause| self.broken_off(cause))?, output))
        });
        if stop.is_cancelled() { Err(stopped()) } else { sent }
    }

    fn broken_off(&self, cause: ArrowError) -> Error {
        let cause = cause.to_string();
        let cause = cause.split_once("Producer error: ").map_or(&*cause, |(_, said)| said);
        (self.driver.error)(DriverError::with_message_and_status(cause, adbc_core::error::Status::IO))
    }
}

/// An engine's words about bad data, without the data, which it puts in quotes.
pub(crate) fn without_values(message: &str) -> String {
    let message = message.lines().next().unwrap_or_default();
    message.split_once(['\'', '"']).map_or_else(|| message.to_owned(), |(before, _)| format!("{before}…"))
}

/// Text as a literal, for the few places where an engine takes no parameter.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
