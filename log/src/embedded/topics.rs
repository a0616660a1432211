//! Topics, their partitions and their messages as tables.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, params};
use spoke_proto::{Cleanup, Error, Result, TopicSpec};

use crate::database::OnDatabase;
use crate::{Extent, Headers, Partition, Record, rules};

/// A compacted topic has `tombstone_ms`, and `keep_ms` is then how long it keeps every message.
pub const TABLES: &str = "
    create table topics (name text primary key, id text not null, keep_ms integer not null, tombstone_ms integer);
    create table partitions (
        id integer primary key, topic text not null, number integer not null,
        first_offset integer not null, next_offset integer not null, cleaned_to integer not null,
        unique (topic, number));
    create table messages (
        id integer primary key, written_ms integer not null, key blob not null, trace text, version integer,
        erased integer not null, value blob);";

/// A message's row id is its partition's id and then its offset, so the table needs no index.
const OFFSET_BITS: u32 = 44;

pub struct StoredPartition {
    pub id: i64,
    pub extent: Extent,
}

impl StoredPartition {
    pub fn row_id(&self, offset: i64) -> i64 {
        (self.id << OFFSET_BITS) + offset
    }

    pub fn offset(&self, row_id: i64) -> i64 {
        row_id - self.row_id(0)
    }

    pub fn insert(&self, db: &Connection, offset: i64, written_ms: i64, body: Body) -> Result<()> {
        let (key, value, Headers { trace, version, erased }) = body;
        let mut insert = db.prepare_cached("insert into messages values (?, ?, ?, ?, ?, ?, ?)").on(db)?;
        insert
            .execute(params![self.row_id(offset), written_ms, key, trace.as_deref(), version, erased, value])
            .on(db)?;
        Ok(())
    }

    /// Removes the messages before an offset.
    pub fn trim(&self, db: &Connection, offset: i64) -> Result<()> {
        let offset = offset.clamp(self.extent.start, self.extent.end);
        db.execute("delete from messages where id >= ? and id < ?", [self.row_id(0), self.row_id(offset)]).on(db)?;
        db.execute("update partitions set first_offset = ? where id = ?", [offset, self.id]).on(db)?;
        Ok(())
    }
}

/// A message's key, value and headers.
pub type Body<'a> = (&'a [u8], Option<&'a [u8]>, &'a Headers);

pub fn ensure(db: &Connection, spec: &TopicSpec) -> Result<()> {
    rules::check_name(&spec.name)?;
    let ms = |duration: Duration| duration.as_millis() as i64;
    let (keep_ms, tombstone_ms) = match spec.cleanup {
        Cleanup::Compact { min_lag, tombstones, .. } => (ms(min_lag), Some(ms(tombstones))),
        Cleanup::Expire(after) => (ms(after), None),
    };
    let policy = "select tombstone_ms is not null from topics where name = ?";
    match db.query_row(policy, [&spec.name], |row| row.get::<_, bool>(0)).optional().on(db)? {
        Some(compacted) if compacted == tombstone_ms.is_some() => Ok(()),
        Some(_) => Err(Error::settings(format!("the topic {} exists with another cleanup policy", spec.name))
            .detail("a stream cannot change between keyed rows and appended events")
            .hint("Give the stream a new name.")),
        None => {
            let id = uuid::Uuid::new_v4().to_string();
            db.execute("insert into topics values (?, ?, ?, ?)", params![spec.name, id, keep_ms, tombstone_ms])
                .on(db)?;
            add_partition(db, &Extent { partition: Partition::new(&spec.name, 0), start: 0, end: 0 }).map(drop)
        }
    }
}

pub fn add_partition(db: &Connection, extent: &Extent) -> Result<StoredPartition> {
    let Extent { partition, start, end } = extent;
    let insert = "insert into partitions values (null, ?1, ?2, ?3, ?4, ?3)";
    db.execute(insert, params![&*partition.topic, partition.index, start, end]).on(db)?;
    Ok(StoredPartition { id: db.last_insert_rowid(), extent: extent.clone() })
}

pub fn id(db: &Connection, topic: &str) -> Result<Option<String>> {
    db.query_row("select id from topics where name = ?", [topic], |row| row.get(0)).optional().on(db)
}

pub fn partitions(db: &Connection, topic: &str) -> Result<Vec<StoredPartition>> {
    let sql = "select id, number, first_offset, next_offset from partitions where topic = ? order by number";
    let mut select = db.prepare_cached(sql).on(db)?;
    let rows = select.query_map([topic], |row| {
        let extent = Extent { partition: Partition::new(topic, row.get(1)?), start: row.get(2)?, end: row.get(3)? };
        Ok(StoredPartition { id: row.get(0)?, extent })
    });
    rows.and_then(Iterator::collect).on(db)
}

pub fn partition(db: &Connection, partition: &Partition) -> Result<Option<StoredPartition>> {
    Ok(partitions(db, &partition.topic)?.into_iter().find(|stored| stored.extent.partition.index == partition.index))
}

pub fn append(db: &Connection, records: &[Record], now_ms: i64) -> Result<()> {
    let mut touched: HashMap<&str, Vec<StoredPartition>> = HashMap::new();
    for record in records {
        let partitions = match touched.entry(&record.topic) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(partitions(db, &record.topic)?),
        };
        // Only a scratch copy of Kafka has several, and there a key must stay in the partition that holds its past.
        let at = match partitions.len() {
            0 => return Err(Error::failed(format!("the topic {} does not exist", record.topic))),
            1 => 0,
            count => (murmur2(&record.key) & 0x7fff_ffff) as usize % count,
        };
        let stored = &mut partitions[at];
        stored.insert(db, stored.extent.end, now_ms, (&record.key, record.value.as_deref(), &record.headers))?;
        stored.extent.end += 1;
    }
    let mut advance = db.prepare_cached("update partitions set next_offset = ? where id = ?").on(db)?;
    touched.values().flatten().try_for_each(|stored| advance.execute([stored.extent.end, stored.id]).map(drop)).on(db)
}

/// The hash by which Kafka's clients choose a key's partition.
fn murmur2(key: &[u8]) -> u32 {
    const M: u32 = 0x5bd1_e995;
    let (words, tail) = key.as_chunks::<4>();
    let mut hash = 0x9747_b28c ^ key.len() as u32;
    for word in words {
        let mixed = u32::from_le_bytes(*word).wrapping_mul(M);
        hash = hash.wrapping_mul(M) ^ (mixed ^ (mixed >> 24)).wrapping_mul(M);
    }
    if !tail.is_empty() {
        hash = (hash ^ tail.iter().rev().fold(0, |word, byte| word << 8 | u32::from(*byte))).wrapping_mul(M);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(M);
    hash ^ (hash >> 15)
}
