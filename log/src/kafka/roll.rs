//! Making Kafka compact a quiet topic.
//!
//! Kafka never cleans a partition's open segment, and closes it only when something more is written. An erased record
//! would therefore stay in a topic that nothing else changes. So a stage notes the topics that it has sent tombstones
//! to, and once per segment's age writes to each of their partitions in a transaction that it aborts.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use spoke_proto::{Result, stored};

use crate::state::SqliteState;
use crate::{Commit, prefix_end};

/// The key of the aborted tombstones.
pub const KEY: &[u8] = b"spoke.roll";
const TAG: &[u8] = b"\0roll";

/// When each topic was last written to for this purpose, kept in the stage's state.
pub struct Rolls {
    last_ms: BTreeMap<String, i64>,
    every_ms: u64,
}

impl Rolls {
    pub fn load(state: &SqliteState, segment_ms: u64) -> Result<Self> {
        let mut last_ms = BTreeMap::new();
        state.scan_all(TAG, &prefix_end(TAG), &mut |key, value| {
            last_ms.insert(String::from_utf8_lossy(&key[TAG.len()..]).into_owned(), stored::from_bytes(value)?);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(Self { last_ms, every_ms: segment_ms + segment_ms / 20 })
    }

    pub fn due(&self, now_ms: i64) -> Vec<String> {
        let due = self.last_ms.iter().filter(|(_, last_ms)| now_ms.abs_diff(**last_ms) >= self.every_ms);
        due.map(|(topic, _)| topic.clone()).collect()
    }

    /// Adds to the commit that these topics were rolled, and which others now have tombstones.
    pub fn note(&mut self, mut topics: Vec<String>, commit: &mut Commit, now_ms: i64) {
        let tombstones = commit.records.iter().filter(|record| record.value.is_none());
        topics.extend(
            tombstones.filter(|record| !self.last_ms.contains_key(&*record.topic)).map(|r| r.topic.to_string()),
        );
        for topic in topics {
            commit.put([TAG, topic.as_bytes()].concat(), stored::to_bytes(&now_ms));
            self.last_ms.insert(topic, now_ms);
        }
    }
}
