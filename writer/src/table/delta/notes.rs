//! The bookkeeping, as a small Delta table that is rewritten whole.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use spoke_proto::{ColumnType, Context, Result};
use spoke_warehouse::arrow::text;
use spoke_warehouse::delta::DeltaTable;

use crate::table::store::Swap;

pub const COLUMNS: [(&str, ColumnType); 2] = [("name", ColumnType::Text), ("note", ColumnType::Text)];

type Notes = BTreeMap<String, String>;

pub fn read(table: &DeltaTable) -> Result<Notes> {
    let mut notes = Notes::new();
    for file in table.files()? {
        table.open(&file)?.scan(&|_| true, &mut |batch| {
            if let [Some(names), Some(texts)] = COLUMNS.map(|(name, _)| batch.column_by_name(name)) {
                notes.extend((0..batch.num_rows()).map(|row| (text(names, row), text(texts, row))));
            }
            Ok(())
        })?;
    }
    Ok(notes)
}

/// Commits `change` on top of whatever other writers commit meanwhile, unless the notes lose their old texts or
/// `change` declines.
fn commit_if_current(
    table: &mut DeltaTable,
    swaps: &[Swap],
    mut change: impl FnMut(&mut DeltaTable, Notes) -> Result<bool>,
) -> Result<bool> {
    loop {
        let notes = read(table)?;
        let is_current =
            table.version().is_some() && swaps.iter().all(|swap| notes.get(&swap.name) == swap.old.as_ref());
        if !is_current || !change(table, notes)? {
            return Ok(false);
        }
        if table.commit()? {
            return Ok(true);
        }
        table.refresh()?;
    }
}

/// Announces that rows are about to be committed for these notes. Returns the reservation's number.
pub fn reserve(table: &mut DeltaTable, swaps: &[Swap]) -> Result<Option<i64>> {
    let reserved = commit_if_current(table, swaps, |table, _| {
        let number = table.version().map_or(0, |version| version + 1);
        swaps.iter().for_each(|swap| table.set_transaction(&swap.name, number));
        Ok(true)
    })?;
    Ok(table.version().filter(|_| reserved))
}

pub fn swap(table: &mut DeltaTable, swaps: &[Swap], reservation: Option<i64>) -> Result<bool> {
    commit_if_current(table, swaps, |table, mut notes| {
        if reservation.is_some() && swaps.iter().any(|swap| table.transaction(&swap.name) != reservation) {
            return Ok(false);
        }
        notes.extend(swaps.iter().map(|swap| (swap.name.clone(), swap.new.clone())));
        let columns = [StringArray::from_iter_values(notes.keys()), StringArray::from_iter_values(notes.values())];
        let columns = COLUMNS.iter().zip(columns).map(|((name, _), texts)| (name, Arc::new(texts) as ArrayRef));
        let batch = RecordBatch::try_from_iter(columns).or_failed("could not encode the bookkeeping")?;
        let mut writer = table.writer(batch.schema().fields());
        writer.write(&batch)?;
        table.files()?.iter().for_each(|file| table.remove(file));
        table.add(writer.finish()?);
        Ok(true)
    })
}
