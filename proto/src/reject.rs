//! The `rejects` stream: rows set aside, by any stage, until they succeed or leave.

use crate::raw::{Entry, Origin};
use crate::schema::{SOURCE_ID, SOURCE_STREAM, columns};
use crate::{ColumnType, Row, Schema, StreamKind, Value};

pub const STREAM: &str = "rejects";
/// More of a value than this does not help to find the cause, and its size may be the cause.
const VALUE_BYTES: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reject {
    /// Who set it aside, as in the settings: `syncs.health`, `models.usage`, `targets.local`, `queries.won`,
    /// `reader.contacts`.
    pub source: String,
    /// The row's key there.
    pub key: String,
    /// A short, stable word to filter by, such as `invalid_option` or `review`.
    pub code: String,
    pub reason: String,
    pub column: Option<String>,
    pub value: Option<String>,
    /// The object and id of the HubSpot record concerned. Erasing that record removes the reject.
    pub record: Option<(String, String)>,
}

/// Send it as an [`Entry::Layout`] before the first reject of each run.
pub fn layout() -> Schema {
    let names = ["source", "key", "code", "reason", "column", "value", SOURCE_STREAM, SOURCE_ID];
    Schema::new(STREAM, StreamKind::Rejects, columns(names.map(|name| (name, ColumnType::Text))), &[0, 1])
}

fn row_of(texts: impl IntoIterator<Item = Option<String>>) -> Row {
    (Schema::FIRST_COLUMN..).zip(texts).filter_map(|(at, text)| Some((at, Value::Text(text?)))).collect()
}

impl Reject {
    pub fn into_entry(self) -> Entry {
        let value = self.value.map(|value| value[..value.floor_char_boundary(VALUE_BYTES)].to_owned());
        let (stream, id) = self.record.unzip();
        let always = [self.source, self.key, self.code, self.reason].map(Some);
        let row = row_of(always.into_iter().chain([self.column, value, stream, id]));
        Entry::Put { stream: STREAM.to_owned(), row, origin: Origin::Change }
    }

    /// The entry that takes a row off the list.
    pub fn cleared(source: &str, key: &str) -> Entry {
        let row = row_of([Some(source.to_owned()), Some(key.to_owned())]);
        Entry::Remove { stream: STREAM.to_owned(), key: layout().key_of(&row) }
    }

    pub fn from_row(row: &Row) -> Self {
        let [source, key, code, reason, column, value, stream, id] =
            std::array::from_fn(|at| row.text(Schema::FIRST_COLUMN + at).map(str::to_owned));
        let [source, key, code, reason] = [source, key, code, reason].map(Option::unwrap_or_default);
        Self { source, key, code, reason, column, value, record: stream.zip(id) }
    }
}
