//! Folding a producer's layout into a public schema that only grows.
//!
//! A column never changes its name or type. When `amount` is retyped to text, the stream gains `amount__text`, and
//! `amount` goes on holding every value that still reads as a number. So old consumers, views and queries keep
//! working, and no column is ever stale.

use std::collections::{HashMap, HashSet};

use crate::{Column, ColumnType, Row, Schema, Value};

/// Moves rows from a layout's positions to the public schema's.
#[derive(Clone, Debug)]
pub struct Projection {
    /// By layout position.
    positions: Vec<usize>,
    in_order: bool,
    other_types: Vec<OtherType>,
}

/// A public column filled from a source column that now has another type.
#[derive(Clone, Debug)]
struct OtherType {
    source: String,
    from: usize,
    to: usize,
    ty: ColumnType,
}

impl Schema {
    /// Appends the layout's new and retyped columns and takes its key. Doing it again changes nothing.
    pub fn evolve(&mut self, layout: &Schema) -> Projection {
        let mut by_source: HashMap<String, Vec<usize>> = HashMap::new();
        for (at, column) in self.columns.iter().enumerate() {
            by_source.entry(column.source().to_owned()).or_default().push(at);
        }
        let mut taken: HashSet<String> = self.columns.iter().map(|column| column.name.clone()).collect();
        let (mut positions, mut other_types) = (Vec::with_capacity(layout.columns.len()), Vec::new());
        for (from, column) in layout.columns.iter().enumerate() {
            let mut same_type = None;
            for &to in by_source.get(&column.name).into_iter().flatten() {
                match self.columns[to].ty {
                    ty if ty == column.ty => same_type = Some(to),
                    ty => other_types.push(OtherType { source: column.name.clone(), from, to, ty }),
                }
            }
            positions.push(same_type.unwrap_or_else(|| self.append(column, &mut taken)));
        }
        self.key = layout.key.iter().map(|&at| positions[at]).collect();
        (self.kind, self.append_only) = (layout.kind, layout.append_only);
        let in_order = positions.iter().enumerate().all(|(from, &to)| from == to);
        Projection { positions, in_order, other_types }
    }

    /// The source columns that this public schema has and the layout lacks.
    pub fn absent_from(&self, layout: &Schema) -> Vec<String> {
        let present: HashSet<&str> = layout.columns.iter().map(|column| column.name.as_str()).collect();
        let sources = self.columns.iter().filter(|column| column.retypes.is_none()).map(Column::source);
        sources.filter(|name| !present.contains(name)).map(str::to_owned).collect()
    }

    fn append(&mut self, column: &Column, taken: &mut HashSet<String>) -> usize {
        let mut name = column.name.clone();
        while !taken.insert(name.clone()) {
            name = format!("{name}__{}", column.ty.name());
        }
        let retypes = (name != column.name).then(|| column.name.clone());
        self.columns.push(Column { name, ty: column.ty, retypes });
        self.columns.len() - 1
    }

    /// Whether every value of the row has a column here, of its own type, in order.
    pub fn fits(&self, row: &Row) -> bool {
        row.iter().is_sorted_by(|a, b| a.0 < b.0)
            && row.iter().all(|(at, value)| self.columns.get(at).is_some_and(|column| column.ty == value.ty()))
    }
}

impl Projection {
    /// The row must [fit](Schema::fits) the layout.
    pub fn apply(&self, row: Row) -> Row {
        if self.in_order && self.other_types.is_empty() {
            return row;
        }
        let converted: Vec<_> = self.other_types.iter().filter_map(|other| other.convert(&row)).collect();
        row.into_iter().map(|(at, value)| (self.positions[at], value)).chain(converted).collect()
    }
}

impl OtherType {
    fn convert(&self, row: &Row) -> Option<(usize, Value)> {
        let text = match row.get(self.from) {
            Some(value) => value.to_string(),
            None => row.unparsed().remove(&self.source)?,
        };
        Some((self.to, Value::parse(self.ty, &text)?))
    }
}
