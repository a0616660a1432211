//! Reading the embedded log.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rusqlite::Connection;
use spoke_proto::Result;

use super::EmbeddedLog;
use super::topics::{self, StoredPartition};
use crate::database::OnDatabase;
use crate::rules::out_of_range;
use crate::{Consumer, Headers, Message, Positions};

/// Writes of this process wake a consumer at once. It looks for those of other processes this often.
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// Another poll costs next to nothing here, and every stage holds one in the same process.
const POLL_BYTES: usize = 512 << 10;

pub struct EmbeddedConsumer {
    log: EmbeddedLog,
    db: Connection,
    positions: Positions,
    /// SQLite's `data_version` when nothing was left to read.
    idle_at: Option<i64>,
    /// Which partition goes first, so that a long backlog in one does not hold up the others.
    turn: usize,
}

impl EmbeddedConsumer {
    pub fn new(log: &EmbeddedLog, from: &Positions) -> Result<Self> {
        Ok(Self { log: log.clone(), db: log.connect(128)?, positions: from.clone(), idle_at: None, turn: 0 })
    }

    fn fetch(&mut self) -> Result<Vec<Message>> {
        let db = &self.db;
        let version = db.prepare_cached("pragma data_version").on(db)?.query_row([], |row| row.get(0)).on(db)?;
        if self.idle_at == Some(version) {
            return Ok(Vec::new());
        }
        let _snapshot = db.unchecked_transaction().on(db)?;
        let mut positions = Vec::from_iter(self.positions.clone());
        let first = self.turn % positions.len().max(1);
        positions.rotate_left(first);
        let mut batch = Batch::default();
        for (partition, offset) in &mut positions {
            match topics::partition(db, partition)? {
                Some(stored) if (stored.extent.start..=stored.extent.end).contains(offset) => {
                    *offset = batch.fill(db, &stored, *offset)?;
                }
                None if *offset == 0 => {}
                _ => return Err(out_of_range(partition, *offset)),
            }
        }
        self.turn += 1;
        self.positions = positions.into_iter().collect();
        self.idle_at = (batch.bytes < POLL_BYTES).then_some(version);
        Ok(batch.messages)
    }
}

#[derive(Default)]
struct Batch {
    messages: Vec<Message>,
    bytes: usize,
}

impl Batch {
    /// Takes messages while there is room, and returns the next offset to read.
    fn fill(&mut self, db: &Connection, stored: &StoredPartition, from: i64) -> Result<i64> {
        if from == stored.extent.end || self.bytes >= POLL_BYTES {
            return Ok(from);
        }
        let sql = "select id, written_ms, key, value, trace, version, erased from messages where id >= ? and id < ? order by id";
        let mut select = db.prepare_cached(sql).on(db)?;
        let rows = select.query_map([stored.row_id(from), stored.row_id(stored.extent.end)], |row| {
            Ok(Message {
                partition: stored.extent.partition.clone(),
                offset: stored.offset(row.get(0)?),
                timestamp_ms: row.get(1)?,
                key: row.get(2)?,
                value: row.get(3)?,
                headers: Headers {
                    trace: row.get_ref(4)?.as_str_or_null()?.map(Arc::from),
                    version: row.get(5)?,
                    erased: row.get(6)?,
                },
            })
        });
        for message in rows.on(db)? {
            let message = message.on(db)?;
            let next = message.offset + 1;
            self.bytes += message.size();
            self.messages.push(message);
            if self.bytes >= POLL_BYTES {
                return Ok(next);
            }
        }
        Ok(stored.extent.end)
    }
}

impl Consumer for EmbeddedConsumer {
    fn poll(&mut self, wait: Duration) -> Result<Vec<Message>> {
        let began = Instant::now();
        loop {
            let writes = self.log.writes();
            let messages = self.fetch()?;
            let left = wait.saturating_sub(began.elapsed());
            if !messages.is_empty() || left.is_zero() {
                return Ok(messages);
            }
            self.log.wait_for_write(writes, left.min(LOOK_EVERY));
        }
    }

    fn positions(&self) -> Positions {
        self.positions.clone()
    }
}
