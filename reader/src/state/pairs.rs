//! The links that are held, by either end.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use spoke_proto::raw::{Entry, Origin};
use spoke_proto::schema::link;
use spoke_proto::{Result, Row, Schema};

use super::Ledger;
use super::keys::Table;

/// From id and to id.
pub type Pair = [u64; 2];

/// The queue of a link's `to` records whose `from` records must be found.
pub fn reverse_queue(stream: &str) -> String {
    format!("{stream}.reverse")
}

/// The hashes of the links whose `from` is in the range.
pub fn held(ledger: &Ledger, layout: &Schema, from: Range<u64>) -> Result<BTreeMap<Pair, u64>> {
    Ok(ledger.entries(Table::Pairs, &layout.stream, from, usize::MAX)?.into_iter().collect())
}

pub fn put(ledger: &mut Ledger, layout: &Arc<Schema>, [from, to]: Pair, hash: u64, row: Row, origin: Origin) {
    ledger.declare(layout);
    ledger.send(&Entry::Put { stream: layout.stream.clone(), row, origin });
    ledger.put(Table::Pairs.key(&layout.stream, &[from, to]), &hash);
    ledger.put(Table::ReversePairs.key(&layout.stream, &[to, from]), &());
}

pub fn remove(ledger: &mut Ledger, layout: &Arc<Schema>, [from, to]: Pair) {
    ledger.declare(layout);
    ledger.send(&Entry::Remove { stream: layout.stream.clone(), key: layout.key_of(&key_row([from, to])) });
    ledger.delete(Table::Pairs.key(&layout.stream, &[from, to]));
    ledger.delete(Table::ReversePairs.key(&layout.stream, &[to, from]));
}

pub fn remove_from(ledger: &mut Ledger, layout: &Arc<Schema>, from: u64) -> Result<()> {
    held(ledger, layout, only(from))?.into_keys().for_each(|pair| remove(ledger, layout, pair));
    Ok(())
}

pub fn remove_to(ledger: &mut Ledger, layout: &Arc<Schema>, to: u64) -> Result<()> {
    for ([to, from], ()) in ledger.entries(Table::ReversePairs, &layout.stream, only(to), usize::MAX)? {
        remove(ledger, layout, [from, to]);
    }
    Ok(())
}

pub fn key_row([from, to]: Pair) -> Row {
    let mut row = Row::with_capacity(5);
    row.set(link::FROM_ID, from.to_string());
    row.set(link::TO_ID, to.to_string());
    row
}

pub fn only(id: u64) -> Range<u64> {
    id..id.saturating_add(1)
}
