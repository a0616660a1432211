//! What a commit says, and the state that commits add up to. No I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use spoke_proto::time::now_ms;
use spoke_proto::{ColumnType, Context, Error, Result};

const READABLE: [&str; 5] = ["columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "vacuumProtocolCheck"];
/// Each asks nothing of a writer until a property or a file puts it to use.
const WRITABLE: [&str; 5] = ["appendOnly", "deletionVectors", "invariants", "timestampNtz", "vacuumProtocolCheck"];

/// One line of a commit, or one row of a checkpoint. It has one of these, or something that does not matter here.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Action {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meta_data: Option<Metadata>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub txn: Option<Txn>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub add: Option<Add>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remove: Option<Remove>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Protocol {
    pub min_reader_version: i32,
    pub min_writer_version: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    reader_features: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    writer_features: Option<Vec<String>>,
}

impl Protocol {
    /// Every engine reads and writes it.
    pub const PLAIN: Self =
        Self { min_reader_version: 1, min_writer_version: 2, reader_features: None, writer_features: None };
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    id: String,
    name: Option<String>,
    description: Option<String>,
    format: Json,
    schema_string: String,
    pub(super) partition_columns: Vec<String>,
    #[serde(default)]
    configuration: BTreeMap<String, Option<String>>,
    created_time: Option<i64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeltaColumn {
    pub name: String,
    #[serde(rename = "type")]
    pub(super) ty: Json,
    nullable: bool,
    #[serde(default)]
    pub(super) metadata: BTreeMap<String, Json>,
}

impl Metadata {
    /// With no columns yet.
    pub fn new(properties: &[(&str, &str)]) -> Self {
        Self {
            id: uuid::Uuid::new_v4().to_string(),
            format: json!({ "provider": "parquet", "options": {} }),
            schema_string: json!({ "type": "struct", "fields": [] }).to_string(),
            configuration: properties.iter().map(|&(key, value)| (key.to_owned(), Some(value.to_owned()))).collect(),
            created_time: Some(now_ms()),
            ..Self::default()
        }
    }

    pub fn columns(&self) -> Result<Vec<DeltaColumn>> {
        #[derive(Deserialize)]
        struct Struct {
            fields: Vec<DeltaColumn>,
        }
        Ok(serde_json::from_str::<Struct>(&self.schema_string)
            .or_failed("a Delta table's schema is unreadable")?
            .fields)
    }

    /// With the columns that `keep` picks, and then these.
    pub fn reshaped<'a>(
        &self,
        keep: impl Fn(&str) -> bool,
        added: impl IntoIterator<Item = (&'a str, ColumnType)>,
    ) -> Result<Self> {
        let column = |(name, ty): (&str, ColumnType)| {
            let ty = match ty {
                ColumnType::Text | ColumnType::Json => "string",
                ColumnType::Number => "decimal(38,9)",
                ColumnType::Integer => "long",
                ColumnType::Bool => "boolean",
                ColumnType::Date => "date",
                ColumnType::Time => "timestamp",
            };
            DeltaColumn { name: name.to_owned(), ty: ty.into(), nullable: true, metadata: BTreeMap::new() }
        };
        let kept = self.columns()?.into_iter().filter(|column| keep(&column.name));
        let fields = Vec::from_iter(kept.chain(added.into_iter().map(column)));
        Ok(Self { schema_string: json!({ "type": "struct", "fields": fields }).to_string(), ..self.clone() })
    }

    pub fn property(&self, key: &str) -> Option<&str> {
        self.configuration.get(key)?.as_deref()
    }

    /// The time before which a retention such as `interval 7 days` keeps nothing. One not understood keeps all.
    pub(super) fn kept_since_ms(&self, retention: &str, default: &str) -> i64 {
        let text = self.property(retention).unwrap_or(default).to_lowercase();
        let length = humantime::parse_duration(text.trim_start_matches("interval").trim()).unwrap_or(Duration::MAX);
        now_ms().saturating_sub(length.as_millis().try_into().unwrap_or(i64::MAX))
    }
}

/// How far an application has got.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Txn {
    pub app_id: String,
    pub version: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Add {
    /// From the table's folder, as in a URL.
    pub path: String,
    pub(super) partition_values: BTreeMap<String, Option<String>>,
    pub size: u64,
    pub(super) modification_time: i64,
    pub(super) data_change: bool,
    pub(super) stats: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tags: Option<BTreeMap<String, Option<String>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) deletion_vector: Option<Json>,
}

impl Add {
    pub fn tag(&self, key: &str) -> Option<&str> {
        self.tags.as_ref()?.get(key)?.as_deref()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Remove {
    pub path: String,
    pub deletion_timestamp: Option<i64>,
    pub data_change: bool,
}

/// A table as of one commit.
#[derive(Debug, Default)]
pub struct Snapshot {
    pub protocol: Protocol,
    pub metadata: Metadata,
    pub transactions: BTreeMap<String, i64>,
    pub files: BTreeMap<String, Add>,
    /// When each file left, for those that readers of older versions may still want.
    pub removed: BTreeMap<String, i64>,
}

impl Snapshot {
    pub fn apply(&mut self, mut actions: Vec<Action>) {
        // A commit has no order, and may remove a file to add it again with another deletion vector.
        for remove in actions.iter_mut().filter_map(|action| action.remove.take()) {
            self.files.remove(&remove.path);
            self.removed.insert(remove.path, remove.deletion_timestamp.unwrap_or(0));
        }
        for Action { protocol, meta_data, txn, add, .. } in actions {
            if let Some(protocol) = protocol {
                self.protocol = protocol;
            }
            if let Some(metadata) = meta_data {
                self.metadata = metadata;
            }
            self.transactions.extend(txn.map(|txn| (txn.app_id, txn.version)));
            if let Some(add) = add {
                self.removed.remove(&add.path);
                self.files.insert(add.path.clone(), add);
            }
        }
    }

    /// The actions that add up to it.
    pub fn actions(&self) -> Vec<Action> {
        let txn = |(app_id, &version): (&String, _)| Txn { app_id: app_id.clone(), version };
        let remove =
            |(path, &ms)| Remove { path: String::clone(path), deletion_timestamp: Some(ms), data_change: false };
        let add = |add: &Add| Add { data_change: false, ..add.clone() };
        let mut actions = vec![
            Action { protocol: Some(self.protocol.clone()), ..Action::default() },
            Action { meta_data: Some(self.metadata.clone()), ..Action::default() },
        ];
        actions.extend(self.transactions.iter().map(|one| Action { txn: Some(txn(one)), ..Action::default() }));
        actions.extend(self.files.values().map(|one| Action { add: Some(add(one)), ..Action::default() }));
        actions.extend(self.removed.iter().map(|one| Action { remove: Some(remove(one)), ..Action::default() }));
        actions
    }

    pub fn check_readable(&self) -> Result<()> {
        let version = self.protocol.min_reader_version;
        let lacking = unknown(&self.protocol.reader_features, &READABLE);
        match lacking.or((version > 3).then(|| format!("reader version {version}"))) {
            Some(feature) => Err(Error::settings(format!("the Delta table uses {feature}, which Spoke cannot read"))
                .hint("Drop that feature from the table, or read a copy without it.")),
            None if self.files.values().any(|file| file.deletion_vector.is_some()) => {
                Err(Error::settings("the Delta table has deletion vectors, which Spoke cannot read")
                    .hint("Set delta.enableDeletionVectors to false on it, and run REORG TABLE … APPLY (PURGE)."))
            }
            None => Ok(()),
        }
    }

    pub fn check_writable(&self) -> Result<()> {
        self.check_readable()?;
        let (version, metadata) = (self.protocol.min_writer_version, &self.metadata);
        let obstacle = match () {
            () if ![1, 2, 7].contains(&version) => Some(format!("writer version {version}")),
            () if !metadata.partition_columns.is_empty() => Some("partitions".to_owned()),
            () if metadata.property("delta.appendOnly") == Some("true") => Some("delta.appendOnly".to_owned()),
            () if metadata.schema_string.contains("delta.invariants") => Some("invariants".to_owned()),
            () => unknown(&self.protocol.writer_features, &WRITABLE),
        };
        obstacle.map_or(Ok(()), |obstacle| {
            Err(Error::failed(format!("the Delta table now uses {obstacle}, which Spoke cannot write"))
                .hint("Undo that change, or delete the table's folder, and Spoke refills it."))
        })
    }
}

fn unknown(features: &Option<Vec<String>>, known: &[&str]) -> Option<String> {
    features.iter().flatten().find(|feature| !known.contains(&feature.as_str())).cloned()
}
