//! `[targets.NAME]`.

use schemars::JsonSchema;
use serde::Deserialize;
use spoke_proto::names::{is_wildcard, matches_any};
use spoke_proto::settings::{Interval, enabled};
use spoke_proto::{Schema, StreamKind};
use spoke_warehouse::{ConnectionSettings, System};

use crate::http::HttpSettings;

/// A place that streams are delivered to.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TargetSettings {
    /// `false` stops the target and deletes nothing.
    #[serde(default = "enabled")]
    pub enabled: bool,
    #[serde(flatten)]
    pub connection: ConnectionSettings,
    /// The streams to deliver, by name or wildcard. A wildcard leaves out models: name those that you want.
    #[serde(default = "every_stream")]
    pub streams: Vec<String>,
    /// Streams to leave out, by name or wildcard.
    #[serde(default)]
    pub exclude: Vec<String>,
    /// The schema for the tables, or in ClickHouse the database. It is created if it is missing. By default, the
    /// connection's own.
    pub schema: Option<String>,
    /// Text to put before the name of every table.
    #[serde(default)]
    pub prefix: String,
    /// Also keep every change, in a table `STREAM_history` beside each current one.
    #[serde(default)]
    pub history: bool,
    /// How long to collect changes before writing them. By default, no time for SQLite and PostgreSQL, 1 second for
    /// ClickHouse, 5 seconds for DuckDB, and 5 minutes for Snowflake and Delta Lake.
    pub batch_interval: Option<Interval>,
    #[serde(flatten)]
    pub http: HttpSettings,
}

fn every_stream() -> Vec<String> {
    vec!["*".to_owned()]
}

impl TargetSettings {
    /// A target with every default.
    pub fn new(url: &str) -> Self {
        Self {
            enabled: true,
            connection: ConnectionSettings::new(url),
            streams: every_stream(),
            exclude: Vec::new(),
            schema: None,
            prefix: String::new(),
            history: false,
            batch_interval: None,
            http: HttpSettings::default(),
        }
    }

    /// Whether changes are posted, not kept in tables.
    pub fn is_http(&self) -> bool {
        self.connection.endpoint("".as_ref()).is_ok_and(|endpoint| endpoint.system == System::Http)
    }

    /// Whether the stream is delivered here.
    pub fn takes(&self, schema: &Schema) -> bool {
        let mut patterns = self.streams.iter().filter(|name| schema.kind != StreamKind::Model || !is_wildcard(name));
        patterns.any(|pattern| matches_any(&[pattern], &schema.stream)) && !matches_any(&self.exclude, &schema.stream)
    }
}
