//! The log in one SQLite file, for a pipeline without Kafka. Stages may be threads or processes.

mod cleaner;
mod consumer;
mod import;
mod membership;
mod stage;
mod topics;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rusqlite::{Connection, Transaction, TransactionBehavior};
use spoke_proto::stored::check_format;
use spoke_proto::{Context, Result, TopicSpec, time};
use tempfile::TempDir;

use crate::database::{self, OnDatabase};
use crate::{
    Consumer, Extent, Log, Membership, Positions, Record, Stage, State, private_dir, private_file, rules, state,
};

pub(crate) use import::Import;

const FILE: &str = "log.db";
const FORMAT: u32 = 1;
const MAINTENANCE_EVERY_MS: u64 = 60_000;

/// Milliseconds since 1970.
pub type Clock = Arc<dyn Fn() -> i64 + Send + Sync>;

#[derive(Clone)]
pub struct EmbeddedLog(Arc<Shared>);

struct Shared {
    dir: PathBuf,
    clock: Clock,
    /// One connection writes for the whole process, so its threads queue here and not in SQLite's sleeps.
    writer: Mutex<Connection>,
    /// Counts this process's writes, to wake its consumers.
    writes: Mutex<u64>,
    written: Condvar,
    maintained_ms: AtomicI64,
    /// A scratch copy's folder, which goes with the last handle.
    _scratch: Option<TempDir>,
}

impl EmbeddedLog {
    /// Creates the folder and the log if they are missing. A folder holds one pipeline.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Self::open_with_clock(dir, Arc::new(time::now_ms))
    }

    /// The clock stamps messages and decides when they are compacted or expire.
    pub fn open_with_clock(dir: impl AsRef<Path>, clock: Clock) -> Result<Self> {
        Self::start(dir.as_ref().to_owned(), clock, None)
    }

    pub fn exists(dir: impl AsRef<Path>) -> bool {
        dir.as_ref().join(FILE).exists()
    }

    /// Compacts and expires what is due, and wipes it from the files. A write does this by itself once a minute.
    pub fn maintain(&self) -> Result<()> {
        let now_ms = (self.0.clock)();
        self.0.maintained_ms.store(now_ms, Ordering::Relaxed);
        cleaner::run(self, now_ms)
    }

    fn start(dir: PathBuf, clock: Clock, scratch: Option<TempDir>) -> Result<Self> {
        private_dir(&dir)?;
        // SQLite does not wait when two processes switch a new file to WAL at once.
        let setup = private_file(&dir.join("setup.lock"))?;
        setup.lock().or_failed("could not lock the embedded log")?;
        let db = database::open(&dir.join(FILE), 2048)?;
        let format: u32 = db.pragma_query_value(None, "user_version", |row| row.get(0)).on(&db)?;
        check_format(&format!("the embedded log in {}", dir.display()), format.into(), FORMAT.into())?;
        db.execute_batch(
            "pragma page_size = 16384; pragma journal_mode = wal; pragma synchronous = full;
             pragma journal_size_limit = 33554432",
        )
        .on(&db)?;
        if format == 0 {
            let tables = [topics::TABLES, cleaner::TABLES, stage::TABLE, state::TABLE].concat();
            db.execute_batch(&format!("begin immediate; {tables} pragma user_version = {FORMAT}; commit")).on(&db)?;
        }
        Ok(Self(Arc::new(Shared {
            dir,
            clock,
            writer: Mutex::new(db),
            writes: Mutex::new(0),
            written: Condvar::new(),
            maintained_ms: AtomicI64::new(0),
            _scratch: scratch,
        })))
    }

    fn connect(&self, cache_kib: u32) -> Result<Connection> {
        database::open(&self.0.dir.join(FILE), cache_kib)
    }

    fn transact<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let db = self.0.writer.lock();
        let transaction = Transaction::new_unchecked(&db, TransactionBehavior::Immediate).on(&db)?;
        let outcome = work(&db)?;
        transaction.commit().on(&db)?;
        Ok(outcome)
    }

    /// A transaction that adds messages, stamped with the time that it is given.
    fn publish(&self, work: impl FnOnce(&Connection, i64) -> Result<()>) -> Result<()> {
        let now_ms = (self.0.clock)();
        self.transact(|db| work(db, now_ms))?;
        *self.0.writes.lock() += 1;
        self.0.written.notify_all();
        if now_ms.abs_diff(self.0.maintained_ms.load(Ordering::Relaxed)) >= MAINTENANCE_EVERY_MS
            && let Err(error) = self.maintain()
        {
            // The write is durable, so its caller must not hear of a failure.
            tracing::warn!("could not compact the embedded log: {error}");
        }
        Ok(())
    }

    fn writes(&self) -> u64 {
        *self.0.writes.lock()
    }

    fn wait_for_write(&self, seen: u64, wait: Duration) {
        self.0.written.wait_while_for(&mut self.0.writes.lock(), |writes| *writes == seen, wait);
    }
}

impl Log for EmbeddedLog {
    fn ensure_topics(&self, specs: &[TopicSpec]) -> Result<()> {
        self.transact(|db| specs.iter().try_for_each(|spec| topics::ensure(db, spec)))
    }

    fn extents(&self, topic: &str) -> Result<Vec<Extent>> {
        Ok(topics::partitions(&self.0.writer.lock(), topic)?.into_iter().map(|stored| stored.extent).collect())
    }

    fn topic_id(&self, topic: &str) -> Result<Option<String>> {
        topics::id(&self.0.writer.lock(), topic)
    }

    fn open_stage(&self, stage: &str) -> Result<Box<dyn Stage>> {
        stage::open(self, stage)
    }

    fn peek_state(&self, stage: &str) -> Result<Box<dyn State>> {
        stage::peek(self, stage)
    }

    fn consume(&self, from: &Positions) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(consumer::EmbeddedConsumer::new(self, from)?))
    }

    fn append(&self, records: &[Record]) -> Result<()> {
        rules::check_records(records)?;
        self.publish(|db, now_ms| topics::append(db, records, now_ms))
    }

    fn join(&self, group: &str, topics: &[String]) -> Result<Box<dyn Membership>> {
        Ok(Box::new(membership::LockMembership::new(self, group, topics)?))
    }

    fn scratch_copy(&self) -> Result<Arc<dyn Log>> {
        let scratch = scratch_dir()?;
        let (db, file) = (self.connect(256)?, scratch.path().join(FILE));
        private_file(&file)?;
        db.execute("vacuum into ?", [file.to_string_lossy()]).on(&db)?;
        Ok(Arc::new(Self::start(scratch.path().to_owned(), self.0.clock.clone(), Some(scratch))?))
    }
}

fn scratch_dir() -> Result<TempDir> {
    TempDir::with_prefix("spoke-scratch-").or_failed("could not make a temporary folder")
}
