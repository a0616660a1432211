//! What goes into the log and comes out of it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Partition {
    pub topic: Arc<str>,
    pub index: i32,
}

impl Partition {
    pub fn new(topic: &str, index: i32) -> Self {
        Self { topic: topic.into(), index }
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} partition {}", self.topic, self.index)
    }
}

/// For each partition, the next offset to read.
pub type Positions = BTreeMap<Partition, i64>;

/// The offsets that a partition holds now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    pub partition: Partition,
    pub start: i64,
    /// One past the last offset, counting transactions that are still open. Commit markers take offsets, so compare
    /// it with [`Consumer::positions`](crate::Consumer::positions), never with a message's offset.
    pub end: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Headers {
    /// W3C `traceparent`.
    pub trace: Option<Arc<str>>,
    /// On a tombstone, the version of its delete, which compaction may have removed.
    pub version: Option<i64>,
    /// On a tombstone with no delete before it: the row had left already, and now its past must go too.
    pub erased: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub topic: Arc<str>,
    pub key: Vec<u8>,
    /// `None` is a tombstone.
    pub value: Option<Vec<u8>>,
    pub headers: Headers,
}

impl Record {
    pub fn new(topic: impl Into<Arc<str>>, key: impl Into<Vec<u8>>, value: Option<Vec<u8>>) -> Self {
        Self { topic: topic.into(), key: key.into(), value, headers: Headers::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub partition: Partition,
    pub offset: i64,
    /// When it was written.
    pub timestamp_ms: i64,
    pub key: Vec<u8>,
    pub value: Option<Vec<u8>>,
    pub headers: Headers,
}

impl Message {
    /// Roughly what it takes in memory, for bounding batches.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.key.len() + self.value.as_ref().map_or(0, Vec::len)
    }

    /// Where it is, for an error.
    pub fn place(&self) -> String {
        format!("{} offset {}", self.partition, self.offset)
    }
}
