//! Events as bytes: Avro under either framing, and JSON.

mod avro;
mod avro_schema;
mod json;

pub use avro_schema::{avro_schema, confluent_prefix, single_object_prefix};
pub use json::write_row as write_json_row;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::catalog::CatalogEntry;
use crate::{Error, Event, Schema};

/// `source.format` of every event.
pub const EVENT_FORMAT: i64 = 1;
const CONNECTOR: &str = "spoke";

/// How events are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EventFormat {
    #[default]
    Avro,
    Json,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DecodeError {
    /// Written under a schema that this catalog entry lacks: read the catalog again. If it stays, it is foreign.
    UnknownSchema,
    Invalid(Error),
}

impl From<Error> for DecodeError {
    fn from(error: Error) -> Self {
        Self::Invalid(error)
    }
}

impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::UnknownSchema => Error::failed("the message has a schema that this pipeline never wrote"),
            DecodeError::Invalid(error) => error,
        }
    }
}

fn malformed() -> DecodeError {
    Error::failed("the message is not a change event of this stream").into()
}

/// Writes and reads the events of one stream, at one version of its catalog entry.
#[derive(Clone, Debug)]
pub struct Codec {
    pipeline: String,
    entry: CatalogEntry,
    positions: std::collections::HashMap<String, usize>,
}

impl Codec {
    pub fn new(pipeline: &str, entry: CatalogEntry) -> Self {
        let positions = entry.schema.columns.iter().enumerate().map(|(at, column)| (column.name.clone(), at)).collect();
        Self { pipeline: pipeline.to_owned(), entry, positions }
    }

    pub fn entry(&self) -> &CatalogEntry {
        &self.entry
    }

    pub fn schema(&self) -> &Schema {
        &self.entry.schema
    }

    /// [`Schema::position`], without the search.
    pub fn position(&self, column: &str) -> Option<usize> {
        self.positions.get(column).copied()
    }

    /// The event's rows must [fit](Schema::fits) the schema. Avro takes the entry's last version.
    ///
    /// # Panics
    /// For Avro, if that version does not have all of the schema's columns: register the schema first.
    pub fn encode(&self, format: EventFormat, event: &Event) -> Vec<u8> {
        match format {
            EventFormat::Json => json::write(self, event),
            EventFormat::Avro => {
                let version = self.entry.avro_versions.last().filter(|v| v.columns == self.schema().columns.len());
                avro::write(self, &version.expect("the schema is registered before its first event").prefix, event)
            }
        }
    }

    /// Reads either format, under any schema that the stream has had.
    pub fn decode(&self, bytes: &[u8]) -> Result<Event, DecodeError> {
        if bytes.first() == Some(&b'{') {
            return json::read(self, bytes);
        }
        let mut versions = self.entry.avro_versions.iter().rev();
        let version = versions.find(|version| bytes.starts_with(&version.prefix)).ok_or(DecodeError::UnknownSchema)?;
        avro::read(self, version.columns, &bytes[version.prefix.len()..])
    }
}
