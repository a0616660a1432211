//! Erasure, and the index by which it finds what was made from a record.
//!
//! An entry outlives the row that it leads to, since topics and history tables remember rows that have left. A
//! maintained query's row is only marked as doomed here: its query knows whether the row goes on without the record.

use spoke_proto::{Reason, Result, Row, StreamKind};

use crate::apply::take_merged_into;
use crate::store::{Made, Store, keys};

/// Notes that `made` shows a row of `stream`.
pub fn trace(store: &mut Store, (stream, key): &(String, String), made: &Made) -> Result<()> {
    let entry = keys::made(stream, key, &made.stream, &made.key);
    if store.pending.read::<Made>(&entry)?.is_some_and(|known| made.only_if_gone || !known.only_if_gone) {
        return Ok(());
    }
    // A key may itself be what must be erased, and then no entry may keep it. The source's own key is no such copy.
    if made.key != *key {
        store.pending.write(keys::source(&made.stream, &made.key, stream, key), &entry);
    }
    store.pending.write(entry, made);
    Ok(())
}

/// Removes a record, the records merged into it, and the rows made from any of them.
pub fn erase(store: &mut Store, stream: String, id: String) -> Result<()> {
    erase_all(store, vec![(stream, id)])
}

fn erase_all(store: &mut Store, mut rows: Vec<(String, String)>) -> Result<()> {
    while let Some((stream, key)) = rows.pop() {
        store.remove(&stream, &key, Some(Reason::Erased))?;
        rows.extend(take_merged_into(store, &stream, &key)?.into_iter().map(|loser| (stream.clone(), loser)));
        rows.extend(spread(store, &stream, &key, false)?);
    }
    Ok(())
}

/// Erases the past of a maintained query's key. `successor` is its row from now on, at the public schema's positions.
pub fn erase_result(store: &mut Store, query: &str, key: &str, successor: Option<Row>) -> Result<()> {
    let lives_on = successor.is_some();
    store.pending.delete(keys::doomed(query, key));
    store.wipe(query, key, successor)?;
    let made = spread(store, query, key, lives_on)?;
    erase_all(store, made)
}

/// Dooms the maintained rows that were made from an erased row, and returns the others.
fn spread(store: &mut Store, stream: &str, key: &str, lives_on: bool) -> Result<Vec<(String, String)>> {
    let mut others = Vec::new();
    for (entry, made) in store.pending.read_under::<Made>(&keys::made_from(stream, key), usize::MAX)? {
        let schema = store.stream(&made.stream).map(|stream| stream.schema());
        let is_maintained = schema.is_some_and(|schema| schema.kind == StreamKind::Query && !schema.append_only);
        // A maintained row that stays as it is would not be traced again.
        if !(is_maintained && lives_on) {
            store.pending.delete(entry);
            store.pending.delete(keys::source(&made.stream, &made.key, stream, key));
        }
        if !is_maintained {
            others.push((made.stream, made.key));
        } else if !made.only_if_gone || store.row(&made.stream, &made.key)?.is_none() {
            doom(store, &made.stream, &made.key);
        }
    }
    if !lives_on {
        for (source, entry) in store.pending.read_under(&keys::sources_of(stream, key), usize::MAX)? {
            store.pending.delete(source);
            store.pending.delete(entry);
        }
    }
    Ok(others)
}

pub fn doom(store: &mut Store, query: &str, key: &str) {
    store.pending.write(keys::doomed(query, key), key);
}

pub fn is_doomed(store: &Store, query: &str, key: &str) -> Result<bool> {
    Ok(store.pending.read::<String>(&keys::doomed(query, key))?.is_some())
}

pub fn is_any_doomed(store: &Store) -> Result<bool> {
    Ok(!store.pending.read_under::<String>(keys::DOOMED, 1)?.is_empty())
}

/// Erases all of a query's doomed keys, and returns whether it had any. If its result `is_current`, the rows that it
/// has are made of other records by now, and come back.
pub fn erase_doomed(store: &mut Store, query: &str, is_current: bool) -> Result<bool> {
    let doomed = store.pending.read_under::<String>(&keys::doomed(query, ""), usize::MAX)?;
    for (_, key) in &doomed {
        let successor = store.row(query, key)?.filter(|_| is_current);
        erase_result(store, query, key, successor)?;
    }
    Ok(!doomed.is_empty())
}
