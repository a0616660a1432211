//! [`Store`] for any engine that has SQL and transactions. Names are quoted and values are bound.

use std::collections::BTreeMap;

use spoke_proto::schema::object;
use spoke_proto::{ColumnType, Result};
pub use spoke_warehouse::adbc::quoted;
use spoke_warehouse::{Endpoint, RowSink};
use tokio_util::sync::CancellationToken;

use super::plan::{Field, Table, View};
use super::store::{NOTES, Removal, Session, Store, Swap};

const KEYS_PER_STATEMENT: usize = 500;

pub trait Sql: Session {
    /// The schema that the settings name, if they do.
    fn schema(&self) -> Option<&str>;

    fn type_name(&self, ty: ColumnType) -> &'static str;

    /// Runs a statement with texts for `$1`, `$2` and so on, which appear once each and in order. Returns the number
    /// of rows changed.
    fn execute(&mut self, sql: &str, parameters: &[&str]) -> Result<u64>;

    /// The same, for a query whose columns are all text and never null.
    fn query(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<Vec<String>>>;

    fn replace_view(&mut self, view: &str, select: &str) -> Result<()> {
        self.execute(&format!("CREATE OR REPLACE VIEW {view} AS {select}"), &[]).map(drop)
    }

    /// Speeds up look-ups by a column. An engine that scans does nothing.
    fn create_index(&mut self, table: &Table, field: &Field) -> Result<()>;

    fn key_constraint(&self, table: &Table) -> String {
        format!(", PRIMARY KEY ({})", names(table.primary_key()))
    }

    fn append_columns(&mut self, table: &str, definitions: &[String]) -> Result<()> {
        let mut statements = definitions.iter().map(|column| format!("ALTER TABLE {table} ADD COLUMN {column}"));
        statements.try_for_each(|sql| self.execute(&sql, &[]).map(drop))
    }

    /// Changes no row if the note exists.
    fn insert_note(&mut self, notes: &str, name: &str, note: &str) -> Result<u64> {
        let sql = format!("INSERT INTO {notes} SELECT $1, $2 WHERE NOT EXISTS (SELECT 1 FROM {notes} WHERE name = $3)");
        self.execute(&sql, &[name, note, name])
    }

    /// How a view names its table.
    fn name_in_view(&self, table: &str) -> String {
        self.qualified(table)
    }

    fn read_rows(&mut self, endpoint: &Endpoint, select: &str, sink: &mut dyn RowSink) -> Result<()> {
        spoke_warehouse::read(endpoint, select, &CancellationToken::new(), sink)
    }

    fn qualified(&self, name: &str) -> String {
        self.schema().map_or_else(|| quoted(name), |schema| format!("{}.{}", quoted(schema), quoted(name)))
    }

    fn definition(&self, field: &Field) -> String {
        format!("{} {}", quoted(&field.name), self.type_name(field.ty))
    }
}

pub fn list<T>(items: impl IntoIterator<Item = T>, text: impl FnMut(T) -> String) -> String {
    items.into_iter().map(text).collect::<Vec<_>>().join(", ")
}

pub fn names<'a>(fields: impl IntoIterator<Item = &'a Field>) -> String {
    list(fields, |field| quoted(&field.name))
}

/// The `WHERE` clause of a view, or nothing.
pub fn view_filter(table: &Table, view: &View, quoted: fn(&str) -> String) -> String {
    let unset = |at| format!("NOT coalesce({}, false)", quoted(&table.field(at).name));
    if view.live_only {
        format!(" WHERE {} AND {}", unset(object::ARCHIVED), unset(object::MERGED))
    } else {
        String::new()
    }
}

/// The end of an `INSERT INTO table AS old` that keeps to [`Session::put`].
pub fn on_conflict(table: &Table) -> String {
    let key = table.primary_key();
    let others = table.fields().iter().filter(|field| !key.contains(field));
    let assignments = list(others, |field| format!("{0} = excluded.{0}", quoted(&field.name)));
    let (key, version) = (names(key), quoted(&table.version().name));
    format!("ON CONFLICT ({key}) DO UPDATE SET {assignments} WHERE excluded.{version} >= old.{version}")
}

/// A field's name in a staged batch.
pub fn staged(field: &Field) -> String {
    format!("c{}", field.at)
}

/// A `MERGE` into `name` that keeps to [`Session::put`]. `source` has the `used` fields, by their [`staged`] names.
pub fn merge(table: &Table, name: &str, used: &[&Field], source: &str) -> String {
    let value = |field: &Field| match used.binary_search_by_key(&field.at, |used| used.at) {
        Ok(_) => format!("batch.{}", staged(field)),
        Err(_) => "NULL".to_owned(),
    };
    let key = table.primary_key();
    let same = Vec::from_iter(key.iter().map(|field| format!("kept.{} = {}", quoted(&field.name), value(field))));
    let others = table.fields().iter().filter(|field| !key.contains(field));
    format!(
        "MERGE INTO {name} AS kept USING {source} AS batch ON {} WHEN MATCHED AND {} >= kept.{} THEN UPDATE SET {} \
         WHEN NOT MATCHED THEN INSERT ({}) VALUES ({})",
        same.join(" AND "),
        value(table.version()),
        quoted(&table.version().name),
        list(others, |field| format!("{} = {}", quoted(&field.name), value(field))),
        names(used.iter().copied()),
        list(used, |field| value(field)),
    )
}

fn notes_table(engine: &impl Sql) -> String {
    engine.qualified(&(engine.dialect().spell)(NOTES))
}

impl<E: Sql> Store for E {
    fn install(&mut self) -> Result<()> {
        if let Some(schema) = self.schema().map(str::to_owned) {
            // `IF NOT EXISTS` needs the right to create schemas even where this one exists.
            let find = "SELECT 'found' FROM information_schema.schemata WHERE schema_name = $1";
            if self.query(find, &[&schema])?.is_empty() {
                self.execute(&format!("CREATE SCHEMA IF NOT EXISTS {}", quoted(&schema)), &[])?;
            }
        }
        let (notes, text) = (notes_table(self), self.type_name(ColumnType::Text));
        self.execute(
            &format!("CREATE TABLE IF NOT EXISTS {notes} (name {text} PRIMARY KEY, note {text} NOT NULL)"),
            &[],
        )?;
        Ok(())
    }

    fn notes(&mut self, prefix: &str) -> Result<BTreeMap<String, String>> {
        let (notes, length) = (notes_table(self), prefix.chars().count());
        let rows =
            self.query(&format!("SELECT name, note FROM {notes} WHERE substr(name, 1, {length}) = $1"), &[prefix])?;
        Ok(rows.into_iter().filter_map(|row| <[String; 2]>::try_from(row).ok()).map(Into::into).collect())
    }

    fn swap_notes(&mut self, swaps: &[Swap]) -> Result<bool> {
        let notes = notes_table(self);
        let update = format!("UPDATE {notes} SET note = $1 WHERE name = $2 AND note = $3");
        for Swap { name, old, new } in swaps {
            let changed = match old {
                Some(old) => self.execute(&update, &[new, name, old])?,
                None => self.insert_note(&notes, name, new)?,
            };
            if changed == 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn create(&mut self, table: &Table) -> Result<()> {
        let columns =
            list(table.columns(), |field| self.definition(field) + if field.required { " NOT NULL" } else { "" });
        let (name, key) = (self.qualified(&table.name), self.key_constraint(table));
        self.execute(&format!("CREATE TABLE {name} ({columns}{key})"), &[])?;
        table.indexed().into_iter().try_for_each(|field| self.create_index(table, field))
    }

    fn add_columns(&mut self, table: &Table, fields: &[&Field]) -> Result<()> {
        let definitions = Vec::from_iter(fields.iter().map(|field| self.definition(field)));
        self.append_columns(&self.qualified(&table.name), &definitions)
    }

    fn define_view(&mut self, table: &Table, view: &View) -> Result<()> {
        let (columns, filter) = (names(table.shown()), view_filter(table, view, quoted));
        self.replace_view(
            &self.qualified(&view.name),
            &format!("SELECT {columns} FROM {}{filter}", self.name_in_view(&table.name)),
        )
    }

    fn remove(&mut self, table: &Table, removals: &[Removal], _: i64) -> Result<()> {
        let (name, key) = (self.qualified(&table.name), quoted(&table.key().name));
        for removals in removals.chunks(KEYS_PER_STATEMENT) {
            let keys: Vec<&str> = removals.iter().map(|removal| removal.key.as_str()).collect();
            let places = list(1..=keys.len(), |number| format!("${number}"));
            self.execute(&format!("DELETE FROM {name} WHERE {key} IN ({places})"), &keys)?;
        }
        Ok(())
    }

    fn version_of(&mut self, table: &Table, key: &str) -> Result<Option<i64>> {
        let (name, column, version) =
            (self.qualified(&table.name), quoted(&table.key().name), quoted(&table.version().name));
        let rows = self.query(&format!("SELECT CAST({version} AS TEXT) FROM {name} WHERE {column} = $1"), &[key])?;
        Ok(rows.iter().flatten().filter_map(|version| version.parse().ok()).max())
    }

    fn sweep(&mut self, table: &Table, fill: i64) -> Result<bool> {
        let (name, column) = (self.qualified(&table.name), quoted(&table.fill().name));
        Ok(self.execute(&format!("DELETE FROM {name} WHERE {column} < {fill}"), &[])? > 0)
    }

    fn sweep_history(&mut self, history: &Table, current: &Table) -> Result<()> {
        let (key, history, current) =
            (quoted(&current.key().name), self.qualified(&history.name), self.qualified(&current.name));
        let kept = format!("SELECT 1 FROM {current} AS kept WHERE kept.{key} = {history}.{key}");
        self.execute(&format!("DELETE FROM {history} WHERE NOT EXISTS ({kept})"), &[]).map(drop)
    }

    fn read(&mut self, endpoint: &Endpoint, table: &Table, sink: &mut dyn RowSink) -> Result<()> {
        let select = format!("SELECT {} FROM {}", names(table.fields()), self.qualified(&table.name));
        self.read_rows(endpoint, &select, sink)
    }
}
