//! The rows being compared, in a temporary file, so that memory does not grow with the account.

use rusqlite::{Connection, OptionalExtension, params};
use spoke_proto::{Context, Result, Row, stored};

use super::judge::Evidence;

const FAILED: &str = "could not use a temporary file; set TMPDIR to a folder with room";

/// A key that one target holds differently.
pub struct Suspect {
    pub target: String,
    pub key: String,
    pub evidence: Evidence,
}

/// `rows` is the stream in hand. `suspects` outlives it, for a second look.
pub struct Sheet(Connection);

fn bytes(row: Option<&Row>) -> Option<Vec<u8>> {
    row.map(stored::to_bytes)
}

fn row(bytes: Option<Vec<u8>>) -> Result<Option<Row>> {
    bytes.as_deref().map(stored::from_bytes).transpose()
}

impl Sheet {
    pub fn new() -> Result<Self> {
        // SQLite makes the file private and unlinks it at once.
        let db = Connection::open("").or_failed(FAILED)?;
        db.execute_batch(
            "pragma page_size = 16384; pragma journal_mode = off;
             create table rows (key text primary key, truth blob, logged blob);
             create table seen (key text primary key) without rowid;
             create table suspects (stream, key, target, truth, logged, held, primary key (stream, key, target));
             create table unsettled (stream, key, primary key (stream, key)) without rowid;
             begin",
        )
        .or_failed(FAILED)?;
        Ok(Self(db))
    }

    fn execute(&self, sql: &str, values: impl rusqlite::Params) -> Result<usize> {
        self.0.prepare_cached(sql).and_then(|mut statement| statement.execute(values)).or_failed(FAILED)
    }

    pub fn begin_stream(&self) -> Result<()> {
        self.execute("delete from rows", []).map(drop)
    }

    pub fn put_truth(&self, key: &str, row: &Row) -> Result<()> {
        self.execute("replace into rows (key, truth) values (?, ?)", params![key, bytes(Some(row))]).map(drop)
    }

    pub fn put_logged(&self, key: &str, row: &Row) -> Result<()> {
        let sql = "insert into rows (key, logged) values (?1, ?2) on conflict do update set logged = ?2";
        self.execute(sql, params![key, bytes(Some(row))]).map(drop)
    }

    /// Notes that the target in hand has this key. `None` if it had it before.
    pub fn meet(&self, key: &str, held: Row) -> Result<Option<Evidence>> {
        if self.execute("insert or ignore into seen values (?)", [key])? == 0 {
            return Ok(None);
        }
        let mut select = self.0.prepare_cached("select truth, logged from rows where key = ?").or_failed(FAILED)?;
        let found = select.query_row([key], |found| Ok((found.get(0)?, found.get(1)?))).optional().or_failed(FAILED)?;
        let (truth, logged) = found.unwrap_or_default();
        Ok(Some(Evidence { truth: row(truth)?, logged: row(logged)?, held: Some(held) }))
    }

    /// Every row that the target in hand did not have is a suspect.
    pub fn end_target(&self, stream: &str, target: &str) -> Result<()> {
        let sql = "insert into suspects select ?, key, ?, truth, logged, null from rows where key not in seen";
        self.execute(sql, [stream, target])?;
        self.execute("delete from seen", []).map(drop)
    }

    pub fn keep(&self, stream: &str, Suspect { target, key, evidence }: &Suspect) -> Result<()> {
        let [truth, logged, held] = [&evidence.truth, &evidence.logged, &evidence.held].map(|row| bytes(row.as_ref()));
        self.execute(
            "replace into suspects values (?, ?, ?, ?, ?, ?)",
            params![stream, key, target, truth, logged, held],
        )
        .map(drop)
    }

    pub fn release(&self, stream: &str, suspect: &Suspect) -> Result<()> {
        self.execute(
            "delete from suspects where (stream, key, target) = (?, ?, ?)",
            [stream, &suspect.key, &suspect.target],
        )
        .map(drop)
    }

    /// The next suspects, in the order of their keys.
    pub fn suspects(&self, stream: &str, after: Option<&Suspect>, most: u32) -> Result<Vec<Suspect>> {
        let (key, target) = after.map_or(("", ""), |after| (&after.key, &after.target));
        let sql = "select target, key, truth, logged, held from suspects
                   where stream = ? and (key, target) > (?, ?) order by key, target limit ?";
        let mut select = self.0.prepare_cached(sql).or_failed(FAILED)?;
        let found = select.query_map(params![stream, key, target, most], |found| found.try_into()).or_failed(FAILED)?;
        let suspect = |found: rusqlite::Result<_>| {
            let (target, key, truth, logged, held) = found.or_failed(FAILED)?;
            Ok(Suspect {
                target,
                key,
                evidence: Evidence { truth: row(truth)?, logged: row(logged)?, held: row(held)? },
            })
        };
        found.map(suspect).collect()
    }

    /// Before the log and the targets are read again for a second look.
    pub fn forget_copies(&self, stream: &str) -> Result<()> {
        self.execute("update suspects set logged = null, held = null where stream = ?", [stream]).map(drop)
    }

    pub fn update_logged(&self, stream: &str, key: &str, row: &Row) -> Result<()> {
        self.execute(
            "update suspects set logged = ? where (stream, key) = (?, ?)",
            params![bytes(Some(row)), stream, key],
        )
        .map(drop)
    }

    pub fn update_held(&self, stream: &str, key: &str, target: &str, row: &Row) -> Result<()> {
        let sql = "update suspects set held = ? where (stream, key, target) = (?, ?, ?)";
        self.execute(sql, params![bytes(Some(row)), stream, key, target]).map(drop)
    }

    /// A link has no time of its own, so it counts as in flight while one of its records is.
    pub fn mark_unsettled(&self, stream: &str, key: &str) -> Result<()> {
        self.execute("insert or ignore into unsettled values (?, ?)", [stream, key]).map(drop)
    }

    pub fn is_unsettled(&self, stream: &str, key: &str) -> Result<bool> {
        let mut select =
            self.0.prepare_cached("select 1 from unsettled where (stream, key) = (?, ?)").or_failed(FAILED)?;
        select.exists([stream, key]).or_failed(FAILED)
    }
}
