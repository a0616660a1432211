//! The Delta Lake target: a folder of tables, each changed by rewriting the files that a batch touches.
//!
//! No commit spans two tables, and a deleted row leaves no marker. So a batch takes three commits: it reserves its
//! positions, commits its rows, and then moves the positions if the reservation still stands. Whoever reserves later
//! makes the earlier writer start again, so no position ever passes rows that a stale writer put back.

mod live;
mod notes;
mod rows;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use spoke_proto::names::suffix;
use spoke_proto::{ColumnType, Result, Row, Value};
use spoke_warehouse::delta::{DeltaTable, Folder, Metadata};
use spoke_warehouse::{Endpoint, RowSink};

use super::books::overtaken;
use super::plan::{Field, Table, View};
use super::store::{Access, Dialect, Lock, NOTES, Relation, Removal, Session, Store, Swap};

const DIALECT: Dialect = Dialect {
    max_columns: 3000,
    // Fabric's SQL takes 128, and `spell` may add 9.
    max_name_bytes: 119,
    reserved_columns: &["_change_type", "_commit_version", "_commit_timestamp", "_metadata"],
    spell,
    // Spark 3 fails a whole query that meets a date before 1582-10-15, or a time before 1900.
    can_hold: |value| match value {
        Value::Date(days) => *days >= -141_427,
        Value::Time(ms) => *ms >= -2_208_988_800_000,
        _ => true,
    },
    row_limit: None,
    merges_late: false,
    batch_bytes: 32 << 20,
    batch_rows: usize::MAX,
    batch_interval: Duration::from_secs(5 * 60),
    audit_interval: Duration::from_secs(60 * 60),
};

/// Marks a table whose old files Spoke may delete.
const MANAGED: (&str, &str) = ("spoke.managed", "true");
/// Shorter than Delta's own, since every batch leaves rewritten files behind, and erased rows stay in them.
const RETENTION: [(&str, &str); 2] =
    [("delta.deletedFileRetentionDuration", "interval 6 hours"), ("delta.logRetentionDuration", "interval 6 hours")];
const VACUUM_EVERY: Duration = Duration::from_secs(30 * 60);

/// A name is that of a folder, or of a Parquet column, where Spark refuses spaces and much else.
fn spell(name: &str) -> String {
    let plain = name.replace(|c: char| !c.is_alphanumeric() && c != '_' && c != '-', "_");
    if plain == name { plain } else { format!("{plain}_{}", suffix(name)) }
}

pub struct Delta {
    folder: Folder,
    access: Access,
    lock: Lock,
    tables: BTreeMap<String, DeltaTable>,
    /// Those read in this transaction. Each stays at its version, so that its commit fails if another came between.
    pinned: BTreeSet<String>,
    vacuumed: BTreeMap<String, Instant>,
}

impl Delta {
    pub fn open(endpoint: &Endpoint, schema: Option<String>, access: Access) -> Result<Self> {
        let root = Folder::open(endpoint)?;
        let folder = schema.map_or(Ok(root.clone()), |schema| root.child(&schema))?;
        let (tables, pinned, vacuumed) = Default::default();
        Ok(Self { folder, access, lock: Lock::Shared, tables, pinned, vacuumed })
    }

    fn table(&mut self, name: &str) -> Result<&mut DeltaTable> {
        if !self.tables.contains_key(name) {
            self.tables.insert(name.to_owned(), DeltaTable::at(self.folder.child(name)?)?);
        }
        let table = self.tables.get_mut(name).expect("it was just inserted");
        if !self.pinned.contains(name) {
            table.refresh()?;
            self.pinned.insert(name.to_owned());
        }
        Ok(table)
    }

    fn latest(&mut self, name: &str) -> Result<&mut DeltaTable> {
        self.pinned.remove(name);
        self.table(name)
    }

    /// A table that is about to be written, whose views must then follow.
    fn changing(&mut self, table: &Table) -> Result<&mut DeltaTable> {
        table.views.iter().try_for_each(|view| self.table(&view.name).map(drop))?;
        self.table(&table.name)
    }

    /// Creates or widens a table. With `only`, it also loses its other columns.
    fn shape(
        &mut self,
        name: &str,
        properties: &[(&str, &str)],
        columns: &[(&str, ColumnType)],
        only: bool,
    ) -> Result<()> {
        let table = self.table(name)?;
        let metadata = match table.version() {
            Some(_) => table.metadata().clone(),
            None => Metadata::new(&[&[MANAGED], &RETENTION[..], properties].concat()),
        };
        table.set_metadata(metadata.reshaped(|_| !only, columns.iter().copied())?);
        if table.commit()? { Ok(()) } else { Err(overtaken()) }
    }

    fn changed(&self) -> Vec<String> {
        self.pinned.iter().filter(|name| self.tables[*name].has_changes()).cloned().collect()
    }

    /// Commits the rows, and brings the views into line.
    fn flush(&mut self) -> Result<()> {
        for name in self.changed() {
            let table = self.table(&name)?;
            if !table.commit()? {
                return Err(overtaken());
            }
            table.compact()?;
        }
        self.pinned.clone().iter().try_for_each(|name| self.follow_source(name))
    }

    fn vacuum(&mut self) {
        for (name, table) in self.pinned.iter().map(|name| (name, &self.tables[name])) {
            let is_due = self.vacuumed.get(name).is_none_or(|last| last.elapsed() >= VACUUM_EVERY);
            if is_due && table.metadata().property(MANAGED.0) == Some(MANAGED.1) {
                self.vacuumed.insert(name.clone(), Instant::now());
                // Rows still land where files cannot be deleted.
                if let Err(error) = table.vacuum() {
                    tracing::warn!(table = name, "could not delete old files, in which erased rows stay: {error}");
                }
            }
        }
    }
}

fn typed<'a>(fields: impl IntoIterator<Item = &'a Field>) -> Vec<(&'a str, ColumnType)> {
    fields.into_iter().map(|field| (field.name.as_str(), field.ty)).collect()
}

impl Session for Delta {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    /// Only a write could show that writing is allowed.
    fn probe(&mut self) -> Result<String> {
        self.folder.list().map(|_| "Delta Lake, reader version 1".to_owned())
    }

    fn begin(&mut self, lock: Lock) -> Result<()> {
        self.lock = lock;
        self.pinned.clear();
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        if self.access == Access::Write && self.lock == Lock::Exclusive {
            self.flush()?;
            self.vacuum();
        }
        Ok(())
    }

    /// The next transaction forgets what was not committed, and its files go with the next vacuum.
    fn rollback(&mut self) -> Result<()> {
        Ok(())
    }

    fn describe(&mut self, name: &str) -> Result<Option<Relation>> {
        let table = self.table(name)?;
        if table.version().is_none() {
            return Ok(table.is_other_data()?.then(|| Relation { is_view: false, columns: Vec::new() }));
        }
        let columns = table.metadata().columns()?.into_iter().map(|column| column.name).collect();
        Ok(Some(Relation { is_view: table.metadata().property(live::SOURCE).is_some(), columns }))
    }

    fn put(&mut self, table: &Table, rows: &[Row], _: bool) -> Result<()> {
        rows::put(self.changing(table)?, table, rows)
    }
}

impl Store for Delta {
    fn install(&mut self) -> Result<()> {
        self.shape(NOTES, &[], &notes::COLUMNS, true)
    }

    fn notes(&mut self, prefix: &str) -> Result<BTreeMap<String, String>> {
        let mut notes = notes::read(self.latest(NOTES)?)?;
        notes.retain(|name, _| name.starts_with(prefix));
        Ok(notes)
    }

    fn swap_notes(&mut self, swaps: &[Swap]) -> Result<bool> {
        let mut reservation = None;
        if !self.changed().is_empty() {
            reservation = notes::reserve(self.table(NOTES)?, swaps)?;
            if reservation.is_none() {
                return Ok(false);
            }
            self.flush()?;
        }
        notes::swap(self.table(NOTES)?, swaps, reservation)
    }

    fn create(&mut self, table: &Table) -> Result<()> {
        self.shape(&table.name, &[], &typed(table.columns()), true)
    }

    fn add_columns(&mut self, table: &Table, fields: &[&Field]) -> Result<()> {
        self.shape(&table.name, &[], &typed(fields.iter().copied()), false)
    }

    fn define_view(&mut self, table: &Table, view: &View) -> Result<()> {
        self.shape(&view.name, &[(live::SOURCE, &table.name)], &typed(table.shown()), true)
    }

    fn remove(&mut self, table: &Table, removals: &[Removal], _: i64) -> Result<()> {
        if removals.is_empty() {
            return Ok(());
        }
        let keys = removals.iter().map(|removal| removal.key.as_str()).collect();
        let delta = self.changing(table)?;
        // There must be a commit even if no row is found, or a stale writer could still add one.
        delta.set_transaction("spoke.removals", removals.iter().map(|removal| removal.version).max().unwrap_or(0));
        rows::remove(delta, table, &keys)
    }

    fn version_of(&mut self, table: &Table, key: &str) -> Result<Option<i64>> {
        rows::version_of(self.table(&table.name)?, table, key)
    }

    fn sweep(&mut self, table: &Table, fill: i64) -> Result<bool> {
        rows::retain(self.changing(table)?, table, |_| true, |row| row.fill >= fill)
    }

    fn sweep_history(&mut self, history: &Table, current: &Table) -> Result<()> {
        self.table(&current.name)?;
        for file in self.table(&history.name)?.files()? {
            let gone = rows::keys_lacking(
                (&self.tables[&history.name], history),
                &file,
                (&self.tables[&current.name], current),
            )?;
            if !gone.is_empty() {
                let is_this = |other: &spoke_warehouse::delta::Add| other.path == file.path;
                rows::retain(self.table(&history.name)?, history, is_this, |row| !gone.contains(row.key))?;
            }
        }
        Ok(())
    }

    fn read(&mut self, _: &Endpoint, table: &Table, sink: &mut dyn RowSink) -> Result<()> {
        self.table(&table.name)?.read(&Vec::from_iter(table.fields().iter().map(|field| field.name.as_str())), sink)
    }
}
