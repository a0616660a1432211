//! Questions to the cluster about its topics.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::config::FromClientConfigAndContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;
use spoke_proto::{Error, ErrorKind, Result, Topics};

use super::clients::{self, Properties, Troubles};
use super::native::{self, Description};
use super::{KafkaSettings, errors};
use crate::{Extent, Partition};

/// How long a question waits for the cluster.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// A request to a broker that has just died is sent again after this, to another.
const ATTEMPT: Duration = Duration::from_secs(3);
/// At the start, brokers that keep refusing are reported after this.
const REFUSED_FOR: Duration = Duration::from_secs(2);

pub struct Cluster {
    pub settings: KafkaSettings,
    pub topics: Topics,
    asker: BaseConsumer<Troubles>,
}

impl Cluster {
    pub fn connect(settings: &KafkaSettings, topics: &Topics) -> Result<Self> {
        if settings.brokers.trim().is_empty() || settings.brokers.contains('@') {
            return Err(Error::settings("`brokers` under [kafka] is not a list of hosts and ports")
                .hint("Write it like \"kafka-1:9092,kafka-2:9092\". A user and password go in `options`."));
        }
        // An end taken as committed would stop short of a transaction that commits a moment later.
        let properties = [("isolation.level", "read_uncommitted")];
        let asker = clients::create(settings, &client_id(topics), &properties, Troubles::default())?;
        let cluster = Self { settings: settings.clone(), topics: topics.clone(), asker };
        let (began, mut trouble) = (Instant::now(), None);
        while cluster.asker.fetch_metadata(Some(&topics.status().name), Duration::from_millis(500)).is_err() {
            trouble = cluster.trouble().or(trouble);
            let patience = match &trouble {
                Some(error) if error.is(ErrorKind::Transient) => REFUSED_FOR,
                Some(_) => Duration::ZERO,
                None => PATIENCE,
            };
            if began.elapsed() >= patience {
                return Err(
                    trouble.unwrap_or_else(|| cluster.unreachable(Code::OperationTimedOut, "no broker answered"))
                );
            }
            // A connection that is closed under the request fails it at once.
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(cluster)
    }

    pub fn client<C: ClientContext, T: FromClientConfigAndContext<C>>(
        &self,
        properties: Properties,
        context: C,
    ) -> Result<T> {
        clients::create(&self.settings, &client_id(&self.topics), properties, context)
    }

    /// Why connecting has failed since this was last asked.
    fn trouble(&self) -> Option<Error> {
        while self.asker.poll(Duration::ZERO).is_some() {}
        self.asker.context().take().map(|(code, reason)| self.unreachable(code, &reason))
    }

    fn unreachable(&self, code: Code, reason: &str) -> Error {
        errors::from_code(&format!("could not connect to Kafka at {}", self.settings.brokers), code, reason)
    }

    /// Asks again through a change of leader or a short outage.
    pub fn ask<T>(&self, patience: Duration, mut question: impl FnMut(Duration) -> Result<T>) -> Result<T> {
        let began = Instant::now();
        loop {
            let answer = question(ATTEMPT.min(patience));
            let trouble = self.trouble();
            match answer {
                Err(error) if error.is(ErrorKind::Transient) && began.elapsed() >= patience => {
                    return Err(trouble.unwrap_or(error));
                }
                Err(error) if error.is(ErrorKind::Transient) => std::thread::sleep(Duration::from_millis(50)),
                answer => return answer,
            }
        }
    }

    /// Those of the topics that exist.
    pub fn describe<'a>(
        &self,
        topics: impl IntoIterator<Item = &'a str>,
        patience: Duration,
    ) -> Result<BTreeMap<String, Description>> {
        let topics = Vec::from_iter(BTreeSet::from_iter(topics));
        if topics.is_empty() {
            return Ok(BTreeMap::new());
        }
        self.ask(patience, |timeout| {
            let described = native::describe_topics(&self.asker, &topics, timeout);
            let described = described.map_err(|code| self.unreachable(code, &code.to_string()))?;
            let existing = described.into_iter().filter_map(|(topic, description)| match description {
                Ok(description) => Some(Ok((topic, description))),
                Err(Code::UnknownTopicOrPartition | Code::InvalidTopic) => None,
                Err(code) => Some(Err(errors::from_code(&format!("could not look up the topic {topic}"), code, code))),
            });
            existing.collect()
        })
    }

    pub fn description(&self, topic: &str) -> Result<Option<Description>> {
        Ok(self.describe([topic], PATIENCE)?.into_values().next())
    }

    pub fn extents(&self, topic: &str) -> Result<Vec<Extent>> {
        let extent = |index| {
            let (start, end) = self.ask(PATIENCE, |timeout| {
                let offsets = self.asker.fetch_watermarks(topic, index, timeout);
                offsets.map_err(|error| errors::from_kafka(&format!("could not find the end of {topic}"), &error))
            })?;
            Ok(Extent { partition: Partition::new(topic, index), start, end })
        };
        (0..self.description(topic)?.map_or(0, |found| found.partitions)).map(extent).collect()
    }

    /// The pipeline's topics, as far as this user may see them.
    pub fn own_topics(&self) -> Result<Vec<String>> {
        let listed = self.asker.fetch_metadata(None, PATIENCE);
        let listed = listed.map_err(|error| errors::from_kafka("could not list the topics", &error))?;
        let prefix = self.topics.prefixed("");
        Ok(listed
            .topics()
            .iter()
            .map(|topic| topic.name().to_owned())
            .filter(|name| name.starts_with(&prefix))
            .collect())
    }
}

fn client_id(topics: &Topics) -> String {
    format!("spoke.{}", topics.pipeline())
}
