//! What a batch of changes does to a stream's tables. No I/O.

use std::collections::{BTreeMap, HashSet};

use spoke_proto::schema::VERSION;
use spoke_proto::{Op, Reason, Row, StreamKind, Value};

use super::fit::fit;
use super::names::stored_key;
use super::plan::{Own, Table};
use super::store::Removal;
use crate::follow::Change;

/// Where a row came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The message's.
    pub key: String,
    pub partition: i32,
}

/// Rows ready for a table.
#[derive(Debug, Default)]
pub struct Puts {
    pub rows: Vec<Row>,
    /// One for each row.
    pub origins: Vec<Origin>,
}

impl Puts {
    fn push(&mut self, table: &Table, fill: i64, origin: Origin, version: i64, mut row: Row) {
        row.set(VERSION, Value::Integer(version));
        if table.schema().kind != StreamKind::Object {
            row.set(table.at(Own::Key), &*stored_key(&origin.key));
        }
        row.set(table.at(Own::Fill), Value::Integer(fill));
        fit(table, &mut row);
        self.rows.push(row);
        self.origins.push(origin);
    }
}

/// The last word on each key.
#[derive(Debug, Default)]
pub struct Folded {
    pub puts: Puts,
    pub removals: Vec<(Origin, Removal)>,
    /// No event told of an earlier row.
    pub likely_new: bool,
}

fn origin(change: &Change) -> Origin {
    Origin { key: change.key.clone(), partition: change.partition.index }
}

/// A row leaves an object or an append-only stream only by erasure, so there a bare tombstone means one too.
fn erases(table: &Table, change: &Change) -> bool {
    let only_by_erasure = table.schema().kind == StreamKind::Object || table.schema().append_only;
    match &change.event {
        Some(event) => event.op == Op::Delete && (only_by_erasure || event.reason == Some(Reason::Erased)),
        None => only_by_erasure,
    }
}

/// The last erasure of each key that has one. It stands even if the key comes back.
pub fn erasures(table: &Table, changes: &[Change]) -> Vec<Removal> {
    let erased = changes.iter().filter(|change| erases(table, change)).map(|change| (&change.key, change.version));
    let removal = |(key, version): (&String, i64)| Removal { key: stored_key(key).into_owned(), version, erased: true };
    erased.collect::<BTreeMap<_, _>>().into_iter().map(removal).collect()
}

pub fn fold(table: &Table, fill: i64, changes: Vec<Change>) -> Folded {
    let erased: HashSet<String> = erasures(table, &changes).into_iter().map(|removal| removal.key).collect();
    let likely_new = changes.iter().all(|change| change.event.as_ref().is_some_and(|event| event.before.is_none()));
    let mut seen = HashSet::with_capacity(changes.len());
    let is_last: Vec<bool> = changes.iter().rev().map(|change| seen.insert(&change.key)).collect();
    let mut folded = Folded { likely_new, ..Folded::default() };
    for (change, _) in changes.into_iter().zip(is_last.into_iter().rev()).filter(|(_, is_last)| *is_last) {
        let origin = Origin { key: change.key, partition: change.partition.index };
        match change.event.and_then(|event| event.after) {
            Some(row) => folded.puts.push(table, fill, origin, change.version, row),
            None => {
                let key = stored_key(&origin.key).into_owned();
                folded.removals.push((origin, Removal { erased: erased.contains(&key), key, version: change.version }));
            }
        }
    }
    folded
}

/// A row for each event that no erasure follows. That of a `d` has the values that the row last had.
pub fn history(table: &Table, fill: i64, changes: &[Change]) -> Puts {
    let (mut puts, mut erased, mut seen) = (Puts::default(), HashSet::new(), HashSet::new());
    for change in changes.iter().rev() {
        if erases(table, change) {
            erased.insert(&change.key);
        }
        let Some(event) = change.event.as_ref().filter(|_| !erased.contains(&change.key)) else { continue };
        let Some(row) = event.after.as_ref().or(event.before.as_ref()) else { continue };
        if !seen.insert((&change.key, change.version)) {
            continue;
        }
        let mut row = row.clone();
        let changed = event.changed.iter().map(|&at| table.schema().columns[at].name.as_str());
        row.set(table.at(Own::Op), event.op.code());
        row.set(table.at(Own::Reason), event.reason.map_or("", Reason::name));
        row.set(table.at(Own::Changed), Value::Json(serde_json::Value::from_iter(changed).to_string()));
        row.set(table.at(Own::ChangedAt), Value::Time(event.source_ms));
        puts.push(table, fill, origin(change), change.version, row);
    }
    puts.rows.reverse();
    puts.origins.reverse();
    puts
}
