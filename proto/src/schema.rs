//! The columns and key of a stream.
//!
//! A producer declares a *layout*: the columns as its source has them today. The processor folds each layout into
//! the stream's *public* schema with [`Schema::evolve`], which only ever appends. Both are a [`Schema`].

mod evolve;
mod key;

pub use evolve::Projection;
use serde::{Deserialize, Serialize};

use crate::{ColumnType, Row};

/// The position of `_version` in every schema.
pub const VERSION: usize = 0;
/// The position of `_unparsed` in every schema.
pub const UNPARSED: usize = 1;

/// A row that sets these two text columns was made from that record, and is removed when the record is erased.
pub const SOURCE_STREAM: &str = "_source_stream";
pub const SOURCE_ID: &str = "_source_id";

/// How long HubSpot keeps an archived record. One that goes sooner was erased.
pub const BIN_MS: i64 = 90 * crate::time::DAY_MS;

/// Positions in the schema of an object.
pub mod object {
    pub const ID: usize = 2;
    pub const CREATED_AT: usize = 3;
    pub const UPDATED_AT: usize = 4;
    /// Always set.
    pub const ARCHIVED: usize = 5;
    pub const ARCHIVED_AT: usize = 6;
    /// Always set on a public row. The processor owns it and `MERGED_INTO`.
    pub const MERGED: usize = 7;
    pub const MERGED_INTO: usize = 8;
    pub const FIRST_PROPERTY: usize = 9;
}

/// Positions in the schema of a link.
pub mod link {
    pub const FROM_ID: usize = 2;
    pub const TO_ID: usize = 3;
    pub const IS_PRIMARY: usize = 4;
    /// A sorted JSON array of text.
    pub const LABELS: usize = 5;
    /// A sorted JSON array of numbers.
    pub const TYPE_IDS: usize = 6;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StreamKind {
    Object,
    Link,
    /// Any other HubSpot stream: owners, forms, property history.
    Listing,
    Model,
    Query,
    /// What an HTTP target was answered.
    Replies,
    Rejects,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub ty: ColumnType,
    /// Set on a column that a retyped property added: that property's name.
    pub retypes: Option<String>,
}

impl Column {
    pub fn new(name: impl Into<String>, ty: ColumnType) -> Self {
        Self { name: name.into(), ty, retypes: None }
    }

    /// The property or source column that fills this one.
    pub fn source(&self) -> &str {
        self.retypes.as_deref().unwrap_or(&self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema {
    pub stream: String,
    pub kind: StreamKind,
    /// Rows are only added (or erased), and the topic expires instead of compacting.
    pub append_only: bool,
    pub columns: Vec<Column>,
    /// Positions of the key's columns. Empty for a query with a single row.
    pub key: Vec<usize>,
}

impl Schema {
    /// Where a producer's columns begin, after `_version` and `_unparsed`.
    pub const FIRST_COLUMN: usize = 2;

    /// `key` counts from the first of `columns`, which is at [`Self::FIRST_COLUMN`] in a row.
    pub fn new(
        stream: impl Into<String>,
        kind: StreamKind,
        columns: impl IntoIterator<Item = Column>,
        key: &[usize],
    ) -> Self {
        let own = [Column::new("_version", ColumnType::Integer), Column::new("_unparsed", ColumnType::Json)];
        Self {
            stream: stream.into(),
            kind,
            append_only: false,
            columns: own.into_iter().chain(columns).collect(),
            key: key.iter().map(|at| at + Self::FIRST_COLUMN).collect(),
        }
    }

    pub fn object(stream: impl Into<String>, properties: impl IntoIterator<Item = Column>) -> Self {
        use ColumnType::{Bool, Text, Time};
        let own = columns([
            ("_id", Text),
            ("_created_at", Time),
            ("_updated_at", Time),
            ("_archived", Bool),
            ("_archived_at", Time),
            ("_merged", Bool),
            ("_merged_into", Text),
        ]);
        Self::new(stream, StreamKind::Object, own.chain(properties), &[0])
    }

    pub fn link(from: &str, to: &str) -> Self {
        use ColumnType::{Bool, Json, Text};
        let own =
            columns([("from_id", Text), ("to_id", Text), ("is_primary", Bool), ("labels", Json), ("type_ids", Json)]);
        Self::new(format!("{from}_to_{to}"), StreamKind::Link, own, &[0, 1])
    }

    #[must_use]
    pub fn append_only(mut self) -> Self {
        self.append_only = true;
        self
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    /// Whether a row belongs in the live view: neither archived nor merged away.
    pub fn is_live(&self, row: &Row) -> bool {
        self.kind != StreamKind::Object || !(row.flag(object::ARCHIVED) || row.flag(object::MERGED))
    }

    /// Positions as people want to read them: the key, the data, then Spoke's own columns.
    pub fn display_order(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.columns.len()).collect();
        order.sort_by_key(|at| (!self.key.contains(at), self.columns[*at].name.starts_with('_'), *at <= UNPARSED));
        order
    }
}

/// Columns from a table of names and types.
pub fn columns<'a>(table: impl IntoIterator<Item = (&'a str, ColumnType)>) -> impl Iterator<Item = Column> {
    table.into_iter().map(|(name, ty)| Column::new(name, ty))
}
