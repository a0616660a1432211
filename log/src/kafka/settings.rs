//! The `[kafka]` section.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use spoke_proto::codec::EventFormat;
use spoke_proto::settings::Secret;
use spoke_proto::{Error, Result};

/// The Kafka cluster that carries the pipeline. Leave it out to use the embedded log.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KafkaSettings {
    /// Brokers to start from, as `host:port`, separated by commas.
    pub brokers: String,
    /// The URL of a Confluent-compatible schema registry. Without one, Avro schemas go in a topic.
    pub schema_registry: Option<String>,
    /// The user or API key, for a registry with basic authentication.
    pub schema_registry_user: Option<String>,
    /// That user's password or secret.
    pub schema_registry_password: Option<Secret>,
    /// A PEM file of the authorities that sign the registry's certificate, beside those of the system.
    pub schema_registry_ca_certificate: Option<PathBuf>,
    /// How events are written.
    #[serde(default)]
    pub format: EventFormat,
    /// Properties for librdkafka, such as `"security.protocol"` and `"sasl.password"`. Values are never printed.
    #[serde(default)]
    pub options: BTreeMap<String, Secret>,
    /// Partitions of each new public topic, which bound how many writers can share a stream. The default is 3.
    pub partitions: Option<NonZeroU16>,
    /// Replicas of each new topic. The default is 3, or as many as a smaller cluster has brokers.
    pub replication: Option<NonZeroU16>,
    /// Kafka's own settings for each new topic, over Spoke's, for a provider that limits `"max.message.bytes"`, say.
    #[serde(default)]
    pub topic_options: BTreeMap<String, String>,
}

impl KafkaSettings {
    pub fn new(brokers: impl Into<String>) -> Self {
        Self { brokers: brokers.into(), ..Self::default() }
    }

    /// Starts relative paths from the settings' folder, and reads the options that are given as `KEY_file`.
    pub fn anchored(mut self, base_dir: &Path) -> Result<Self> {
        self.schema_registry_ca_certificate = self.schema_registry_ca_certificate.map(|path| base_dir.join(path));
        for (key, value) in std::mem::take(&mut self.options) {
            let path = base_dir.join(value.expose());
            if let Some(name) = key.strip_suffix("_file") {
                let text = std::fs::read_to_string(&path).map_err(|cause| {
                    Error::settings(format!("could not read the file of the Kafka option \"{key}\"")).detail(cause)
                })?;
                self.options.insert(name.to_owned(), Secret::new(text.trim_start_matches('\u{feff}')));
            } else if key.starts_with("ssl.") && key.ends_with(".location") && value.expose() != "probe" {
                self.options.insert(key, Secret::new(&path.to_string_lossy()));
            } else {
                self.options.insert(key, value);
            }
        }
        Ok(self)
    }
}
