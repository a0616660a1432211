//! The engine's SQLite database, which is only ever a cache of the stage's state.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::limits::Limit;
use rusqlite::types::Value as Cell;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Params, params_from_iter};
use spoke_log::{private_dir, private_file};
use spoke_proto::{Column, Error, Row};
use tokio_util::sync::CancellationToken;

use crate::run::stopping;
use crate::runtime;

/// Part of the tag, so a cache of any other format is rebuilt.
const FORMAT: u32 = 1;
const FILE: &str = "queries.db";
const TAG: &str = "tag";
const STEPS_BETWEEN_LOOKS: i32 = 5000;

/// Why the engine could not do something.
#[derive(Debug)]
pub enum Trouble {
    /// A query's own fault. The others go on.
    Query(String),
    DuplicateKey,
    Runaway,
    /// The stage cannot go on.
    Stage(Error),
}

pub type Done<T = ()> = Result<T, Trouble>;

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        Self::Stage(error)
    }
}

impl From<rusqlite::Error> for Trouble {
    fn from(error: rusqlite::Error) -> Self {
        use ErrorCode::{CannotOpen, DatabaseCorrupt, DiskFull, NotADatabase, OutOfMemory, ReadOnly, SystemIoFailure};
        match error.sqlite_error_code() {
            Some(CannotOpen | DatabaseCorrupt | DiskFull | NotADatabase | OutOfMemory | ReadOnly | SystemIoFailure) => {
                let hint = "Check the free space of the cache folder. The cache is rebuilt from the log.";
                Self::Stage(Error::transient("could not use the queries' cache").detail(error).hint(hint))
            }
            Some(ErrorCode::OperationInterrupted) => Self::Runaway,
            _ => Self::Query(match error {
                // The rest would be the compiled SQL, which the user never wrote.
                rusqlite::Error::SqlInputError { msg, .. } => msg,
                other => other.to_string(),
            }),
        }
    }
}

impl Trouble {
    /// Where no query's SQL was running, any trouble is the stage's.
    pub fn into_error(self) -> Error {
        match self {
            Self::Stage(error) => error,
            Self::Query(cause) => Error::failed("could not run the queries").detail(cause),
            other => Error::failed("could not run the queries").detail(format!("{other:?}")),
        }
    }
}

/// When a statement must give up.
struct Watch {
    /// Interrupting a write would roll back the whole transaction, so only users' SELECTs are watched.
    armed: AtomicBool,
    deadline: Mutex<Option<Instant>>,
    stop: CancellationToken,
}

impl Watch {
    fn is_up(&self) -> bool {
        self.stop.is_cancelled() || self.deadline.lock().is_some_and(|deadline| Instant::now() > deadline)
    }
}

pub struct Db {
    pub sql: Connection,
    now_ms: Arc<AtomicI64>,
    watch: Arc<Watch>,
    /// The file, and the lock that keeps other processes out of it.
    file: Option<(PathBuf, File)>,
}

impl Db {
    /// In a temporary file that nobody else sees, and that goes when it is closed.
    pub fn scratch(stop: CancellationToken) -> Done<Self> {
        Self::prepare(Connection::open("")?, stop)
    }

    /// The cache in `dir` if it was left at this version of the state, and otherwise an empty one.
    pub fn open(dir: &Path, version: i64, stop: &CancellationToken) -> Done<Self> {
        // A paused processor that has been replaced may still hold the file.
        let Some(lock) = lock(dir)? else { return Self::scratch(stop.clone()) };
        let path = dir.join(FILE);
        let connect = || -> Done<Self> {
            private_file(&path)?;
            let sql = Connection::open(&path)?;
            sql.execute_batch(
                "pragma locking_mode = exclusive; pragma journal_mode = wal; pragma synchronous = normal",
            )?;
            Self::prepare(sql, stop.clone())
        };
        let db = match connect().ok().filter(|db| db.note(TAG).is_ok_and(|found| found == Some(tag(version)))) {
            Some(db) => db,
            None => {
                remove_files(&path);
                connect()?
            }
        };
        Ok(Self { file: Some((path, lock)), ..db })
    }

    /// Removes a cache that no query needs, since erasure no longer reaches it.
    pub fn remove(dir: &Path) -> Done {
        if dir.join(FILE).exists()
            && let Some(_lock) = lock(dir)?
        {
            remove_files(&dir.join(FILE));
        }
        Ok(())
    }

    /// Makes sure that a file that gave an error is not used again.
    pub fn discard(&self) {
        self.file.iter().for_each(|(path, _)| remove_files(path));
    }

    fn prepare(mut sql: Connection, stop: CancellationToken) -> Done<Self> {
        let now_ms = Arc::new(AtomicI64::new(0));
        runtime::install(&sql, now_ms.clone())?;
        sql.set_limit(Limit::SQLITE_LIMIT_LENGTH, runtime::MAX_TEXT_BYTES as i32)?;
        sql.set_prepared_statement_cache_capacity(1024);
        sql.execute_batch(
            "pragma cache_size = -8192; pragma temp_store = file; pragma secure_delete = on;
             pragma journal_size_limit = 8000000;
             create table if not exists notes(name primary key, value) without rowid;
             create table if not exists changed(k primary key) without rowid;
             begin",
        )?;
        let watch = Arc::new(Watch { armed: AtomicBool::new(false), deadline: Mutex::new(None), stop });
        let watched = watch.clone();
        sql.progress_handler(
            STEPS_BETWEEN_LOOKS,
            Some(move || watched.armed.load(Ordering::Relaxed) && watched.is_up()),
        )?;
        Ok(Self { sql, now_ms, watch, file: None })
    }

    /// Keeps what was done, as matching this version of the state. `scrub` leaves no old page in the journal.
    pub fn commit(&self, version: i64, scrub: bool) -> Done {
        if self.note(TAG)? != Some(tag(version)) {
            self.set_note(TAG, &tag(version))?;
        }
        Ok(self.sql.execute_batch(if scrub {
            "commit; pragma wal_checkpoint(truncate); begin"
        } else {
            "commit; begin"
        })?)
    }

    pub fn note(&self, name: &str) -> Done<Option<String>> {
        Ok(self
            .sql
            .prepare_cached("select value from notes where name = ?")?
            .query_row([name], |row| row.get(0))
            .optional()?)
    }

    pub fn set_note(&self, name: &str, value: &str) -> Done {
        self.run("insert or replace into notes values (?, ?)", [name, value]).map(drop)
    }

    /// Drops the tables, and their notes, that `keep` does not want.
    pub fn retain_tables(&self, keep: impl Fn(&str, Option<&str>) -> bool) -> Done {
        let mut all = self.sql.prepare(
            "select quoted, value from (select '\"' || name || '\"' as quoted from sqlite_schema where type = 'table' and name like '%:%')
             left join notes on notes.name = quoted",
        )?;
        let tables: Vec<(String, Option<String>)> =
            all.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
        for (table, _) in tables.iter().filter(|(table, note)| !keep(table, note.as_deref())) {
            self.sql.execute_batch(&format!("drop table {table}"))?;
            self.run("delete from notes where name = ?", [table])?;
        }
        Ok(())
    }

    pub fn run(&self, sql: &str, parameters: impl Params) -> Done<usize> {
        Ok(self.sql.prepare_cached(sql)?.execute(parameters)?)
    }

    pub fn set_now(&self, now_ms: i64) {
        self.now_ms.store(now_ms, Ordering::Relaxed);
    }

    /// Does a query's work within a time limit, all of it or none.
    pub fn attempt<T>(&self, limit: Duration, work: impl FnOnce() -> Done<T>) -> Done<T> {
        *self.watch.deadline.lock() = Some(Instant::now() + limit);
        self.run("savepoint attempt", [])?;
        let outcome = work();
        *self.watch.deadline.lock() = None;
        match outcome {
            Err(Trouble::Stage(_)) => return outcome,
            Err(_) if self.watch.stop.is_cancelled() => return Err(stopping().into()),
            Err(_) => drop(self.run("rollback to attempt", []).map_err(Trouble::into_error)?),
            Ok(_) => {}
        }
        self.run("release attempt", []).map_err(Trouble::into_error)?;
        outcome
    }

    /// Visits the rows of a SELECT that may hold a user's SQL. Parameters that it does not use are left out.
    pub fn select(&self, sql: &str, parameters: &[Cell], mut visit: impl FnMut(&rusqlite::Row) -> Done) -> Done {
        let mut statement = self.sql.prepare_cached(sql)?;
        let used = statement.parameter_count();
        let mut rows = statement.query(params_from_iter(parameters.iter().take(used)))?;
        loop {
            self.watch.armed.store(true, Ordering::Relaxed);
            let next = rows.next();
            self.watch.armed.store(false, Ordering::Relaxed);
            let Some(row) = next? else { return Ok(()) };
            visit(row)?;
        }
    }
}

/// Reads columns of a result, the first from `from`, into a row where the first is at `to`.
pub fn read_row(result: &rusqlite::Row, from: usize, columns: &[Column], to: usize) -> Done<Row> {
    let mut row = Row::with_capacity(columns.len());
    for (at, column) in columns.iter().enumerate() {
        if let Some(value) = runtime::from_cell(column.ty, result.get_ref(from + at)?)? {
            row.set(to + at, value);
        }
    }
    Ok(row)
}

fn tag(version: i64) -> String {
    format!("{FORMAT} {} {version}", env!("CARGO_PKG_VERSION"))
}

fn lock(dir: &Path) -> Done<Option<File>> {
    private_dir(dir)?;
    let file = private_file(&dir.join("queries.lock"))?;
    Ok(file.try_lock().is_ok().then_some(file))
}

fn remove_files(path: &Path) {
    for extension in ["db-wal", "db"] {
        // If a file stays, opening it fails or finds the wrong tag.
        let _ = std::fs::remove_file(path.with_extension(extension));
    }
}
