//! How each kind of librdkafka client is configured.

use std::sync::Arc;

use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};
use spoke_proto::{Error, Result};

use super::KafkaSettings;

pub type Properties<'a> = &'a [(&'a str, &'a str)];

/// Users' options may replace these.
const COMMON: Properties = &[
    ("allow.auto.create.topics", "false"),
    ("enable.metrics.push", "false"),
    ("reconnect.backoff.max.ms", "2000"),
    ("retry.backoff.ms", "10"),
    ("socket.keepalive.enable", "true"),
    ("topic.metadata.refresh.interval.ms", "30000"),
    ("topic.metadata.propagation.max.ms", "5000"),
];

/// The guarantees rest on these, under each of their names.
const RESERVED: [&str; 14] = [
    "acks",
    "request.required.acks",
    "auto.offset.reset",
    "bootstrap.servers",
    "metadata.broker.list",
    "enable.auto.commit",
    "enable.idempotence",
    "enable.partition.eof",
    "group.id",
    "group.protocol",
    "isolation.level",
    "partition.assignment.strategy",
    "partitioner",
    "transactional.id",
];

pub fn create<C: ClientContext, T: FromClientConfigAndContext<C>>(
    settings: &KafkaSettings,
    client_id: &str,
    properties: Properties,
    context: C,
) -> Result<T> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &settings.brokers).set("client.id", client_id);
    for (key, value) in COMMON.iter().chain(properties) {
        config.set(*key, *value);
    }
    for (key, value) in &settings.options {
        if RESERVED.contains(&key.as_str()) {
            return Err(Error::settings(format!("Spoke sets the Kafka option \"{key}\" itself")).hint("Remove it."));
        }
        config.set(key, value.expose());
    }
    // Log lines queue up in a client that nobody polls. Errors reach the context by another way.
    let debugging = settings.options.contains_key("debug");
    config.set_log_level(if debugging { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Emerg });
    config.create_with_context(context).map_err(|error| {
        let hint = "Check `options` under [kafka]. They take librdkafka's names, which differ from those of Java.";
        match error {
            // librdkafka's own words would quote the value.
            KafkaError::ClientConfig(_, _, key, _) => {
                Error::settings(format!("the Kafka option \"{key}\" is unknown or has a value that is not allowed"))
            }
            error => Error::settings("the Kafka options do not work").detail(error),
        }
        .hint(hint)
    })
}

/// Keeps the latest reason that a connection failed, since calls only say that they timed out.
#[derive(Clone, Default)]
pub struct Troubles(Arc<Mutex<Option<(RDKafkaErrorCode, String)>>>);

impl Troubles {
    pub fn take(&self) -> Option<(RDKafkaErrorCode, String)> {
        self.0.lock().take()
    }
}

impl ClientContext for Troubles {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, line: &str) {
        tracing::debug!(facility, "{line}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!("{error}: {reason}");
        let (code, mut latest) = (error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail), self.0.lock());
        // That all brokers are down follows from another error, which says more.
        if code != RDKafkaErrorCode::AllBrokersDown || latest.is_none() {
            *latest = Some((code, reason.to_owned()));
        }
    }
}

impl ConsumerContext for Troubles {}
