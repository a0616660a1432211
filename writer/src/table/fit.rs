//! Fitting a row into a table's limits with nothing lost, and taking it out again. No I/O.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use spoke_proto::codec::write_json_row;
use spoke_proto::schema::UNPARSED;
use spoke_proto::{ColumnType, Context, Result, Row, Value};

use super::plan::{Own, Table};

/// Moves what the engine cannot hold to `_unparsed`, and what has no column or no room to `_overflow`.
pub fn fit(table: &Table, row: &mut Row) {
    let can_hold = table.dialect.can_hold;
    if !row.iter().all(|(_, value)| can_hold(value)) {
        keep_unparsed(table, row);
    }
    let spilled = spilled(table, row);
    if !spilled.is_empty() {
        let overflow: Row = spilled.into_iter().filter_map(|at| Some((at, row.take(at)?))).collect();
        row.set(table.at(Own::Overflow), Value::Json(write_json_row(table.schema(), &overflow)));
    }
}

fn keep_unparsed(table: &Table, row: &mut Row) {
    let mut texts = row.unparsed();
    row.take(UNPARSED);
    let unfit: Vec<usize> =
        row.iter().filter(|(_, value)| !(table.dialect.can_hold)(value)).map(|(at, _)| at).collect();
    for at in unfit {
        let name = table.schema().columns.get(at).map_or_else(|| &table.field(at).name, |column| &column.name);
        texts.extend(row.take(at).map(|value| (name.clone(), value.to_string())));
    }
    row.keep_unparsed(texts.into_iter().map(|(name, text)| (escaped(name), escaped(text))));
}

/// Text with a NUL becomes its JSON literal, quotes included.
fn escaped(text: String) -> String {
    if text.contains('\0') { serde_json::Value::from(text).to_string() } else { text }
}

fn unescaped(text: String) -> String {
    serde_json::from_str::<String>(&text).ok().filter(|inner| inner.contains('\0')).unwrap_or(text)
}

/// The columns that go to `_overflow`. Where the row is too large, the earlier ones keep their place.
fn spilled(table: &Table, row: &Row) -> Vec<usize> {
    let mut room = table.dialect.row_limit.as_ref().map(|limit| (limit.bytes, limit.cost));
    let mut stays = |at, value| {
        let Some((bytes, cost)) = &mut room else { return true };
        let left = bytes.checked_sub(cost(value));
        *bytes = left.unwrap_or(0);
        left.is_some() || table.is_essential(at)
    };
    row.iter().filter(|&(at, value)| !(table.is_placed(at) && stays(at, value))).map(|(at, _)| at).collect()
}

/// The stream's row, from one that was read from the table and has its values at their fields' `at`.
pub fn restore(table: &Table, mut row: Row) -> Result<Row> {
    let (codec, columns) = (table.codec(), &table.schema().columns);
    let overflow = row.take(table.at(Own::Overflow));
    for own in Own::ALL {
        row.take(table.at(own));
    }
    if let Some(json) = overflow.as_ref().and_then(Value::as_str) {
        let values: BTreeMap<String, &RawValue> = serde_json::from_str(json).or_failed("_overflow is not an object")?;
        for (at, json) in values.into_iter().filter_map(|(name, json)| Some((codec.position(&name)?, json.get()))) {
            let quoted = (columns[at].ty != ColumnType::Json).then(|| serde_json::from_str::<String>(json).ok());
            if let Some(value) = Value::parse(columns[at].ty, quoted.flatten().as_deref().unwrap_or(json)) {
                row.set(at, value);
            }
        }
    }
    let texts = row.unparsed();
    row.take(UNPARSED);
    let mut unparsed = Vec::new();
    for (name, text) in texts.into_iter().map(|(name, text)| (unescaped(name), unescaped(text))) {
        match codec.position(&name).and_then(|at| Some((at, Value::parse(columns[at].ty, &text)?))) {
            Some((at, value)) if !(table.dialect.can_hold)(&value) => row.set(at, value),
            _ => unparsed.push((name, text)),
        }
    }
    row.keep_unparsed(unparsed);
    Ok(row)
}

/// The columns in which two rows differ, leaving out `_version`. A target may reorder and respace JSON.
pub fn differing_columns(one: &Row, other: &Row) -> Vec<usize> {
    let json = |row: &Row, at| match row.get(at) {
        Some(Value::Json(text)) => serde_json::from_str::<serde_json::Value>(text).ok(),
        _ => None,
    };
    let mut columns = one.changed_from(other);
    columns.retain(|&at| json(one, at).is_none_or(|value| Some(value) != json(other, at)));
    columns
}
