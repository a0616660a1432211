//! Creating topics, and checking those that exist.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::RDKafkaErrorCode as Code;
use spoke_proto::{Cleanup, Error, Result, TopicSpec};

use super::clients::Troubles;
use super::cluster::{Cluster, PATIENCE};
use super::{WIRE_BYTES, errors};
use crate::rules;

const PARTITIONS: u16 = 3;
const REPLICAS: u16 = 3;
const SEGMENT: Duration = Duration::from_hours(24);
pub const POLICY: &str = "cleanup.policy";

type Config = BTreeMap<String, String>;

pub struct Admin {
    client: AdminClient<Troubles>,
    /// By topic id, the policy that it was found to have.
    checked: HashMap<String, Cleanup>,
}

impl Admin {
    pub fn new(cluster: &Cluster) -> Result<Self> {
        Ok(Self { client: cluster.client(&[], Troubles::default())?, checked: HashMap::new() })
    }

    pub fn ensure(&mut self, cluster: &Cluster, specs: &[TopicSpec]) -> Result<()> {
        specs.iter().try_for_each(|spec| rules::check_name(&spec.name))?;
        let existing = cluster.describe(specs.iter().map(|spec| &*spec.name), PATIENCE)?;
        let missing = BTreeMap::from_iter(specs.iter().map(|spec| (&spec.name, spec)));
        let missing = Vec::from_iter(missing.into_values().filter(|spec| !existing.contains_key(&spec.name)));
        if !missing.is_empty() {
            self.create(cluster, missing)?;
        }
        for spec in specs {
            // Brokers hear of a new topic a moment after it is made.
            let found = existing.get(&spec.name).cloned().map_or_else(
                || cluster.ask(PATIENCE, |_| cluster.description(&spec.name)?.ok_or_else(|| super::gone(&spec.name))),
                Ok,
            )?;
            if self.checked.get(&found.id) != Some(&spec.cleanup) {
                check(spec, found.partitions, &self.config(cluster, &spec.name)?, &wanted(cluster, spec))?;
                self.checked.insert(found.id, spec.cleanup);
            }
        }
        Ok(())
    }

    /// Left to itself it asks for three replicas, then fewer. Counting live brokers would give too few during a restart.
    fn create(&self, cluster: &Cluster, specs: Vec<&TopicSpec>) -> Result<()> {
        let chosen = cluster.settings.replication.map(u16::from);
        let mut replicas = chosen.unwrap_or(REPLICAS);
        while let Some((topic, code)) = self.try_create(cluster, &specs, replicas)? {
            if code != Code::InvalidReplicationFactor || chosen.is_some() || replicas == 1 {
                return Err(errors::from_code(&format!("could not create the topic {topic}"), code, code));
            }
            replicas -= 1;
        }
        Ok(())
    }

    /// Returns the first refusal.
    fn try_create(&self, cluster: &Cluster, specs: &[&TopicSpec], replicas: u16) -> Result<Option<(String, Code)>> {
        let configs = Vec::from_iter(specs.iter().map(|spec| wanted(cluster, spec)));
        let topics = Vec::from_iter(specs.iter().zip(&configs).map(|(spec, config)| {
            let partitions = if spec.ordered { 1 } else { cluster.settings.partitions.map_or(PARTITIONS, u16::from) };
            let mut topic = NewTopic::new(&spec.name, partitions.into(), TopicReplication::Fixed(replicas.into()));
            topic = topic.set("min.insync.replicas", if replicas >= 3 { "2" } else { "1" });
            config.iter().fold(topic, |topic, (key, value)| topic.set(key, value))
        }));
        let options = AdminOptions::new().request_timeout(Some(3 * PATIENCE)).operation_timeout(Some(2 * PATIENCE));
        let outcomes = block_on(self.client.create_topics(&topics, &options));
        let outcomes = outcomes.map_err(|error| errors::from_kafka("could not create topics", &error))?;
        Ok(outcomes.into_iter().filter_map(Result::err).find(|(_, code)| *code != Code::TopicAlreadyExists))
    }

    pub fn config(&self, cluster: &Cluster, topic: &str) -> Result<Config> {
        let doing = format!("could not read the configuration of the topic {topic}");
        cluster.ask(PATIENCE, |timeout| {
            let options = AdminOptions::new().request_timeout(Some(timeout));
            let resources = block_on(self.client.describe_configs(&[ResourceSpecifier::Topic(topic)], &options));
            let resources = resources.map_err(|error| errors::from_kafka(&doing, &error))?;
            let mut config = Config::new();
            for resource in resources {
                let entries = resource.map_err(|code| errors::from_code(&doing, code, code))?.entries;
                config.extend(entries.into_iter().filter_map(|entry| Some((entry.name, entry.value?))));
            }
            // The rdkafka crate passes a refusal on as a topic without entries.
            config.contains_key(POLICY).then_some(config).ok_or_else(|| {
                Error::transient(&doing).hint("Check that this user has the ACL DescribeConfigs, as in docs/kafka.md.")
            })
        })
    }
}

/// How old a public topic's open segment gets before the next write closes it.
pub fn segment_ms(cluster: &Cluster) -> u64 {
    let chosen = cluster.settings.topic_options.get("segment.ms").and_then(|ms| ms.parse::<u32>().ok());
    chosen.map_or(SEGMENT.as_millis() as u64, u64::from)
}

fn wanted(cluster: &Cluster, spec: &TopicSpec) -> Config {
    let ms = |duration: Duration| duration.as_millis().to_string();
    // Only closed segments are cleaned. Heartbeats pile up fast, and every `spoke status` reads them all.
    let eager = matches!(spec.cleanup, Cleanup::Compact { min_lag: Duration::ZERO, .. });
    let segment = if eager { Duration::from_mins(10) } else { SEGMENT };
    let mut entries = vec![("max.message.bytes", WIRE_BYTES.to_owned()), ("segment.ms", ms(segment))];
    match spec.cleanup {
        Cleanup::Compact { min_lag, max_lag, tombstones } => entries.extend([
            (POLICY, "compact".into()),
            ("min.compaction.lag.ms", ms(min_lag)),
            ("max.compaction.lag.ms", ms(max_lag)),
            ("delete.retention.ms", ms(tombstones)),
        ]),
        Cleanup::Expire(after) => {
            entries.extend([(POLICY, "delete".into()), ("retention.ms", ms(after)), ("retention.bytes", "-1".into())]);
        }
    }
    let chosen = cluster.settings.topic_options.clone().into_iter().filter(|(key, _)| key != POLICY);
    entries.into_iter().map(|(key, value)| (key.to_owned(), value)).chain(chosen).collect()
}

/// Refuses what would lose rows or deletes unnoticed, and warns of what only weakens a promise.
fn check(spec: &TopicSpec, partitions: i32, found: &Config, wanted: &Config) -> Result<()> {
    let topic = &spec.name;
    if spec.ordered && partitions != 1 {
        return Err(Error::settings(format!("the topic {topic} has {partitions} partitions and must have one"))
            .hint("Delete it, and create it with one partition or let Spoke do so."));
    }
    // Kafka writes "no limit" as -1.
    let number = |config: &Config, key: &str| Some(config.get(key)?.parse::<i64>().ok()? as u64);
    let less = |key: &str| number(found, key).zip(number(wanted, key)).is_some_and(|(found, wanted)| found < wanted);
    let more = |key: &str| number(found, key).zip(number(wanted, key)).is_some_and(|(found, wanted)| found > wanted);
    let alter = |key: &str| format!("kafka-configs.sh --alter --topic {topic} --add-config {key}={}", wanted[key]);
    let unsafe_keys =
        [(POLICY, found.get(POLICY) != wanted.get(POLICY)), ("delete.retention.ms", less("delete.retention.ms"))];
    if let Some((key, _)) = unsafe_keys.into_iter().find(|(_, wrong)| *wrong) {
        return Err(Error::settings(format!("the topic {topic} has {key}={}, and needs {}", found[key], wanted[key]))
            .hint(format!("Run `{}`. If the stream has changed its kind, give it a new name instead.", alter(key))));
    }
    let too_low = ["max.message.bytes", "min.compaction.lag.ms", "retention.ms"].into_iter().filter(|key| less(key));
    for key in
        too_low.chain(["max.compaction.lag.ms", "retention.ms", "segment.ms"].into_iter().filter(|key| more(key)))
    {
        tracing::warn!("the topic {topic} has {key}={}; to keep Spoke's promises run `{}`", found[key], alter(key));
    }
    Ok(())
}
