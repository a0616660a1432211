//! Picks a sync's columns out of a stream's rows.

use spoke_proto::names::did_you_mean;
use spoke_proto::schema::UNPARSED;
use spoke_proto::{ColumnType, Error, Result, Row, Schema, Value};

use super::mapping::Cells;

pub struct Columns {
    /// Each name, with the positions that may hold its value, best first. A retyped column has several.
    columns: Vec<(String, Vec<usize>)>,
}

impl Columns {
    /// `absent` are the columns that the schema still has and the stream's producer does not.
    pub fn new(names: &[&str], schema: &Schema, absent: &[String]) -> Result<Self> {
        let present =
            || schema.columns.iter().enumerate().filter(|(_, it)| !absent.iter().any(|gone| gone == it.source()));
        let column = |name: &&str| {
            let mut positions: Vec<usize> =
                present().filter(|(_, it)| it.source() == *name).map(|(at, _)| at).collect();
            // Text holds any value whole.
            positions.sort_by_key(|&at| (schema.columns[at].ty != ColumnType::Text, usize::MAX - at));
            if positions.is_empty() {
                let suggestion = did_you_mean(name, present().map(|(_, column)| column.source()));
                return Err(Error::settings(format!("\"{}\" has no column \"{name}\"{suggestion}", schema.stream))
                    .hint("Add the column to it, or take the column out of the sync. Nothing is sent until then."));
            }
            Ok((name.to_string(), positions))
        };
        Ok(Self { columns: names.iter().map(column).collect::<Result<_>>()? })
    }

    /// A value that did not fit its column's type is text here. As null, it would clear the property.
    pub fn cells(&self, row: &Row) -> Cells {
        let unparsed = row.get(UNPARSED).map(|_| row.unparsed()).unwrap_or_default();
        let cell = |(name, positions): &(String, Vec<usize>)| {
            positions
                .iter()
                .find_map(|&at| row.get(at))
                .cloned()
                .or_else(|| unparsed.get(name).cloned().map(Value::Text))
        };
        self.columns.iter().map(cell).collect()
    }
}
