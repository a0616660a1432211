//! A state topic's contents in SQLite: always exactly the topic up to one offset, so any copy can be caught up.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use rusqlite::{Connection, params};
use spoke_proto::time::{DAY_MS, now_ms};
use spoke_proto::{Context, Result, stored};

use super::cluster::{Cluster, PATIENCE};
use super::consumer::KafkaConsumer;
use crate::database::{self, OnDatabase};
use crate::state::{self, SqliteState};
use crate::{Extent, Positions, State, private_dir, private_file, read};

/// Every commit ends with this key. Its value is the format of the log's own entries.
pub const MARK: &[u8] = b"\0format";
/// A position in a topic that has since been replaced. Reading from it is out of range.
const LOST: i64 = -1;

const FORMAT: u32 = 1;
const STAGE: i64 = 1;
/// Half the life of a tombstone. An older cache may have missed deletes that the topic no longer shows.
const FRESH_MS: i64 = 7 * DAY_MS;
const RESTORE_BYTES: usize = 4 << 20;

pub type Changes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// The topic that a cache must be a copy of.
pub struct Source {
    pub id: String,
    pub extent: Extent,
}

/// The stage's own file and its lock. While an earlier instance still holds that, a temporary file.
pub fn open(dir: &Path, source: &Source) -> Result<(Connection, Option<File>)> {
    private_dir(dir)?;
    let file = |suffix: &str| dir.join(format!("{}.{suffix}", source.extent.partition.topic));
    let lock = private_file(&file("lock"))?;
    if lock.try_lock().is_err() {
        return Ok((temporary(Some(source))?, None));
    }
    let connect = || {
        let db = database::open(&file("db"), 4096)?;
        // A power cut may take the last commits, but leaves the file whole.
        let pragmas = "pragma page_size = 16384; pragma locking_mode = exclusive; pragma journal_mode = wal;
                       pragma synchronous = normal";
        db.execute_batch(pragmas).on(&db).map(|()| db)
    };
    if let Some(db) = connect().ok().filter(|db| is_copy_of(db, source)) {
        return Ok((db, Some(lock)));
    }
    for path in [file("db-wal"), file("db")].into_iter().filter(|path| path.exists()) {
        std::fs::remove_file(path).or_failed("could not remove an outdated cache")?;
    }
    Ok((initialize(connect()?, Some(source))?, Some(lock)))
}

pub fn temporary(source: Option<&Source>) -> Result<Connection> {
    initialize(database::temporary()?, source)
}

fn initialize(db: Connection, source: Option<&Source>) -> Result<Connection> {
    let progress = "create table progress (format integer, topic_id text, next_offset integer, current_ms integer)";
    db.execute_batch(&format!("{} {progress}", state::TABLE)).on(&db)?;
    if let Some(Source { id, extent }) = source {
        db.execute("insert into progress values (?, ?, ?, ?)", params![FORMAT, id, extent.start, now_ms()]).on(&db)?;
    }
    Ok(db)
}

fn is_copy_of(db: &Connection, Source { id, extent }: &Source) -> bool {
    let sql = "select 1 from progress
               where format = ? and topic_id = ? and next_offset between ? and ? and abs(current_ms - ?) < ?";
    db.query_row(sql, params![FORMAT, id, extent.start, extent.end, now_ms(), FRESH_MS], |_| Ok(())).is_ok()
}

/// `current` says that the topic has nothing after these changes.
pub fn apply(db: &Connection, changes: &Changes, next_offset: i64, current: bool) -> Result<()> {
    let transaction = db.unchecked_transaction().on(db)?;
    state::apply(db, STAGE, changes)?;
    let progress = "update progress set next_offset = ?, current_ms = coalesce(?, current_ms)";
    db.execute(progress, params![next_offset, current.then(now_ms)]).on(db)?;
    transaction.commit().on(db)
}

/// Reads the rest of the topic into the cache.
pub fn catch_up(cluster: &Arc<Cluster>, db: &Connection, Source { extent, .. }: &Source) -> Result<()> {
    let mut next_offset = db.query_row("select next_offset from progress", [], |row| row.get(0)).on(db)?;
    let (mut changes, mut bytes) = (Changes::new(), 0);
    if next_offset < extent.end {
        let at = |offset| Positions::from([(extent.partition.clone(), offset)]);
        let mut consumer = KafkaConsumer::new(cluster, &at(next_offset))?;
        // A stage that is only being looked at goes on committing, and `end` may fall inside a commit. Each ends
        // with the mark, so read on to that and no further.
        let (mut end, mut inside_commit) = (extent.end, false);
        loop {
            read::until(&mut consumer, &at(end), |message| {
                if message.offset < extent.end || inside_commit {
                    inside_commit = message.key != MARK;
                    (next_offset, bytes) = (message.offset + 1, bytes + message.size());
                    changes.insert(message.key, message.value);
                }
                if bytes >= RESTORE_BYTES {
                    bytes = 0;
                    apply(db, &std::mem::take(&mut changes), next_offset, false)?;
                }
                Ok(())
            })?;
            if !inside_commit {
                break;
            }
            // Only after a foreign message is there no more to come.
            match cluster.extents(&extent.partition.topic)?.first() {
                Some(now) if now.end > end => end = now.end,
                _ => break,
            }
        }
    }
    apply(db, &changes, next_offset.max(extent.end), true)
}

/// The cache as a stage reads it.
pub fn into_state(cluster: &Cluster, db: Connection) -> Result<SqliteState> {
    let mut state = SqliteState::new(db, STAGE)?;
    state.get(MARK)?.map_or(Ok(()), |mark| stored::from_bytes::<()>(&mark))?;
    let positions = state.stored_positions()?;
    let topics = cluster.describe(positions.iter().map(|position| &*position.partition.topic), PATIENCE)?;
    for position in positions {
        if topics.get(&*position.partition.topic).map(|topic| &topic.id) != position.topic_id.as_ref() {
            state.positions.insert(position.partition, LOST);
        }
    }
    Ok(state)
}
