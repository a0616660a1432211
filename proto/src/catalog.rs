//! What streams exist. The processor writes an entry, keyed by the stream's name, in the same commit as the first
//! event that needs it, so a consumer that meets an unknown schema has only to read the catalog again.

use serde::{Deserialize, Serialize};

use crate::Schema;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CatalogEntry {
    pub schema: Schema,
    /// Every Avro schema that the topic may hold, oldest first. Empty while the stream has only been JSON.
    pub avro_versions: Vec<AvroVersion>,
    /// The first load is complete.
    pub loaded: bool,
    /// The sources of the columns that the producer no longer has. They stay in the schema, and are null.
    pub absent: Vec<String>,
    /// The id of the stream's topic, once one that was lost has been made anew and holds every row again.
    pub refilled_topic: Option<String>,
}

/// Columns are only appended, so a count says which of them an older schema had.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AvroVersion {
    /// The bytes that begin its messages: Confluent's five, or the ten of the single-object encoding.
    pub prefix: Vec<u8>,
    pub columns: usize,
}
