//! `[queries.NAME]`.

use schemars::JsonSchema;
use serde::Deserialize;
use spoke_proto::settings::{Interval, enabled};

/// A continuous query. Its result is a stream of the same name.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct QuerySettings {
    /// One SELECT over streams. Reading `<stream>_changes` makes it an event query.
    pub sql: String,
    /// The output columns that identify a row. May be left out where GROUP BY, DISTINCT or `_id` gives it.
    #[serde(default)]
    pub key: Option<Vec<String>>,
    /// How often a query that reads the clock is run again when nothing changes.
    #[serde(default = "default_refresh")]
    pub refresh: Interval,
    /// How long one run may take before it counts as a runaway. The default is 10 s plus 0.2 ms for each input row.
    #[serde(default)]
    pub timeout: Option<Interval>,
    /// How long an event query holds its events for links, or linked records, that the reader has yet to bring.
    #[serde(default = "default_lookup_wait")]
    pub lookup_wait: Interval,
    /// `false` stops the query and deletes nothing.
    #[serde(default = "enabled")]
    pub enabled: bool,
}

fn default_refresh() -> Interval {
    Interval::seconds(60)
}

fn default_lookup_wait() -> Interval {
    Interval::seconds(300)
}

impl QuerySettings {
    pub fn new(sql: impl Into<String>) -> Self {
        Self {
            sql: sql.into(),
            key: None,
            refresh: default_refresh(),
            timeout: None,
            lookup_wait: default_lookup_wait(),
            enabled: true,
        }
    }
}
