//! The `[models.NAME]` sections.

use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;
use spoke_proto::names::did_you_mean;
use spoke_proto::{Column, Error, Result, Schema, StreamKind};
use spoke_warehouse::ConnectionSettings;

use super::Schedule;

/// A warehouse query, read as a stream.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct ModelSettings {
    /// `false` stops the model and deletes nothing.
    #[serde(default = "spoke_proto::settings::enabled")]
    pub enabled: bool,
    #[serde(flatten)]
    pub connection: ConnectionSettings,
    /// A query that returns all of the model's rows. Leave it out to read a Delta table whole.
    #[serde(default)]
    pub sql: String,
    /// The columns that tell one row from another.
    pub key: Vec<String>,
    /// A length of time, a cron expression such as `"0 6 * * *"`, or `"manual"`. The default is `"1h"`.
    #[serde(default)]
    pub every: Schedule,
    /// The zone of a cron expression, such as `"Europe/Paris"`. The default is UTC.
    pub time_zone: Option<String>,
}

impl ModelSettings {
    pub fn new(url: &str, sql: &str, key: &[&str]) -> Self {
        Self {
            enabled: true,
            connection: ConnectionSettings::new(url),
            sql: sql.to_owned(),
            key: key.iter().map(|&name| name.to_owned()).collect(),
            every: Schedule::default(),
            time_zone: None,
        }
    }

    pub(super) fn zone(&self) -> Result<TimeZone> {
        let name = self.time_zone.as_deref().unwrap_or("UTC").trim();
        TimeZone::get(name).map_err(|_| {
            Error::settings(format!("\"{name}\" is not a time zone")).hint("Write one such as \"Europe/Paris\".")
        })
    }

    pub(super) fn layout(&self, stream: &str, columns: &[Column]) -> Result<Schema> {
        let names = || columns.iter().map(|column| column.name.as_str());
        // Some warehouses fold the case of names.
        let position = |name: &String| {
            let exact = names().position(|column| column == name);
            exact.or_else(|| names().position(|column| column.eq_ignore_ascii_case(name))).ok_or_else(|| {
                Error::settings(format!("the query has no key column \"{name}\"{}", did_you_mean(name, names())))
                    .hint("Select it, or change `key`. The model's rows stay as they were.")
            })
        };
        let key = self.key.iter().map(position).collect::<Result<Vec<_>>>()?;
        if key.is_empty() || (1..key.len()).any(|at| key[..at].contains(&key[at])) {
            return Err(Error::settings("`key` must name one or more columns, each once").hint("Write key = [\"id\"]."));
        }
        Ok(Schema::new(stream, StreamKind::Model, columns.to_vec(), &key))
    }
}
