//! Compaction and expiry, by Kafka's rules.
//!
//! Writes keep no index of keys. The cleaner follows behind them, over messages that are old enough to compact,
//! notes each key's latest in `cleaned`, and deletes the one that it replaces.

use rusqlite::{Connection, OptionalExtension, params};
use spoke_proto::Result;

use super::EmbeddedLog;
use super::topics::{self, StoredPartition};
use crate::Partition;
use crate::database::{OnDatabase, empty_write_ahead_log};

pub const TABLES: &str = "
    create table cleaned (
        part integer, key blob, message integer not null, expires_ms integer, primary key (part, key)) without rowid;
    create index cleaned_tombstones on cleaned (expires_ms) where expires_ms is not null;";

/// Messages in one transaction, so that stages are not kept waiting.
const STEP: usize = 5000;

struct Policy {
    partition: Partition,
    keep_ms: i64,
    tombstone_ms: Option<i64>,
}

struct Aged {
    id: i64,
    written_ms: i64,
    key: Vec<u8>,
    is_tombstone: bool,
}

pub fn run(log: &EmbeddedLog, now_ms: i64) -> Result<()> {
    for policy in log.transact(policies)? {
        while log.transact(|db| step(db, &policy, now_ms))? == STEP {}
    }
    log.transact(|db| {
        db.execute("delete from messages where id in (select message from cleaned where expires_ms <= ?)", [now_ms])
            .and_then(|_| db.execute("delete from cleaned where expires_ms <= ?", [now_ms]))
            .on(db)
    })?;
    empty_write_ahead_log(&log.0.writer.lock())
}

fn policies(db: &Connection) -> Result<Vec<Policy>> {
    let sql = "select topic, number, keep_ms, tombstone_ms from partitions join topics on name = topic
               where max(cleaned_to, first_offset) < next_offset";
    let mut select = db.prepare(sql).on(db)?;
    let rows = select.query_map([], |row| {
        let partition = Partition::new(row.get_ref(0)?.as_str()?, row.get(1)?);
        Ok(Policy { partition, keep_ms: row.get(2)?, tombstone_ms: row.get(3)? })
    });
    rows.and_then(Iterator::collect).on(db)
}

/// Returns how many messages it passed.
fn step(db: &Connection, policy: &Policy, now_ms: i64) -> Result<usize> {
    let Some(stored) = topics::partition(db, &policy.partition)? else { return Ok(0) };
    let aged = aged(db, &stored, now_ms - policy.keep_ms).on(db)?;
    let Some(last) = aged.last() else { return Ok(0) };
    let next = stored.offset(last.id) + 1;
    match policy.tombstone_ms {
        Some(tombstone_ms) => compact(db, stored.id, &aged, tombstone_ms).on(db)?,
        None => stored.trim(db, next)?,
    }
    db.execute("update partitions set cleaned_to = ? where id = ?", [next, stored.id]).on(db)?;
    Ok(aged.len())
}

/// The next messages not yet cleaned, up to the first that is too young.
fn aged(db: &Connection, stored: &StoredPartition, written_by_ms: i64) -> rusqlite::Result<Vec<Aged>> {
    let mut select = db.prepare_cached(
        "select id, written_ms, key, value is null from messages
         where id >= ? + (select cleaned_to from partitions where id = ?) and id < ? order by id",
    )?;
    let rows = select.query_map([stored.row_id(0), stored.id, stored.row_id(stored.extent.end)], |row| {
        Ok(Aged { id: row.get(0)?, written_ms: row.get(1)?, key: row.get(2)?, is_tombstone: row.get(3)? })
    })?;
    rows.take_while(|row| !row.as_ref().is_ok_and(|row| row.written_ms > written_by_ms)).take(STEP).collect()
}

fn compact(db: &Connection, part: i64, aged: &[Aged], tombstone_ms: i64) -> rusqlite::Result<()> {
    let mut previous = db.prepare_cached("select message from cleaned where part = ? and key = ?")?;
    let mut delete = db.prepare_cached("delete from messages where id = ?")?;
    let mut note = db.prepare_cached("replace into cleaned values (?, ?, ?, ?)")?;
    for message in aged {
        if let Some(replaced) = previous.query_row(params![part, message.key], |row| row.get::<_, i64>(0)).optional()? {
            delete.execute([replaced])?;
        }
        let expires_ms = message.is_tombstone.then(|| message.written_ms + tombstone_ms);
        note.execute(params![part, message.key, message.id, expires_ms])?;
    }
    Ok(())
}
