//! Stages' keys and values in SQLite: the state itself in the embedded log, and its cache on Kafka.

use std::ops::ControlFlow;

use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};
use spoke_proto::{Result, stored};

use crate::database::OnDatabase;
use crate::{Commit, Partition, Positions, Stage, State, Visitor, rules};

/// Values stay out of the index: keys arrive in no order, and this way only small cells are shuffled.
pub const TABLE: &str = "
    create table state (stage integer not null, key blob not null, value blob not null);
    create unique index state_key on state (stage, key);";

const POSITION_TAG: [u8; 2] = [0, b'p'];
const AFTER_POSITIONS: [u8; 2] = [0, b'p' + 1];
const FIRST_USER_KEY: &[u8] = &[1];

/// An input position, kept among the stage's keys so that it commits with them.
#[derive(Debug, Serialize, Deserialize)]
pub struct StoredPosition {
    pub partition: Partition,
    pub offset: i64,
    /// Only Kafka's topics can be replaced while the state stays.
    pub topic_id: Option<String>,
}

impl StoredPosition {
    pub fn entry(&self) -> (Vec<u8>, Option<Vec<u8>>) {
        let key = [&POSITION_TAG, self.partition.topic.as_bytes(), &[0], &self.partition.index.to_be_bytes()].concat();
        (key, Some(stored::to_bytes(self)))
    }
}

/// Puts and deletes, within the caller's transaction.
pub fn apply<'a>(
    db: &Connection,
    stage: i64,
    changes: impl IntoIterator<Item = (&'a Vec<u8>, &'a Option<Vec<u8>>)>,
) -> Result<()> {
    let upsert = "insert into state values (?1, ?2, ?3) on conflict do update set value = ?3";
    let mut put = db.prepare_cached(upsert).on(db)?;
    let mut delete = db.prepare_cached("delete from state where stage = ? and key = ?").on(db)?;
    for (key, value) in changes {
        match value {
            Some(value) => put.execute(params![stage, key, value]).on(db)?,
            None => delete.execute(params![stage, key]).on(db)?,
        };
    }
    Ok(())
}

pub struct SqliteState {
    pub db: Connection,
    pub stage: i64,
    pub positions: Positions,
}

impl SqliteState {
    pub fn new(db: Connection, stage: i64) -> Result<Self> {
        let mut state = Self { db, stage, positions: Positions::new() };
        state.positions = state.stored_positions()?.into_iter().map(|at| (at.partition, at.offset)).collect();
        Ok(state)
    }

    pub fn stored_positions(&self) -> Result<Vec<StoredPosition>> {
        let mut positions = Vec::new();
        self.scan_all(&POSITION_TAG, &AFTER_POSITIONS, &mut |_, value| {
            positions.push(stored::from_bytes(value)?);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(positions)
    }

    /// Also shows the keys that are the log's own.
    pub fn scan_all(&self, from: &[u8], to: &[u8], visit: &mut Visitor) -> Result<()> {
        let db = &self.db;
        let range = "select key, value from state where stage = ? and key >= ? and key < ? order by key";
        let mut select = db.prepare_cached(range).on(db)?;
        let mut rows = select.query(params![self.stage, from, to]).on(db)?;
        while let Some(row) = rows.next().on(db)? {
            let blob = |at| row.get_ref(at).and_then(|cell| Ok(cell.as_blob()?)).on(db);
            if visit(blob(0)?, blob(1)?)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

impl State for SqliteState {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let db = &self.db;
        let mut select = db.prepare_cached("select value from state where stage = ? and key = ?").on(db)?;
        select.query_row(params![self.stage, key], |row| row.get(0)).optional().on(db)
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: &mut Visitor) -> Result<()> {
        self.scan_all(from.max(FIRST_USER_KEY), to, visit)
    }

    fn positions(&self) -> Positions {
        self.positions.clone()
    }
}

/// How a log makes a stage's commit durable and applies it to the state that the stage reads.
pub trait Committer: Send {
    fn commit(&mut self, state: &SqliteState, commit: Commit) -> Result<()>;
}

/// A stage on either log.
pub struct OpenStage<C> {
    pub state: SqliteState,
    pub committer: C,
}

impl<C: Committer> State for OpenStage<C> {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.state.get(key)
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: &mut Visitor) -> Result<()> {
        self.state.scan(from, to, visit)
    }

    fn positions(&self) -> Positions {
        self.state.positions()
    }
}

impl<C: Committer> Stage for OpenStage<C> {
    fn commit(&mut self, commit: Commit) -> Result<()> {
        rules::check_commit(&commit)?;
        let positions = commit.positions.clone();
        self.committer.commit(&self.state, commit)?;
        self.state.positions.extend(positions);
        Ok(())
    }
}
