//! Filling a temporary embedded log from another log, at the same offsets.

use std::sync::Arc;

use rusqlite::params;
use spoke_proto::{Result, time};

use super::{EmbeddedLog, scratch_dir, stage, topics};
use crate::database::OnDatabase;
use crate::{Log, Positions, read};

/// A copy is short-lived, so nothing in it needs cleaning.
const KEEP_MS: i64 = i64::MAX / 2;

pub struct Import(EmbeddedLog);

impl Import {
    pub fn new() -> Result<Self> {
        let dir = scratch_dir()?;
        Ok(Self(EmbeddedLog::start(dir.path().to_owned(), Arc::new(time::now_ms), Some(dir))?))
    }

    pub fn topic(&self, source: &dyn Log, topic: &str, compacted: bool) -> Result<()> {
        let (Some(id), extents) = (source.topic_id(topic)?, source.extents(topic)?) else { return Ok(()) };
        let starts = Positions::from_iter(extents.iter().map(|extent| (extent.partition.clone(), extent.start)));
        let ends = Positions::from_iter(extents.iter().map(|extent| (extent.partition.clone(), extent.end)));
        let mut consumer = source.consume(&starts)?;
        self.0.transact(|db| {
            let row = params![topic, id, KEEP_MS, compacted.then_some(KEEP_MS)];
            db.execute("insert into topics values (?, ?, ?, ?)", row).on(db)?;
            let partitions =
                extents.iter().map(|extent| topics::add_partition(db, extent)).collect::<Result<Vec<_>>>()?;
            read::until(&mut *consumer, &ends, |message| {
                let body = (&*message.key, message.value.as_deref(), &message.headers);
                partitions[message.partition.index as usize].insert(db, message.offset, message.timestamp_ms, body)
            })?;
            for (stored, end) in partitions.iter().zip(consumer.positions().into_values()) {
                db.execute("update partitions set next_offset = ? where id = ?", [end, stored.id]).on(db)?;
            }
            Ok(())
        })
    }

    /// If the copied topic holds the key `mark`, makes each key's latest value the state of a stage.
    pub fn state(&self, topic: &str, mark: &[u8], name: &str) -> Result<()> {
        self.0.transact(|db| {
            for stored in topics::partitions(db, topic)? {
                let (from, to) = (stored.row_id(0), stored.row_id(stored.extent.end));
                let marked = "select exists (select 1 from messages where id >= ? and id < ? and key = ?)";
                if db.query_row(marked, params![from, to, mark], |row| row.get(0)).on(db)? {
                    let latest = "insert into state select ?, key, value from messages where value is not null
                                  and id in (select max(id) from messages where id >= ? and id < ? group by key)";
                    db.execute(latest, [stage::next_epoch(db, name)?.0, from, to]).on(db)?;
                    stored.trim(db, stored.extent.end)?;
                }
            }
            Ok(())
        })
    }

    pub fn finish(self) -> EmbeddedLog {
        self.0
    }
}
