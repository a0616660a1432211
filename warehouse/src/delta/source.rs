//! A table's rows, as of one commit.

use std::collections::HashSet;

use serde_json::Value as Json;
use spoke_proto::{Column, ColumnType, Error, Result};
use tokio_util::sync::CancellationToken;

use super::actions::DeltaColumn;
use super::{DeltaTable, Folder};
use crate::source::{Cell, Output, stopped};
use crate::{Endpoint, RowSink, arrow};

const STORED_NAME: &str = "delta.columnMapping.physicalName";

pub(crate) fn read(endpoint: &Endpoint, sql: &str, stop: &CancellationToken, output: &mut Output) -> Result<()> {
    if !sql.is_empty() {
        return Err(Error::settings("a Delta table is read whole")
            .hint("Take out `sql`. To filter or reshape the rows, add a continuous query over the model."));
    }
    let mut table = DeltaTable::at(Folder::open(endpoint)?)?;
    table.refresh()?;
    if table.version().is_none() {
        return Err(Error::settings(format!("there is no Delta table at {endpoint}"))
            .hint("Point `url` at the folder that has _delta_log in it."));
    }
    table.send(&table.metadata().columns()?, stop, output)
}

impl DeltaTable {
    /// As [`crate::read`], for the columns with these names.
    pub fn read(&self, names: &[&str], sink: &mut dyn RowSink) -> Result<()> {
        let all = self.metadata().columns()?;
        let find = |name: &&str| {
            let found = all.iter().find(|column| column.name == *name).cloned();
            found.ok_or_else(|| Error::transient(format!("\"{}\" has lost its column \"{name}\"", self.name())))
        };
        let columns = names.iter().map(find).collect::<Result<Vec<_>>>()?;
        self.send(&columns, &CancellationToken::new(), &mut Output::new(sink))
    }

    fn send(&self, columns: &[DeltaColumn], stop: &CancellationToken, output: &mut Output) -> Result<()> {
        let files = self.files()?;
        output.columns(columns.iter().map(column_of).collect::<Result<_>>()?)?;
        if !output.wants_rows {
            return Ok(());
        }
        let is_mapped = self.metadata().property("delta.columnMapping.mode").is_some_and(|mode| mode != "none");
        let stored = Vec::from_iter(columns.iter().map(|column| {
            column.metadata.get(STORED_NAME).and_then(Json::as_str).filter(|_| is_mapped).unwrap_or(&column.name)
        }));
        let wanted: HashSet<&str> = stored.iter().copied().collect();
        for file in files {
            let constants = Vec::from_iter(stored.iter().map(|name| file.partition_values.get(*name)));
            self.open(&file)?.scan(&|name| wanted.contains(name), &mut |batch| {
                if stop.is_cancelled() {
                    return Err(stopped());
                }
                let arrays = Vec::from_iter(stored.iter().map(|name| batch.column_by_name(name)));
                (0..batch.num_rows()).try_for_each(|row| {
                    output.row(|at, column| {
                        Ok(match (constants[at], arrays[at].map(|array| arrow::cell(array, row))) {
                            (Some(constant), _) => constant.clone().map_or(Cell::Null, Cell::Text),
                            // The column has been widened since the file was written.
                            (_, Some(Cell::Typed(value))) if value.ty() != column.ty => Cell::Text(value.to_string()),
                            (_, cell) => cell.unwrap_or(Cell::Null),
                        })
                    })
                })
            })?;
        }
        Ok(())
    }
}

fn column_of(column: &DeltaColumn) -> Result<Column> {
    let ty = match column.ty.as_str().map(|name| name.split('(').next().unwrap_or(name)) {
        Some("string" | "binary" | "void") => ColumnType::Text,
        Some("byte" | "short" | "integer" | "long") => ColumnType::Integer,
        Some("float" | "double" | "decimal") => ColumnType::Number,
        Some("boolean") => ColumnType::Bool,
        Some("date") => ColumnType::Date,
        Some("timestamp" | "timestamp_ntz") => ColumnType::Time,
        // The names inside a mapped struct would come out as their stored ones.
        None if !column.ty.to_string().contains(STORED_NAME) => ColumnType::Json,
        _ => {
            return Err(Error::settings(format!("the column \"{}\" has a type that Spoke cannot read", column.name))
                .hint("Read a table that has it as text."));
        }
    };
    Ok(Column::new(&column.name, ty))
}
