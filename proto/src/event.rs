//! A change to one row of a public stream, in Debezium's envelope.

use crate::{Row, Schema};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Op {
    /// Read by a load.
    Read,
    Create,
    Update,
    Delete,
}

impl Op {
    pub const ALL: [Self; 4] = [Self::Read, Self::Create, Self::Update, Self::Delete];

    pub fn code(self) -> &'static str {
        match self {
            Self::Read => "r",
            Self::Create => "c",
            Self::Update => "u",
            Self::Delete => "d",
        }
    }

    pub fn from_code(code: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|op| op.code() == code)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    Archived,
    Restored,
    Merged,
    Erased,
    Recalculated,
    Backfilled,
}

impl Reason {
    pub const ALL: [Self; 6] =
        [Self::Archived, Self::Restored, Self::Merged, Self::Erased, Self::Recalculated, Self::Backfilled];

    pub fn name(self) -> &'static str {
        match self {
            Self::Archived => "archived",
            Self::Restored => "restored",
            Self::Merged => "merged",
            Self::Erased => "erased",
            Self::Recalculated => "recalculated",
            Self::Backfilled => "backfilled",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|reason| reason.name() == name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub op: Op,
    pub before: Option<Row>,
    pub after: Option<Row>,
    /// For an update, the positions of the columns that differ. On the wire they are names.
    pub changed: Vec<usize>,
    pub reason: Option<Reason>,
    /// The `_version` of `after`. A delete has one too, above that of `before`. On the wire, `source.row_version`.
    pub version: i64,
    /// When the change happened at its source, as far as that is known. On the wire, `source.ts_ms`.
    pub source_ms: i64,
    /// When the processor made the event.
    pub ts_ms: i64,
}

impl Event {
    /// What the erasure of a row that had already left stands for. The topic has only a tombstone.
    pub fn erasure(schema: &Schema, key: &str, version: i64, ts_ms: i64) -> Self {
        let (before, reason) = (Some(schema.key_row(key).unwrap_or_default()), Some(Reason::Erased));
        Self { op: Op::Delete, before, after: None, changed: Vec::new(), reason, version, source_ms: ts_ms, ts_ms }
    }

    /// Whether the event tells of the past, not of something that just happened.
    pub fn is_history(&self) -> bool {
        self.op == Op::Read || self.reason == Some(Reason::Backfilled)
    }
}
