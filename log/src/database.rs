//! Opening the log's SQLite files, and their errors.

use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode};
use spoke_proto::{Context, Error, Result};

use crate::private_file;

/// How long to wait for another process's transaction.
const LOCK_WAIT: Duration = Duration::from_secs(60);

pub fn open(path: &Path, cache_kib: u32) -> Result<Connection> {
    // Closing any handle on a file drops the process's SQLite locks on it, so open one only to create the file.
    // SQLite gives its side files the same mode.
    if !path.exists() {
        private_file(path)?;
    }
    let db = Connection::open(path).map_err(|cause| describe(&path.display().to_string(), &cause))?;
    db.busy_timeout(LOCK_WAIT).on(&db)?;
    db.execute_batch(&format!("pragma cache_size = -{cache_kib}; pragma secure_delete = on")).on(&db)?;
    Ok(db)
}

/// A file with no name, which is gone once closed. A failed transaction leaves it useless.
pub fn temporary() -> Result<Connection> {
    let db = Connection::open("").or_failed("could not make a temporary file")?;
    db.execute_batch("pragma page_size = 16384; pragma journal_mode = off").on(&db)?;
    Ok(db)
}

/// Old images of wiped pages stay in the write-ahead log until then. A long reader puts it off to the next time.
pub fn empty_write_ahead_log(db: &Connection) -> Result<()> {
    db.busy_timeout(Duration::from_millis(100)).on(db)?;
    let emptied = db.execute_batch("pragma wal_checkpoint(truncate)");
    db.busy_timeout(LOCK_WAIT).and(emptied).on(db)
}

pub trait OnDatabase<T> {
    /// Names the file, and sorts the error into one that may pass and one that needs a person.
    fn on(self, db: &Connection) -> Result<T>;
}

impl<T> OnDatabase<T> for rusqlite::Result<T> {
    fn on(self, db: &Connection) -> Result<T> {
        self.map_err(|cause| describe(db.path().filter(|path| !path.is_empty()).unwrap_or("a temporary file"), &cause))
    }
}

fn describe(file: &str, cause: &rusqlite::Error) -> Error {
    let error = match cause.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => Error::transient(format!("the disk that holds {file} is full"))
            .hint("Free some space. Nothing committed was lost, and Spoke goes on from there."),
        Some(ErrorCode::SystemIoFailure) => {
            Error::transient(format!("could not read or write {file}")).hint("Check the disk and its free space.")
        }
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
            Error::transient(format!("{file} is locked")).hint("Look for a paused Spoke process that uses it.")
        }
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Error::failed(format!("{file} is damaged"))
            .hint("Restore its folder from a backup, or move the folder away to load from HubSpot again."),
        _ => Error::failed(format!("could not use {file}")),
    };
    error.detail(cause)
}
