//! The traits that both logs implement. Every call blocks, so async code gives them a thread.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use spoke_proto::{Result, TopicSpec};

use crate::{Commit, Extent, Message, Partition, Positions, Record};

pub trait Log: Send + Sync {
    /// Creates the topics that are missing and checks the cleanup policy of the others.
    fn ensure_topics(&self, topics: &[TopicSpec]) -> Result<()>;

    /// Empty if the topic does not exist.
    fn extents(&self, topic: &str) -> Result<Vec<Extent>>;

    /// Differs once the topic has been deleted and created again, when its offsets mean something else. Whoever keeps
    /// positions outside the log keeps this beside them. `None` if the topic does not exist.
    fn topic_id(&self, topic: &str) -> Result<Option<String>>;

    /// Fences the stage's previous instance, then loads its state.
    fn open_stage(&self, stage: &str) -> Result<Box<dyn Stage>>;

    /// The stage's committed state, for a command that looks on. Fences nobody and creates nothing.
    /// It is a snapshot, and holds disk space until dropped.
    fn peek_state(&self, stage: &str) -> Result<Box<dyn State>>;

    /// Reads committed messages of exactly these partitions, from these positions.
    fn consume(&self, from: &Positions) -> Result<Box<dyn Consumer>>;

    /// Writes outside any stage, for commands and heartbeats. Durable on return.
    fn append(&self, records: &[Record]) -> Result<()>;

    /// Shares the topics' partitions with the group's other members, until dropped.
    fn join(&self, group: &str, topics: &[String]) -> Result<Box<dyn Membership>>;

    /// A temporary log with the same topics, offsets and state, removed when dropped. Nothing done to it shows here.
    fn scratch_copy(&self) -> Result<Arc<dyn Log>>;
}

/// Is shown keys and values in key order. It may read the state again.
pub type Visitor<'a> = dyn FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>> + 'a;

/// A stage's ordered keys and values. They live on disk, so they may be many.
pub trait State: Send {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// Visits the keys in `from..to`.
    fn scan(&self, from: &[u8], to: &[u8], visit: &mut Visitor) -> Result<()>;

    /// How far the stage has read its inputs.
    fn positions(&self) -> Positions;
}

pub trait Stage: State {
    /// Writes the records, state changes and positions together or not at all. Durable on return.
    ///
    /// It waits out a short outage itself. After a `Transient` error the outcome is unknown: drop the stage and all
    /// that was derived from it, and open it again. After `Fenced`, exit.
    fn commit(&mut self, commit: Commit) -> Result<()>;
}

pub trait Consumer: Send {
    /// The next messages, a few megabytes at most, in order within each partition. Empty if none came within `wait`.
    /// A position that the log no longer holds is an `OutOfRange` error, never a skip.
    fn poll(&mut self, wait: Duration) -> Result<Vec<Message>>;

    /// Past every message returned so far, and past the commit markers and aborted messages after them.
    fn positions(&self) -> Positions;
}

/// It stays alive by itself, however long the member takes over a batch.
pub trait Membership: Send {
    /// The partitions that are this member's now. `None` until the group has settled.
    fn assigned(&self) -> Option<BTreeSet<Partition>>;

    /// Tells lag tools how far the member is. The positions that count are kept with the data.
    fn report(&self, positions: &Positions);
}

/// Where consumers find Avro schemas: a registry, or a topic.
pub trait SchemaStore: Send + Sync {
    /// Publishes a topic's schema and returns the bytes that begin its messages. Harmless to repeat.
    fn register(&self, topic: &str, avro_schema: &str) -> Result<Vec<u8>>;
}
