//! Stages of the embedded log. An epoch row does the fencing.

use rusqlite::{Connection, OptionalExtension};
use spoke_proto::Result;

use super::{EmbeddedLog, topics};
use crate::database::OnDatabase;
use crate::state::{self, Committer, OpenStage, SqliteState, StoredPosition};
use crate::{Commit, Positions, Stage, State, rules};

pub const TABLE: &str =
    "create table stages (id integer primary key, name text not null unique, epoch integer not null);";

/// No row has this id, so it reads as a stage with no state.
const NEVER_OPENED: i64 = 0;
const CACHE_KIB: u32 = 1024;

struct Epoch {
    log: EmbeddedLog,
    name: String,
    epoch: i64,
}

pub fn open(log: &EmbeddedLog, name: &str) -> Result<Box<dyn Stage>> {
    rules::check_name(name)?;
    // Fence first: state read before that could still be changed by the previous instance.
    let (id, epoch) = log.transact(|db| next_epoch(db, name))?;
    let state = SqliteState::new(log.connect(CACHE_KIB)?, id)?;
    Ok(Box::new(OpenStage { state, committer: Epoch { log: log.clone(), name: name.to_owned(), epoch } }))
}

/// Returns the stage's id and its new epoch.
pub fn next_epoch(db: &Connection, name: &str) -> Result<(i64, i64)> {
    let sql = "insert into stages values (null, ?, 1) on conflict do update set epoch = epoch + 1 returning id, epoch";
    db.query_row(sql, [name], |row| Ok((row.get(0)?, row.get(1)?))).on(db)
}

pub fn peek(log: &EmbeddedLog, name: &str) -> Result<Box<dyn State>> {
    let db = log.connect(CACHE_KIB)?;
    db.execute_batch("begin").on(&db)?;
    let id = db.query_row("select id from stages where name = ?", [name], |row| row.get(0)).optional().on(&db)?;
    Ok(Box::new(SqliteState::new(db, id.unwrap_or(NEVER_OPENED))?))
}

impl Committer for Epoch {
    fn commit(&mut self, state: &SqliteState, mut commit: Commit) -> Result<()> {
        for (partition, &offset) in &commit.positions {
            commit.state.extend([StoredPosition { partition: partition.clone(), offset, topic_id: None }.entry()]);
        }
        self.log.publish(|db, now_ms| {
            let mut epoch = db.prepare_cached("select epoch from stages where id = ?").on(db)?;
            if epoch.query_row([state.stage], |row| row.get::<_, i64>(0)).on(db)? != self.epoch {
                return Err(rules::fenced(&self.name));
            }
            // Trim first, so that this commit's messages reuse the pages.
            trim_raw(db, &commit.positions)?;
            topics::append(db, &commit.records, now_ms)?;
            state::apply(db, state.stage, &commit.state)
        })
    }
}

/// Only the processor reads the raw topic, so what it has passed is of no more use.
fn trim_raw(db: &Connection, positions: &Positions) -> Result<()> {
    for (partition, &offset) in positions.iter().filter(|(partition, _)| partition.topic.ends_with(".raw")) {
        if let Some(stored) = topics::partition(db, partition)? {
            stored.trim(db, offset)?;
        }
    }
    Ok(())
}
