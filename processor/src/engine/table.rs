//! A stream's rows in SQLite, with only the columns that queries name.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use rusqlite::params_from_iter;
use rusqlite::types::Value as Cell;
use spoke_log::State;
use spoke_proto::{Column, Row, Schema};

use super::db::{Db, Done, Trouble};
use crate::runtime::to_cell;
use crate::sql::{KEY, Read, Relation, View, commas};
use crate::store::{Change, scan_rows};

pub struct Table {
    pub relation: Relation,
    /// The statements that make it and index it. They are also its signature in the cache.
    pub definition: String,
    insert: String,
    schema: Schema,
    /// In the stream's public schema.
    positions: Vec<Option<usize>>,
}

/// Where the public schema has a column. A query's column that changed its type is there under a longer name.
pub fn position_of(schema: &Schema, wanted: &Column) -> Option<usize> {
    let find = |name: fn(&Column) -> &str| {
        schema.columns.iter().position(|column| column.ty == wanted.ty && name(column) == wanted.name)
    };
    find(|column| &column.name).or_else(|| find(Column::source))
}

/// What several queries need of each stored relation.
pub fn combine<'a>(reads: impl IntoIterator<Item = &'a BTreeMap<Relation, Read>>) -> BTreeMap<Relation, Read> {
    let mut all: BTreeMap<Relation, Read> = BTreeMap::new();
    for (relation, read) in reads.into_iter().flatten().filter(|(relation, _)| relation.view != View::Changes) {
        let combined = all.entry(relation.clone()).or_default();
        combined.columns.extend(read.columns.clone());
        combined.indexes.extend(read.indexes.clone());
    }
    for read in all.values_mut() {
        read.columns.remove(KEY);
        read.indexes.remove(KEY);
    }
    all
}

/// No column has a declared type, so SQLite converts nothing.
pub fn definition(relation: &Relation, read: &Read) -> String {
    let table = relation.table();
    let columns: String = read
        .columns
        .iter()
        .map(|(stored, column)| format!(", {stored} /* {} */", spoke_proto::names::suffix(&format!("{column:?}"))))
        .collect();
    let name = table.trim_matches('"');
    let indexes =
        read.indexes.iter().enumerate().map(|(at, on)| format!("create index \"{name}:{at}\" on {table}({on});"));
    format!("create table {table}({KEY} primary key{columns}) without rowid;{}", indexes.collect::<String>())
}

impl Table {
    pub fn new(relation: &Relation, read: &Read, schema: &Schema) -> Self {
        let parameters = commas((0..=read.columns.len()).map(|_| "?".to_owned()));
        Self {
            relation: relation.clone(),
            definition: definition(relation, read),
            insert: format!("insert or replace into {} values ({parameters})", relation.table()),
            schema: schema.clone(),
            positions: read.columns.values().map(|column| position_of(schema, column)).collect(),
        }
    }

    /// Creates the table with the stream's current rows, unless the cache has it.
    pub fn fill(&self, db: &Db, state: &dyn State) -> Done {
        if db.note(&self.relation.table())?.is_some() {
            return Ok(());
        }
        db.sql.execute_batch(&self.definition)?;
        scan_rows(state, &self.relation.stream, "", |key, row| {
            if self.holds(&row) {
                self.put(db, key, &row).map_err(Trouble::into_error)?;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        db.set_note(&self.relation.table(), &self.definition)
    }

    fn holds(&self, row: &Row) -> bool {
        self.relation.view != View::Live || self.schema.is_live(row)
    }

    /// Whether a change shows in this table.
    pub fn is_touched_by(&self, change: &Change) -> bool {
        change.stream == self.relation.stream
            && match [&change.before, &change.after].map(|row| row.as_ref().filter(|row| self.holds(row))) {
                [Some(before), Some(after)] => {
                    self.positions.iter().flatten().any(|&at| before.get(at) != after.get(at))
                }
                [before, after] => before.is_some() || after.is_some(),
            }
    }

    pub fn apply(&self, db: &Db, change: &Change) -> Done {
        match change.after.as_ref().filter(|row| self.holds(row)) {
            Some(row) => self.put(db, &change.key, row),
            None => db.run(&format!("delete from {} where {KEY} = ?", self.relation.table()), [&change.key]).map(drop),
        }
    }

    fn put(&self, db: &Db, key: &str, row: &Row) -> Done {
        let values = self.positions.iter().map(|at| to_cell(at.and_then(|at| row.get(at))));
        db.run(&self.insert, params_from_iter([Cell::from(key.to_owned())].into_iter().chain(values))).map(drop)
    }
}
