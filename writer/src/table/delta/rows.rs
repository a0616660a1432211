//! Finding rows by key, and rewriting the files that hold them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::RangeInclusive;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use spoke_proto::{Error, Result, Row};
use spoke_warehouse::delta::{Add, DeltaTable, filtered};

use crate::table::columnar::record_batch;
use crate::table::plan::{Role, Table};

/// Dense columns take far more memory than sparse rows, so they are made a part at a time.
const ROWS_AT_ONCE: usize = 2048;

/// What decides whether a stored row stays. A null is empty or 0.
pub struct Stored<'a> {
    pub key: &'a str,
    pub version: i64,
    pub fill: i64,
}

/// Reads only those three columns.
fn scan(delta: &DeltaTable, table: &Table, file: &Add, mut visit: impl FnMut(Stored)) -> Result<()> {
    let names = [table.key(), table.version(), table.fill()].map(|field| field.name.as_str());
    delta.open(file)?.scan(&|name| names.contains(&name), &mut |batch| {
        let numbers = |name| batch.column_by_name(name)?.as_primitive_opt::<Int64Type>();
        let keys = batch.column_by_name(names[0]).and_then(|keys| keys.as_string_opt::<i32>());
        let (Some(keys), Some(versions), Some(fills)) = (keys, numbers(names[1]), numbers(names[2])) else {
            return Err(Error::failed(format!("a file of \"{}\" lacks one of {}", table.name, names.join(", ")))
                .hint("Delete the table's folder, and Spoke refills it."));
        };
        for ((key, version), fill) in keys.iter().zip(versions).zip(fills) {
            visit(Stored { key: key.unwrap_or_default(), version: version.unwrap_or(0), fill: fill.unwrap_or(0) });
        }
        Ok(())
    })
}

fn may_hold(table: &Table, file: &Add, keys: &BTreeSet<&str>) -> bool {
    file.range::<String>(&table.key().name)
        .is_none_or(|range| keys.range(range.start().as_str()..).next().is_some_and(|key| *key <= range.end().as_str()))
}

/// Rewrites those of the `candidates` that have a row not to keep, and says whether there was any.
pub fn retain(
    delta: &mut DeltaTable,
    table: &Table,
    candidates: impl Fn(&Add) -> bool,
    mut keep: impl FnMut(Stored) -> bool,
) -> Result<bool> {
    let mut any = false;
    for file in delta.files()?.into_iter().filter(candidates) {
        let mut kept = Vec::new();
        scan(delta, table, &file, |row| kept.push(keep(row)))?;
        if !kept.contains(&false) {
            continue;
        }
        if kept.contains(&true) {
            let (opened, mut kept) = (delta.open(&file)?, kept.into_iter());
            let mut writer = delta.writer(opened.schema().fields());
            opened
                .scan(&|_| true, &mut |batch| writer.write(&filtered(&batch, kept.by_ref().take(batch.num_rows()))?))?;
            delta.add(writer.finish()?);
        }
        delta.remove(&file);
        any = true;
    }
    Ok(any)
}

pub fn remove(delta: &mut DeltaTable, table: &Table, keys: &BTreeSet<&str>) -> Result<()> {
    retain(delta, table, |file| may_hold(table, file, keys), |row| !keys.contains(row.key)).map(drop)
}

/// Changed rows go to a new file, so that those that change often end up together.
pub fn put(delta: &mut DeltaTable, table: &Table, rows: &[Row]) -> Result<()> {
    let is_history = table.role == Role::History;
    let key_of = |at: usize| rows[at].text(table.key().at).unwrap_or_default();
    let keys = (0..rows.len()).map(key_of).collect();
    let mut by_key = HashMap::<&str, Vec<usize>>::with_capacity(rows.len());
    (0..rows.len()).for_each(|at| by_key.entry(key_of(at)).or_default().push(at));
    let oldest = rows.iter().map(Row::version).min().unwrap_or(0);
    let is_earlier = |versions: RangeInclusive<i64>| *versions.end() < oldest;
    let candidates = |file: &Add| {
        may_hold(table, file, &keys) && !(is_history && file.range(&table.version().name).is_some_and(is_earlier))
    };
    let mut outdated = HashSet::new();
    retain(delta, table, candidates, |stored| {
        let mut same_key = by_key.get(stored.key).into_iter().flatten();
        match same_key.find(|&&at| !is_history || rows[at].version() == stored.version) {
            Some(&at) if rows[at].version() >= stored.version => false,
            older => {
                outdated.extend(older.copied());
                true
            }
        }
    })?;

    // Only the columns in use: readers take the others as null.
    let (fields, name) = (table.used_by(rows), |field: &crate::table::plan::Field| field.name.clone());
    let mut writer = delta.writer(record_batch(&fields, &[], name)?.schema().fields());
    for (part, first) in rows.chunks(ROWS_AT_ONCE).zip((0..).step_by(ROWS_AT_ONCE)) {
        let is_new = (first..first + part.len()).map(|at| !outdated.contains(&at));
        writer.write(&filtered(&record_batch(&fields, part, name)?, is_new)?)?;
    }
    delta.add(writer.finish()?);
    Ok(())
}

pub fn version_of(delta: &DeltaTable, table: &Table, key: &str) -> Result<Option<i64>> {
    let (keys, mut version) = (BTreeSet::from([key]), None);
    for file in delta.files()?.iter().filter(|file| may_hold(table, file, &keys)) {
        scan(delta, table, file, |row| version = version.max((row.key == key).then_some(row.version)))?;
    }
    Ok(version)
}

/// The keys in one file of a table that another table lacks.
pub fn keys_lacking(
    (delta, table): (&DeltaTable, &Table),
    file: &Add,
    (other_delta, other): (&DeltaTable, &Table),
) -> Result<HashSet<String>> {
    let mut keys = HashSet::new();
    scan(delta, table, file, |row| keys.extend([row.key.to_owned()]))?;
    for file in other_delta.files()? {
        scan(other_delta, other, &file, |row| _ = keys.remove(row.key))?;
    }
    Ok(keys)
}
