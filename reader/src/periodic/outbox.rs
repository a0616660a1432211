//! A job's entries and state changes, on their way into a stage that it may share with other jobs.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use spoke_log::{Commit, Stage, StageContext, crash_point, prefix_end};
use spoke_proto::raw::{Entry, RawCommit};
use spoke_proto::{Error, Result, Topics, reject, stored};
use tokio_util::sync::CancellationToken;

const COMMIT_BYTES: usize = 2 << 20;
const COMMIT_KEYS: usize = 20_000;
const COMMIT_AGE: Duration = Duration::from_secs(2);

/// What a state key holds. After the tag come names, each ended by a zero byte.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Tag {
    /// The account that the listings come from.
    Account = b'a',
    /// By stream, then id: a command that is not yet carried out.
    Command = b'c',
    /// By stream and part, then time and hash: a recent event that was sent.
    Event = b'e',
    /// By stream: a job's own progress.
    Progress = b'p',
    /// By stream and part, then bucket and key: what was sent for a row.
    Row = b'r',
    /// By stream and part: the sums of its buckets.
    Summary = b's',
    /// By stream and part: how far its events are read.
    Window = b'w',
}

impl Tag {
    pub fn key(self, names: &[&str]) -> Vec<u8> {
        std::iter::once(self as u8).chain(names.iter().flat_map(|name| name.bytes().chain([0]))).collect()
    }
}

/// After a failed commit nobody knows what the state is, so the error takes the stage's place for all jobs.
pub(super) type SharedStage = Arc<Mutex<Result<Box<dyn Stage>>>>;

pub struct Outbox {
    /// The process is stopping, or the stage has failed.
    pub halt: CancellationToken,
    pub(super) pending: Commit,
    stage: SharedStage,
    topics: Topics,
    raw: RawCommit,
    committed_at: Instant,
    rejects_declared: bool,
}

impl Outbox {
    pub(super) fn new(ctx: &StageContext, name: &str, stage: &SharedStage, halt: &CancellationToken) -> Self {
        Self {
            halt: halt.clone(),
            pending: Commit::default(),
            stage: stage.clone(),
            topics: ctx.topics.clone(),
            raw: RawCommit::new(name),
            committed_at: Instant::now(),
            rejects_declared: false,
        }
    }

    pub fn send(&mut self, entry: &Entry) {
        self.raw.push(entry);
    }

    /// The layout goes first in every commit that has rejects, since a processor that lost its state has none.
    pub fn send_reject(&mut self, entry: Entry) {
        if !std::mem::replace(&mut self.rejects_declared, true) {
            self.send(&Entry::Layout(reject::layout()));
        }
        self.send(&entry);
    }

    pub fn put(&mut self, key: Vec<u8>, value: &impl Serialize) {
        self.pending.put(key, stored::to_bytes(value));
    }

    pub fn delete(&mut self, key: Vec<u8>) {
        self.pending.delete(key);
    }

    /// Reads see what is not yet committed.
    pub fn get<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        let value = self.with_stage(|stage| self.pending.get(stage, key))?;
        value.map(|bytes| stored::from_bytes(&bytes)).transpose()
    }

    /// Everything under a prefix, by the rest of its key.
    pub fn entries(&self, prefix: &[u8]) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        let mut entries = BTreeMap::new();
        self.scan(prefix, &prefix_end(prefix), |key, value| {
            entries.insert(key[prefix.len()..].to_vec(), value.to_vec());
            ControlFlow::Continue(())
        })?;
        Ok(entries)
    }

    pub fn delete_range(&mut self, from: &[u8], to: &[u8]) -> Result<()> {
        loop {
            let mut keys = Vec::new();
            self.scan(from, to, |key, _| {
                keys.push(key.to_vec());
                if keys.len() < COMMIT_KEYS { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })?;
            if keys.is_empty() {
                return Ok(());
            }
            keys.into_iter().for_each(|key| self.delete(key));
            self.commit_if_full()?;
        }
    }

    /// Call it wherever the entries and the state agree. It also fails once the job should end.
    pub fn commit_if_full(&mut self) -> Result<()> {
        let full = self.raw.bytes() >= COMMIT_BYTES || self.pending.state.len() >= COMMIT_KEYS;
        if full || self.committed_at.elapsed() >= COMMIT_AGE {
            self.commit()?;
            return self.go_on();
        }
        Ok(())
    }

    pub fn go_on(&self) -> Result<()> {
        if self.halt.is_cancelled() { Err(Error::transient("Spoke is stopping")) } else { Ok(()) }
    }

    pub fn commit(&mut self) -> Result<()> {
        let mut commit = std::mem::take(&mut self.pending);
        commit.send_raw(&self.topics, &mut self.raw);
        if !commit.is_empty() {
            let mut stage = self.stage.lock();
            crash_point("reader.before_periodic_commit");
            if let Err(error) = stage.as_mut().map_err(|error| error.clone())?.commit(commit) {
                *stage = Err(error.clone());
                self.halt.cancel();
                return Err(error);
            }
            crash_point("reader.after_periodic_commit");
        }
        (self.committed_at, self.rejects_declared) = (Instant::now(), false);
        Ok(())
    }

    fn scan(&self, from: &[u8], to: &[u8], mut visit: impl FnMut(&[u8], &[u8]) -> ControlFlow<()>) -> Result<()> {
        self.with_stage(|stage| self.pending.scan(stage, from, to, &mut |key, value| Ok(visit(key, value))))
    }

    fn with_stage<T>(&self, read: impl FnOnce(&dyn Stage) -> Result<T>) -> Result<T> {
        read(&**self.stage.lock().as_ref().map_err(Error::clone)?)
    }
}
