//! The stage's state as it will be after the commit in hand.

use std::ops::ControlFlow;

use serde::Serialize;
use serde::de::DeserializeOwned;
use spoke_log::{Commit, Positions, Record, Stage, State, Visitor, crash_point, prefix_end};
use spoke_proto::Result;
use spoke_proto::stored::{from_bytes, to_bytes};

/// A batch ends at the first chance after this many bytes.
const BATCH_BYTES: usize = 3 << 20;
/// What a record or a state change takes in memory beside its value.
const ENTRY_BYTES: usize = 128;

pub struct Pending {
    stage: Box<dyn Stage>,
    commit: Commit,
    bytes: usize,
}

impl Pending {
    pub fn new(stage: Box<dyn Stage>) -> Self {
        Self { stage, commit: Commit::default(), bytes: 0 }
    }

    pub fn read<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        self.get(key)?.map(|bytes| from_bytes(&bytes)).transpose()
    }

    /// The first `limit` keys that begin with `prefix`, with their values.
    pub fn read_under<T: DeserializeOwned>(&self, prefix: &[u8], limit: usize) -> Result<Vec<(Vec<u8>, T)>> {
        let (mut found, mut bytes) = (Vec::new(), 0);
        self.scan(prefix, &prefix_end(prefix), &mut |key, value| {
            found.push((key.to_vec(), from_bytes(value)?));
            bytes += value.len();
            let enough = found.len() >= limit || (limit < usize::MAX && bytes >= BATCH_BYTES);
            Ok(if enough { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        Ok(found)
    }

    pub fn write<T: Serialize + ?Sized>(&mut self, key: impl Into<Vec<u8>>, value: &T) {
        let value = to_bytes(value);
        self.bytes += value.capacity() + ENTRY_BYTES;
        self.commit.put(key, value);
    }

    pub fn delete(&mut self, key: Vec<u8>) {
        self.bytes += ENTRY_BYTES;
        self.commit.delete(key);
    }

    pub fn send(&mut self, record: Record) {
        self.bytes += record.value.as_ref().map_or(0, Vec::capacity) + ENTRY_BYTES;
        self.commit.records.push(record);
    }

    pub fn advance(&mut self, positions: Positions) {
        self.commit.positions = positions;
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= BATCH_BYTES
    }

    /// Full several times over, for work that is better done in the commit that caused it.
    pub fn is_overfull(&self) -> bool {
        self.bytes >= 4 * BATCH_BYTES
    }

    pub(super) fn is_empty(&self) -> bool {
        self.commit.is_empty()
    }

    pub(super) fn commit(&mut self) -> Result<()> {
        self.bytes = 0;
        crash_point("processor.before_commit");
        self.stage.commit(std::mem::take(&mut self.commit))?;
        crash_point("processor.after_commit");
        Ok(())
    }
}

impl State for Pending {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.commit.get(&*self.stage, key)
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: &mut Visitor) -> Result<()> {
        self.commit.scan(&*self.stage, from, to, visit)
    }

    fn positions(&self) -> Positions {
        let mut positions = self.stage.positions();
        positions.extend(self.commit.positions.clone());
        positions
    }
}
