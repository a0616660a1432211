//! The names and cleanup policies of a pipeline's topics.

use std::time::Duration;

use crate::Schema;

const fn days(days: u64) -> Duration {
    Duration::from_hours(24 * days)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cleanup {
    /// Keep every message for `min_lag`, and only each key's latest after `max_lag`.
    Compact {
        min_lag: Duration,
        max_lag: Duration,
        tombstones: Duration,
    },
    Expire(Duration),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicSpec {
    pub name: String,
    pub cleanup: Cleanup,
    /// Order across keys matters, so the topic must have exactly one partition.
    pub ordered: bool,
}

/// Names under one pipeline's prefix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topics {
    pipeline: String,
}

impl Topics {
    pub fn new(pipeline: impl Into<String>) -> Self {
        Self { pipeline: pipeline.into() }
    }

    pub fn pipeline(&self) -> &str {
        &self.pipeline
    }

    /// A stream's topic, or a consumer group, or a transactional id.
    pub fn prefixed(&self, name: &str) -> String {
        format!("{}.{name}", self.pipeline)
    }

    pub fn public(&self, schema: &Schema) -> TopicSpec {
        let cleanup = if schema.append_only {
            Cleanup::Expire(days(30))
        } else {
            Cleanup::Compact { min_lag: days(7), max_lag: days(14), tombstones: days(14) }
        };
        TopicSpec { name: self.prefixed(&schema.stream), cleanup, ordered: false }
    }

    pub fn raw(&self) -> TopicSpec {
        TopicSpec { name: self.prefixed("raw"), cleanup: Cleanup::Expire(days(14)), ordered: true }
    }

    pub fn commands(&self) -> TopicSpec {
        TopicSpec { cleanup: Cleanup::Expire(days(14)), ..self.state("commands") }
    }

    /// [`CatalogEntry`](crate::catalog::CatalogEntry) by stream.
    pub fn catalog(&self) -> TopicSpec {
        self.state("catalog")
    }

    /// Avro schemas by fingerprint, where there is no registry.
    pub fn schemas(&self) -> TopicSpec {
        self.state("schemas")
    }

    /// [`Heartbeat`](crate::status::Heartbeat) by instance.
    pub fn status(&self) -> TopicSpec {
        self.state("status")
    }

    /// [`BudgetStatus`](crate::status::BudgetStatus) by instance, for the current day.
    pub fn spending(&self) -> TopicSpec {
        self.state("spending")
    }

    /// A stage's state. Compaction is forced within the time promised for erasure.
    pub fn state(&self, stage: &str) -> TopicSpec {
        let cleanup = Cleanup::Compact { min_lag: Duration::ZERO, max_lag: days(7), tombstones: days(14) };
        TopicSpec { name: self.prefixed(&format!("state.{stage}")), cleanup, ordered: true }
    }
}
