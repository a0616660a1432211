//! SQLite: opening a file, sorting its errors, and reading a query's rows.

use std::time::Duration;

use rusqlite::limits::Limit;
use rusqlite::types::{Value as Stored, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags};
use spoke_proto::{Column, ColumnType, Error, ErrorKind, Result, Value};
use tokio_util::sync::CancellationToken;

use crate::Endpoint;
use crate::source::{Cell, Output, hex_of, not_a_query, stopped, text_of};

/// How long to wait for someone else's lock before reporting it.
pub const BUSY: Duration = Duration::from_secs(5);
/// How much of a result may be held to find the type of a column that declares none.
const SAMPLE_CELLS: usize = 100_000;
const SAMPLE_BYTES: usize = 4 << 20;
/// Instructions of SQLite's between looks at the stop signal.
const STEPS: i32 = 100_000;

pub fn open(endpoint: &Endpoint, flags: OpenFlags) -> Result<Connection> {
    let connection = Connection::open_with_flags(endpoint.file()?, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)
        .map_err(|cause| error(cause).during(format!("could not open {endpoint}")))?;
    connection.busy_timeout(BUSY).map_err(error)?;
    Ok(connection)
}

pub fn error(cause: rusqlite::Error) -> Error {
    use ErrorCode::*;
    let (kind, hint) = match cause.sqlite_error_code() {
        Some(DatabaseBusy | DatabaseLocked) => {
            (ErrorKind::Transient, Some("Another program is writing to the file. End its transaction."))
        }
        Some(DiskFull | SystemIoFailure) => (ErrorKind::Transient, Some("Check the disk and its free space.")),
        Some(OperationInterrupted) => return stopped(),
        Some(ConstraintViolation | TooBig | TypeMismatch) => (ErrorKind::Refused, None),
        Some(CannotOpen | ReadOnly | PermissionDenied | NotADatabase) => {
            (ErrorKind::Settings, Some("Check the path in `url`, and the permissions of the file and its folder."))
        }
        _ => (ErrorKind::Failed, None),
    };
    let message = match cause {
        rusqlite::Error::SqlInputError { msg, .. } => msg,
        other => other.to_string(),
    };
    Error { hint: hint.map(str::to_owned), ..Error::new(kind, format!("SQLite: {message}")) }
}

pub(crate) fn read(endpoint: &Endpoint, sql: &str, stop: &CancellationToken, output: &mut Output) -> Result<()> {
    let mut connection = open(endpoint, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let stop = stop.clone();
    connection.progress_handler(STEPS, Some(move || stop.is_cancelled())).map_err(error)?;
    connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0).map_err(error)?;
    // Otherwise a mistyped "column" is read as text.
    connection.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_DQS_DML, false).map_err(error)?;
    let mut statement = connection.prepare(sql).map_err(|cause| match error(cause) {
        bad if bad.is(ErrorKind::Failed) => {
            Error { kind: ErrorKind::Settings, ..bad }.hint("Correct the model's `sql`.")
        }
        other => other,
    })?;
    if !statement.readonly() || statement.column_count() == 0 {
        return Err(not_a_query());
    }
    let declared = statement.columns().map(|c| (c.name().to_owned(), c.decl_type().and_then(declared_type)));
    let declared: Vec<_> = declared.collect();
    let mut rows = statement.raw_query();

    let (mut sample, mut bytes, mut ended) = (Vec::<Vec<Stored>>::new(), 0, false);
    let undeclared = declared.iter().any(|(_, ty)| ty.is_none());
    while undeclared && !ended && sample.len() * declared.len() < SAMPLE_CELLS && bytes < SAMPLE_BYTES {
        match rows.next().map_err(error)? {
            Some(row) => {
                let values = (0..declared.len()).map(|at| row.get_ref_unwrap(at));
                bytes += values.clone().filter_map(|value| value.as_bytes().ok()).map(<[u8]>::len).sum::<usize>();
                sample.push(values.map(owned).collect());
            }
            None => ended = true,
        }
    }
    let column = |(at, (name, ty)): (usize, (String, Option<ColumnType>))| {
        Column::new(name, ty.unwrap_or_else(|| sampled_type(sample.iter().map(|row| &row[at]))))
    };
    output.columns(declared.into_iter().enumerate().map(column).collect())?;
    if !output.wants_rows {
        return Ok(());
    }
    for row in sample {
        output.row(|at, column| Ok(cell(column.ty, (&row[at]).into())))?;
    }
    while !ended && let Some(row) = rows.next().map_err(error)? {
        output.row(|at, column| Ok(cell(column.ty, row.get_ref_unwrap(at))))?;
    }
    Ok(())
}

fn owned(value: ValueRef) -> Stored {
    match value {
        ValueRef::Null => Stored::Null,
        ValueRef::Integer(integer) => Stored::Integer(integer),
        ValueRef::Real(real) => Stored::Real(real),
        ValueRef::Text(bytes) => Stored::Text(text_of(bytes)),
        ValueRef::Blob(bytes) => Stored::Blob(bytes.to_vec()),
    }
}

fn declared_type(declared: &str) -> Option<ColumnType> {
    use ColumnType::*;
    let words: [(&[&str], ColumnType); 7] = [
        (&["BOOL"], Bool),
        (&["DATETIME", "TIMESTAMP"], Time),
        (&["DATE"], Date),
        (&["JSON"], Json),
        (&["CHAR", "CLOB", "TEXT"], Text),
        (&["INT"], Integer),
        (&["REAL", "FLOA", "DOUB", "DEC", "NUMERIC"], Number),
    ];
    let declared = declared.to_ascii_uppercase();
    words.iter().find(|(words, _)| words.iter().any(|word| declared.contains(word))).map(|(_, ty)| *ty)
}

/// A number, never an integer: the next run of `sum(x)` may have a fraction.
fn sampled_type<'a>(values: impl Iterator<Item = &'a Stored>) -> ColumnType {
    let mut set = values.filter(|value| !matches!(value, Stored::Null)).peekable();
    let numeric = set.peek().is_some() && set.all(|value| matches!(value, Stored::Integer(_) | Stored::Real(_)));
    if numeric { ColumnType::Number } else { ColumnType::Text }
}

fn cell(ty: ColumnType, value: ValueRef) -> Cell {
    match (ty, value) {
        (_, ValueRef::Null) => Cell::Null,
        (_, ValueRef::Text(bytes)) => Cell::Text(text_of(bytes)),
        (_, ValueRef::Blob(bytes)) => Cell::Text(hex_of(bytes)),
        (ColumnType::Integer, ValueRef::Integer(integer)) => Cell::Typed(Value::Integer(integer)),
        (ColumnType::Number, ValueRef::Integer(integer)) => Cell::Typed(Value::Number(integer.into())),
        // Seconds, milliseconds and Julian days are all in use, so a number is no time.
        (ColumnType::Date | ColumnType::Time, ValueRef::Integer(integer)) => Cell::Unparsed(integer.to_string()),
        (ColumnType::Date | ColumnType::Time, ValueRef::Real(real)) => Cell::Unparsed(real.to_string()),
        (_, ValueRef::Integer(integer)) => Cell::Text(integer.to_string()),
        (_, ValueRef::Real(real)) => Cell::Text(real.to_string()),
    }
}
