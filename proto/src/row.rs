//! Sparse rows: a real contact sets 55 of its 400 properties.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Value;
use crate::schema::{UNPARSED, VERSION};

/// A row past this size is set aside. An event holds two rows, and topics allow for that.
pub const MAX_ROW_BYTES: usize = 4 << 20;

/// The values that are set, in the order of their columns' positions in a [`Schema`](crate::Schema).
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Row(Vec<(usize, Value)>);

impl Row {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn with_capacity(values: usize) -> Self {
        Self(Vec::with_capacity(values))
    }

    pub fn get(&self, column: usize) -> Option<&Value> {
        self.find(column).ok().map(|at| &self.0[at].1)
    }

    pub fn text(&self, column: usize) -> Option<&str> {
        self.get(column)?.as_str()
    }

    /// Whether a boolean column is set and true.
    pub fn flag(&self, column: usize) -> bool {
        self.get(column) == Some(&Value::Bool(true))
    }

    /// Sets a column. Empty text clears it. Quickest in ascending order.
    pub fn set(&mut self, column: usize, value: impl Into<Value>) {
        let value = value.into();
        if value.as_str() == Some("") {
            self.take(column);
        } else if self.0.last().is_none_or(|(last, _)| *last < column) {
            self.0.push((column, value));
        } else {
            match self.find(column) {
                Ok(at) => self.0[at].1 = value,
                Err(at) => self.0.insert(at, (column, value)),
            }
        }
    }

    pub fn take(&mut self, column: usize) -> Option<Value> {
        self.find(column).ok().map(|at| self.0.remove(at).1)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (usize, &Value)> {
        self.0.iter().map(|(column, value)| (*column, value))
    }

    /// `_version`, which the processor sets. 0 on a raw row.
    pub fn version(&self) -> i64 {
        match self.get(VERSION) {
            Some(Value::Integer(version)) => *version,
            _ => 0,
        }
    }

    /// The columns whose values differ, in order, leaving out `_version`.
    pub fn changed_from(&self, before: &Row) -> Vec<usize> {
        let set = self.iter().filter(|(column, value)| before.get(*column) != Some(value));
        let cleared = before.iter().filter(|(column, _)| self.get(*column).is_none());
        let mut changed: Vec<usize> = set.chain(cleared).map(|(column, _)| column).filter(|&c| c != VERSION).collect();
        changed.sort_unstable();
        changed
    }

    /// `_unparsed`: names, and the text that did not fit their type.
    pub fn unparsed(&self) -> BTreeMap<String, String> {
        self.text(UNPARSED).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    /// Adds to `_unparsed`.
    pub fn keep_unparsed(&mut self, texts: impl IntoIterator<Item = (String, String)>) {
        let mut unparsed = self.unparsed();
        unparsed.extend(texts);
        if !unparsed.is_empty() {
            self.set(UNPARSED, Value::Json(serde_json::json!(unparsed).to_string()));
        }
    }

    /// Roughly the bytes that the row takes in memory or encoded, for bounding batches.
    pub fn size(&self) -> usize {
        self.iter().map(|(_, value)| 24 + value.as_str().map_or(0, str::len)).sum()
    }

    fn find(&self, column: usize) -> Result<usize, usize> {
        self.0.binary_search_by_key(&column, |(column, _)| *column)
    }
}

/// From values in any order. Empty text is left out, and a repeated column keeps its first value.
impl FromIterator<(usize, Value)> for Row {
    fn from_iter<I: IntoIterator<Item = (usize, Value)>>(values: I) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.retain(|(_, value)| value.as_str() != Some(""));
        values.sort_by_key(|(column, _)| *column);
        values.dedup_by_key(|(column, _)| *column);
        Self(values)
    }
}

impl IntoIterator for Row {
    type Item = (usize, Value);
    type IntoIter = std::vec::IntoIter<(usize, Value)>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
