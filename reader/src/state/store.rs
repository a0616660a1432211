//! The one thread that owns the reader's stage.
//!
//! Every job sends it closures. A closure's entries and state changes always share a commit, and closures commit in
//! the order in which they ran, so a cursor is never durable before the rows that it has passed. Jobs therefore need
//! not wait for commits, and one commit carries the work of many.

use std::collections::HashMap;
use std::ops::{ControlFlow, Range};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use spoke_log::{Commit, Positions, Stage, StageContext, crash_point};
use spoke_proto::raw::{Entry, Lag, RawCommit};
use spoke_proto::{Context, Error, Result, Schema, Topics, stored};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::keys::{self, Table};

pub const STAGE: &str = "reader";
/// How long work waits for more to share its commit.
const LINGER: Duration = Duration::from_millis(200);
const COMMIT_BYTES: usize = 512 << 10;
const COMMIT_KEYS: usize = 10_000;
/// A session's tickets begin at its number shifted by this, so they follow all of an earlier session's.
const SESSION_SHIFT: u32 = 40;

/// A moment in the order of the ledger's changes. HubSpot's times cannot order replies, because archiving moves none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, serde::Deserialize)]
pub struct Ticket(u64);

type Work = Box<dyn FnOnce(&mut Ledger) -> Result<()> + Send>;

/// The state as it will be after the commit in hand.
pub struct Ledger {
    stage: Box<dyn Stage>,
    topics: Topics,
    commit: Commit,
    raw: RawCommit,
    clock: Arc<AtomicU64>,
    declared: HashMap<String, Arc<Schema>>,
    /// The trace of the latest work that sent an entry, which the commit continues.
    span: Option<tracing::Span>,
}

impl Ledger {
    pub fn get<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        self.commit.get(&*self.stage, key)?.map(|bytes| stored::from_bytes(&bytes)).transpose()
    }

    pub fn put(&mut self, key: Vec<u8>, value: &impl Serialize) {
        self.commit.put(key, stored::to_bytes(value));
    }

    pub fn delete(&mut self, key: Vec<u8>) {
        self.commit.delete(key);
    }

    /// Visits the entries whose first number is in `range`, until `visit` returns false.
    pub fn scan<const N: usize, T: DeserializeOwned>(
        &self,
        table: Table,
        stream: &str,
        range: Range<u64>,
        mut visit: impl FnMut([u64; N], T) -> bool,
    ) -> Result<()> {
        let (from, to) = (table.key(stream, &[range.start]), table.key(stream, &[range.end]));
        self.commit.scan(&*self.stage, &from, &to, &mut |key, value| {
            let more = visit(keys::numbers(key), stored::from_bytes(value)?);
            Ok(if more { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })
    }

    /// The first `limit` entries whose first number is in `range`.
    pub fn entries<const N: usize, T: DeserializeOwned>(
        &self,
        table: Table,
        stream: &str,
        range: Range<u64>,
        limit: usize,
    ) -> Result<Vec<([u64; N], T)>> {
        let mut entries = Vec::new();
        self.scan(table, stream, range, |numbers, value| {
            entries.push((numbers, value));
            entries.len() < limit
        })?;
        Ok(entries)
    }

    pub fn send(&mut self, entry: &Entry) {
        self.raw.push(entry);
    }

    /// Sends the layout unless it is the one that the stream's last rows had.
    pub fn declare(&mut self, layout: &Arc<Schema>) {
        if !self.declared.get(&layout.stream).is_some_and(|declared| Arc::ptr_eq(declared, layout)) {
            self.send(&Entry::Layout(Schema::clone(layout)));
            self.declared.insert(layout.stream.clone(), layout.clone());
        }
    }

    /// A ticket later than any taken so far, to mark a change.
    pub fn stamp(&mut self) -> Ticket {
        Ticket(self.clock.fetch_add(1, Ordering::SeqCst) + 1)
    }

    pub fn positions(&self) -> Positions {
        self.stage.positions()
    }

    pub fn advance(&mut self, positions: Positions) {
        self.commit.positions.extend(positions);
    }

    pub fn commit(&mut self) -> Result<()> {
        if self.is_clean() {
            return Ok(());
        }
        let _span = self.span.take().map(tracing::Span::entered);
        let mut commit = std::mem::take(&mut self.commit);
        commit.send_raw(&self.topics, &mut self.raw);
        crash_point("reader.before_commit");
        self.stage.commit(commit)?;
        crash_point("reader.after_commit");
        Ok(())
    }

    fn is_clean(&self) -> bool {
        self.commit.is_empty() && self.raw.is_empty()
    }

    /// After an error nothing more is committed, since a closure may have done half of its work.
    fn serve(mut self, inbox: &mpsc::Receiver<Option<Work>>) -> Result<()> {
        let mut deadline: Option<Instant> = None;
        loop {
            let received = match deadline {
                Some(deadline) => inbox.recv_timeout(deadline.saturating_duration_since(Instant::now())),
                None => inbox.recv().map_err(Into::into),
            };
            match received {
                Ok(Some(work)) => work(&mut self)?,
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                Ok(None) | Err(mpsc::RecvTimeoutError::Disconnected) => return self.commit(),
            }
            let full = self.raw.bytes() >= COMMIT_BYTES || self.commit.state.len() >= COMMIT_KEYS;
            if full || deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                self.commit()?;
            }
            deadline = (!self.is_clean()).then(|| deadline.unwrap_or_else(|| Instant::now() + LINGER));
        }
    }
}

/// A handle on the [`Ledger`]. Each job waits for its closure, which bounds the queue.
#[derive(Clone)]
pub struct Store {
    inbox: mpsc::Sender<Option<Work>>,
    closed: CancellationToken,
    clock: Arc<AtomicU64>,
}

impl Store {
    /// Fences the previous reader and loads its state. The handle ends with the error that stopped the ledger.
    pub async fn open(ctx: &StageContext) -> Result<(Self, JoinHandle<Result<()>>)> {
        let log = ctx.log.clone();
        let opened = tokio::task::spawn_blocking(move || log.open_stage(STAGE)).await;
        let clock = Arc::new(AtomicU64::new(0));
        let ledger = Ledger {
            stage: opened.or_failed("the reader could not open its state")??,
            topics: ctx.topics.clone(),
            commit: Commit::default(),
            raw: RawCommit::new(STAGE),
            clock: clock.clone(),
            declared: HashMap::new(),
            span: None,
        };
        let (sender, inbox) = mpsc::channel();
        let store = Self { inbox: sender, closed: CancellationToken::new(), clock };
        let number_session: Work = Box::new(|ledger| {
            let session = ledger.get::<u64>(keys::SESSION)?.unwrap_or_default() + 1;
            ledger.put(keys::SESSION.to_vec(), &session);
            ledger.clock.store(session << SESSION_SHIFT, Ordering::SeqCst);
            Ok(())
        });
        store.inbox.send(Some(number_session)).map_err(|_| closed())?;
        let on_exit = store.closed.clone().drop_guard();
        let serve = move || {
            let _on_exit = on_exit;
            ledger.serve(&inbox)
        };
        Ok((store, tokio::task::spawn_blocking(serve)))
    }

    /// An error from `work` stops the ledger.
    pub async fn with<T, F>(&self, work: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&mut Ledger) -> Result<T> + Send + 'static,
    {
        let (reply, replied) = oneshot::channel();
        let span = tracing::Span::current();
        let work: Work = Box::new(move |ledger| {
            let sent = ledger.raw.bytes();
            let result = work(ledger)?;
            if ledger.raw.bytes() > sent && !span.is_none() {
                ledger.span = Some(span);
            }
            // The job may have been stopped meanwhile.
            let _ = reply.send(result);
            Ok(())
        });
        self.inbox.send(Some(work)).map_err(|_| closed())?;
        replied.await.map_err(|_| closed())
    }

    pub async fn get<T: DeserializeOwned + Send + 'static>(&self, key: Vec<u8>) -> Result<Option<T>> {
        self.with(move |ledger| ledger.get(&key)).await
    }

    pub async fn put<T: Serialize + Send + 'static>(&self, key: Vec<u8>, value: T) -> Result<()> {
        self.with(move |ledger| {
            ledger.put(key, &value);
            Ok(())
        })
        .await
    }

    /// Does `reading`, which brings all that `stream` lacks when it begins, and tells the processor so.
    pub async fn catch_up<T>(&self, stream: &str, reading: impl Future<Output = Result<T>>) -> Result<T> {
        let tell = |lag| {
            let stream = stream.to_owned();
            self.with(move |ledger| super::lag::tell(ledger, &stream, lag))
        };
        tell(Lag::Reading).await?;
        let read = reading.await?;
        tell(Lag::Read).await?;
        Ok(read)
    }

    /// Returns once all earlier work is durable.
    pub async fn flush(&self) -> Result<()> {
        self.with(Ledger::commit).await
    }

    /// Take one before a request. Its reply is stale for any record that was stamped later.
    pub fn ticket(&self) -> Ticket {
        Ticket(self.clock.load(Ordering::SeqCst))
    }

    /// Returns when the ledger has stopped.
    pub async fn closed(&self) {
        self.closed.cancelled().await
    }

    /// Asks the ledger to commit what it has and stop.
    pub fn close(&self) {
        // It may have stopped already, with an error that its handle holds.
        let _ = self.inbox.send(None);
    }
}

fn closed() -> Error {
    Error::transient("the reader's state is closed")
}
