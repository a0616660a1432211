//! What a stage commits atomically.

use std::collections::BTreeMap;
use std::ops::{Bound, ControlFlow};
use std::sync::Arc;

use spoke_proto::raw::RawCommit;
use spoke_proto::{Result, Topics};

use crate::{Headers, Positions, Record, State, Visitor, trace};

#[derive(Clone, Debug, Default)]
pub struct Commit {
    pub records: Vec<Record>,
    /// `None` deletes the key. Keys are never empty, and those that begin with a zero byte are the log's own.
    pub state: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    /// Partitions that are not named keep their position.
    pub positions: Positions,
}

impl Commit {
    pub fn put(&mut self, key: impl Into<Vec<u8>>, value: Vec<u8>) {
        self.state.insert(key.into(), Some(value));
    }

    pub fn delete(&mut self, key: impl Into<Vec<u8>>) {
        self.state.insert(key.into(), None);
    }

    /// Moves a producer's entries into this commit, under the current span's trace.
    pub fn send_raw(&mut self, topics: &Topics, raw: &mut RawCommit) {
        let topic: Arc<str> = topics.raw().name.into();
        let headers = Headers { trace: trace::current(), ..Headers::default() };
        let record = |value| Record { headers: headers.clone(), ..Record::new(topic.clone(), [], Some(value)) };
        self.records.extend(raw.take_messages().into_iter().map(record));
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.state.is_empty() && self.positions.is_empty()
    }

    /// A key's value as it will be after this commit.
    pub fn get(&self, committed: &dyn State, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.state.get(key).map_or_else(|| committed.get(key), |pending| Ok(pending.clone()))
    }

    /// Visits `from..to` as it will be after this commit.
    pub fn scan(&self, committed: &dyn State, from: &[u8], to: &[u8], visit: &mut Visitor) -> Result<()> {
        if from >= to {
            return Ok(());
        }
        let changes = self.state.range::<[u8], _>((Bound::Included(from), Bound::Excluded(to)));
        let mut puts = changes.filter_map(|(key, value)| Some((key.as_slice(), value.as_deref()?))).peekable();
        let mut flow = ControlFlow::Continue(());
        committed.scan(from, to, &mut |key, value| {
            while let Some((key, value)) = puts.next_if(|(put, _)| flow.is_continue() && *put < key) {
                flow = visit(key, value)?;
            }
            if flow.is_continue() && !self.state.contains_key(key) {
                flow = visit(key, value)?;
            }
            Ok(flow)
        })?;
        while let Some((key, value)) = puts.next_if(|_| flow.is_continue()) {
            flow = visit(key, value)?;
        }
        Ok(())
    }
}

/// The first key after all that begin with `prefix`, to end a scan. The prefix must have a byte below 0xFF.
pub fn prefix_end(prefix: &[u8]) -> Vec<u8> {
    let mut end = prefix.to_vec();
    while end.pop_if(|byte| *byte == 0xFF).is_some() {}
    *end.last_mut().expect("a prefix begins with a tag") += 1;
    end
}
