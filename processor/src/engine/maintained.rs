//! Keeping one query's result equal to what its SQL would give now.
//!
//! Each row of the result has an *owner*: its root row, its group, or for a recomputed query nobody in particular.
//! Settling retracts the rows of some owners and computes them again. What differs waits in an outbox, so that a
//! result of any size reaches the log in commits of bounded size, and none of it if the query fails halfway.

use std::ops::ControlFlow;

use rusqlite::types::{Value as Cell, ValueRef};
use rusqlite::{ToSql, params};
use spoke_log::{State, prefix_end};
use spoke_proto::stored::{from_bytes, to_bytes};
use spoke_proto::{Context, MAX_ROW_BYTES, Row, Schema};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::db::{Db, Done, Trouble, read_row};
use super::groups::Groups;
use crate::sql::{Incremental, Plan, Relation, Strategy, traced_rows};
use crate::store::keys;

const TABLES: [(&str, &str); 7] = [
    // Roots whose rows may have changed.
    ("dirty", "k primary key"),
    // `leavers` is the trace of the roots that left a group empty, just before its row is retracted.
    ("result", "key primary key, owner, hash, leavers"),
    // `row` is null for a delete, and `was` is the hash of the row that it retracts.
    ("outbox", "key primary key, row, was, trace"),
    // What each root contributes to groups.
    ("parts", "root, n, grp, arguments, primary key (root, n)"),
    ("groups", "grp primary key, state"),
    // How often each value occurs, for min, max and DISTINCT.
    ("counts", "grp, fold, value, n, primary key (grp, fold, value)"),
    ("touched", "grp primary key"),
];
const OUTBOX_ROWS: usize = 5000;
const OUTBOX_BYTES: usize = 1 << 20;

/// How much of a result to compute again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    /// What the changes since the last time may have touched.
    Touched,
    /// Every row, because the clock has moved.
    Everything,
    /// Every row, trusting nothing in the cache, and compared with the stream itself.
    Rebuild,
}

#[derive(Clone, Copy)]
pub struct Maintained<'a> {
    pub db: &'a Db,
    pub plan: &'a Plan,
}

/// A difference between the result and its stream.
pub struct Outgoing {
    pub key: String,
    /// `None` for a delete.
    pub row: Option<Row>,
    /// The streams and keys that the row shows. For a delete, those that left its group empty.
    pub sources: Vec<(String, String)>,
}

pub fn table_names(query: &str) -> impl Iterator<Item = String> {
    TABLES.into_iter().map(move |(table, _)| table_name(query, table))
}

fn table_name(query: &str, table: &str) -> String {
    format!("\"Query:{query}:{table}\"")
}

impl Maintained<'_> {
    pub fn table(&self, table: &str) -> String {
        table_name(&self.plan.layout.stream, table)
    }

    /// Until this has been called, the cache does not keep the query's tables.
    pub fn sign(&self, signature: &str) -> Done {
        table_names(&self.plan.layout.stream).try_for_each(|table| self.db.set_note(&table, signature))
    }

    /// Drops all that the cache holds of the result. Only a rebuild may follow.
    pub fn forget(&self) -> Done {
        self.create_tables()?;
        self.sign("")
    }

    pub fn is_built(&self, signature: &str) -> Done<bool> {
        Ok(self.db.note(&self.table("result"))?.as_deref() == Some(signature))
    }

    /// Marks the roots that are joined to the keys in `changed`. It is called before and after their rows change.
    pub fn probe(&self, relation: &Relation) -> Done {
        let Strategy::Incremental(incremental) = &self.plan.strategy else { return Ok(()) };
        let mark = format!("insert or ignore into {} values (?)", self.table("dirty"));
        for (_, probe) in incremental.probes.iter().filter(|(probed, _)| probed == relation) {
            self.db.select(probe, &[], |row| self.db.run(&mark, [row.get::<_, String>(0)?]).map(drop))?;
        }
        Ok(())
    }

    /// The outbox must be empty, unless this is a rebuild.
    pub fn settle(&self, extent: Extent, state: &dyn State) -> Done {
        if extent == Extent::Rebuild {
            self.create_tables()?;
        }
        match &self.plan.strategy {
            Strategy::Incremental(incremental) => self.settle_roots(incremental, extent)?,
            _ => {
                self.retract("true")?;
                let add = self.adder();
                self.db.select(&self.plan.sql, &[], |row| add(&Cell::Null, row, 0))?;
            }
        }
        if extent == Extent::Rebuild {
            self.delete_absent(state)?;
        }
        Ok(())
    }

    fn create_tables(&self) -> Done {
        for (table, columns) in TABLES {
            let table = self.table(table);
            self.db.sql.execute_batch(&format!(
                "create table if not exists {table}({columns}) without rowid; delete from {table}"
            ))?;
        }
        let index = format!("create index if not exists {} on {}(owner)", self.table("owners"), self.table("result"));
        Ok(self.db.sql.execute_batch(&index)?)
    }

    fn settle_roots(&self, incremental: &Incremental, extent: Extent) -> Done {
        let dirty = self.table("dirty");
        if extent > Extent::Touched {
            self.db.run(&format!("insert or ignore into {dirty} select k from {}", incremental.root.table()), [])?;
        }
        let rows = format!("{} {dirty}", incremental.rows);
        match &incremental.grouping {
            Some(grouping) => Groups::new(*self, grouping).settle(&rows, extent)?,
            None => {
                self.retract(&format!("owner in {dirty}"))?;
                let add = self.adder();
                self.db.select(&rows, &[], |row| add(&row.get::<_, Cell>(0)?, row, 1))?;
            }
        }
        self.db.run(&format!("delete from {dirty}"), []).map(drop)
    }

    /// Takes rows out of the result. Every retraction comes before the first addition, so a key may change owners.
    pub fn retract(&self, which: &str) -> Done {
        let (result, outbox) = (self.table("result"), self.table("outbox"));
        self.db
            .run(&format!("insert into {outbox} select key, null, hash, leavers from {result} where {which}"), [])?;
        self.db.run(&format!("delete from {result} where {which}"), []).map(drop)
    }

    /// A function that adds a row to the result, given its owner, a SELECT's row, and where the output begins in it.
    pub fn adder(&self) -> impl Fn(&dyn ToSql, &rusqlite::Row, usize) -> Done {
        let (layout, outbox) = (&self.plan.layout, self.table("outbox"));
        let hold = format!("insert or ignore into {} values (?, ?, ?, null)", self.table("result"));
        let cancel = format!("delete from {outbox} where key = ? and was = ?");
        let send = format!("insert or replace into {outbox} values (?, ?, null, ?)");
        move |owner, selected, from| {
            let columns = &layout.columns[Schema::FIRST_COLUMN..];
            let (row, trace) = (output_row(selected, from, columns)?, trace_at(selected, from + columns.len())?);
            let (key, bytes) = (layout.key_of(&row), to_bytes(&row));
            // The same values from other records must be traced anew.
            let hash = xxh3_128_with_seed(&bytes, xxh3_64(trace.as_bytes())).to_le_bytes();
            if self.db.run(&hold, params![key, owner, hash])? == 0 {
                return Err(Trouble::DuplicateKey);
            }
            if self.db.run(&cancel, params![key, hash])? == 0 {
                self.db.run(&send, params![key, bytes, trace])?;
            }
            Ok(())
        }
    }

    /// Deletes the stream's rows that the new result lacks.
    fn delete_absent(&self, state: &dyn State) -> Done {
        let prefix = keys::row(&self.plan.layout.stream, "");
        let delete = format!("insert or ignore into {} values (?, null, null, null)", self.table("outbox"));
        Ok(state.scan(&prefix, &prefix_end(&prefix), &mut |key, _| {
            self.db.run(&delete, [String::from_utf8_lossy(&key[prefix.len()..])]).map_err(Trouble::into_error)?;
            Ok(ControlFlow::Continue(()))
        })?)
    }

    /// Takes some keys out of the outbox, with their new rows. None are left once this gives none.
    pub fn take_outbox(&self) -> Done<Vec<Outgoing>> {
        let outbox = self.table("outbox");
        let mut statement = self
            .db
            .sql
            .prepare_cached(&format!("select key, row, trace from {outbox} order by key limit {OUTBOX_ROWS}"))?;
        let (mut rows, mut taken, mut bytes) = (statement.query([])?, Vec::new(), 0);
        while bytes < OUTBOX_BYTES
            && let Some(found) = rows.next()?
        {
            let row = if let ValueRef::Blob(row) = found.get_ref(1)? { Some(from_bytes::<Row>(row)?) } else { None };
            bytes += row.as_ref().map_or(0, Row::size);
            taken.push(Outgoing { key: found.get(0)?, row, sources: sources_in(trace_at(found, 2)?)? });
        }
        drop(rows);
        if let Some(Outgoing { key: last, .. }) = taken.last() {
            self.db.run(&format!("delete from {outbox} where key <= ?"), [last])?;
        }
        Ok(taken)
    }
}

/// The user's columns as a row of the query's layout.
pub fn output_row(selected: &rusqlite::Row, from: usize, columns: &[spoke_proto::Column]) -> Done<Row> {
    let row = read_row(selected, from, columns, Schema::FIRST_COLUMN)?;
    if row.size() > MAX_ROW_BYTES {
        return Err(Trouble::Query(format!("a row is larger than {} MB", MAX_ROW_BYTES >> 20)));
    }
    Ok(row)
}

/// The trace that follows a SELECT's other columns. Empty if it has none.
pub fn trace_at<'a>(selected: &'a rusqlite::Row, at: usize) -> Done<&'a str> {
    if at >= selected.as_ref().column_count() {
        return Ok("");
    }
    Ok(selected.get_ref(at)?.as_str_or_null().or_failed("a row's trace is not text")?.unwrap_or_default())
}

pub fn sources_in(trace: &str) -> Done<Vec<(String, String)>> {
    Ok(traced_rows(trace).or_failed("a row's trace is malformed")?)
}
