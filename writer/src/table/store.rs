//! The seam between the shared planner and each kind of table target.
//!
//! An engine with SQL and transactions implements [`Session`] and [`Sql`](super::sql::Sql), and gets [`Store`] from
//! them. Any other implements [`Session`] and [`Store`].

use std::collections::BTreeMap;
use std::time::Duration;

use spoke_proto::{Result, Row, Value};
use spoke_warehouse::{Endpoint, RowSink};

use super::plan::{Field, Table, View};

/// The table that holds the bookkeeping, as names and texts.
pub const NOTES: &str = "_spoke_state";

/// What the planner must know of an engine.
#[derive(Debug)]
pub struct Dialect {
    pub max_columns: usize,
    pub max_name_bytes: usize,
    /// In lower case, the names that the engine keeps for columns of its own.
    pub reserved_columns: &'static [&'static str],
    /// Gives a name the case that users can type without quotes.
    pub spell: fn(&str) -> String,
    /// A value that fails this goes to `_unparsed`.
    pub can_hold: fn(&Value) -> bool,
    pub row_limit: Option<RowLimit>,
    /// A table holds several versions of a row for a while, so users read every table through a view.
    pub merges_late: bool,
    /// The memory that a batch may take, the changes that it may hold, and how long to wait for it to fill.
    pub batch_bytes: usize,
    pub batch_rows: usize,
    pub batch_interval: Duration,
    /// How often to look, while idle, whether the tables are still as Spoke left them.
    pub audit_interval: Duration,
}

/// Values past it go to `_overflow`.
#[derive(Debug)]
pub struct RowLimit {
    pub bytes: usize,
    /// The most that a value can take of them.
    pub cost: fn(&Value) -> usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Opening creates and changes nothing.
    Read,
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// For writing rows, which several writers may do at once.
    Shared,
    /// For changing tables.
    Exclusive,
}

/// A table or view as it is now, whoever made it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relation {
    pub is_view: bool,
    /// In the engine's order.
    pub columns: Vec<String>,
}

/// A row that has left its stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Removal {
    /// As the key column holds it.
    pub key: String,
    pub version: i64,
    /// No copy may stay behind.
    pub erased: bool,
}

/// A note's new text, and the text that it must have now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Swap {
    pub name: String,
    pub old: Option<String>,
    pub new: String,
}

/// One connection. After a `Transient` error it is dropped, and another is opened.
pub trait Session {
    fn dialect(&self) -> &'static Dialect;

    /// Checks that Spoke could write here, changing nothing, and returns the engine's name and version.
    fn probe(&mut self) -> Result<String>;

    /// An engine without transactions does nothing in these three. Rows are always written before the notes that
    /// record them, and `_version` makes a replay harmless. One that lets go of its file between batches takes it in
    /// `begin`: every other call but `probe` and `read` comes between that and `commit` or `rollback`.
    fn begin(&mut self, lock: Lock) -> Result<()>;
    fn commit(&mut self) -> Result<()>;
    fn rollback(&mut self) -> Result<()>;

    fn describe(&mut self, name: &str) -> Result<Option<Relation>>;

    /// Writes rows in bulk. Each replaces the row with its key, unless that has a higher `_version`; in a history
    /// table, the row with its key and `_version`. No two of them replace each other. `likely_new` is only a hint.
    ///
    /// After a `Refused` error the transaction goes on, and any of the rows may have been written.
    fn put(&mut self, table: &Table, rows: &[Row], likely_new: bool) -> Result<()>;
}

pub trait Store: Session {
    /// Creates the schema and [`NOTES`], which does not exist.
    fn install(&mut self) -> Result<()>;

    /// The notes whose names begin with `prefix`.
    fn notes(&mut self, prefix: &str) -> Result<BTreeMap<String, String>>;

    /// False if a note does not have its old text: another writer has been here.
    fn swap_notes(&mut self, swaps: &[Swap]) -> Result<bool>;

    fn create(&mut self, table: &Table) -> Result<()>;

    fn add_columns(&mut self, table: &Table, fields: &[&Field]) -> Result<()>;

    /// Creates or replaces a view of [`Table::shown`]. Columns are only ever added at its end.
    fn define_view(&mut self, table: &Table, view: &View) -> Result<()>;

    /// Removes every row with these keys. Harmless to repeat. An engine that keeps markers gives them this `_fill`.
    fn remove(&mut self, table: &Table, removals: &[Removal], fill: i64) -> Result<()>;

    /// The highest `_version` that the table has for a key.
    fn version_of(&mut self, table: &Table, key: &str) -> Result<Option<i64>>;

    /// Deletes the rows whose `_fill` is lower, and says whether there were any.
    fn sweep(&mut self, table: &Table, fill: i64) -> Result<bool>;

    /// Deletes the history of the keys that `current` lacks.
    fn sweep_history(&mut self, history: &Table, current: &Table) -> Result<()>;

    /// Sends the current rows, with the columns of [`Table::fields`].
    fn read(&mut self, endpoint: &Endpoint, table: &Table, sink: &mut dyn RowSink) -> Result<()>;
}

/// Commits if `work` succeeds.
pub fn transaction<T>(store: &mut dyn Store, lock: Lock, work: impl FnOnce(&mut dyn Store) -> Result<T>) -> Result<T> {
    store.begin(lock)?;
    let result = work(store).and_then(|value| store.commit().map(|()| value));
    match result {
        // A connection that is about to be dropped may never answer.
        Err(error) if !error.is(spoke_proto::ErrorKind::Transient) => store.rollback().and(Err(error)),
        other => other,
    }
}
