//! Sparse rows as Arrow's columns.

use arrow_array::RecordBatch;
use spoke_proto::{Context, Result, Row};
use spoke_warehouse::arrow::array_of;

use super::plan::Field;

/// `fields` are in order, and have every column that the rows set.
pub fn record_batch(fields: &[&Field], rows: &[Row], name: fn(&Field) -> String) -> Result<RecordBatch> {
    let mut unread = Vec::from_iter(rows.iter().map(|row| row.iter().peekable()));
    let columns = fields.iter().map(|field| {
        let values = unread.iter_mut().map(|row| row.next_if(|(at, _)| *at == field.at).map(|(_, value)| value));
        (name(field), array_of(field.ty, values), true)
    });
    RecordBatch::try_from_iter_with_nullable(columns).or_failed("could not make a batch of the rows")
}
