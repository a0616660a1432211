//! A consumer group that only shares out partitions. Members read them through their own consumers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};
use spoke_proto::{ErrorKind, Result};

use super::cluster::Cluster;
use super::{errors, lag};
use crate::{Membership, Partition, Positions};

#[derive(Default)]
struct Share {
    partitions: Mutex<Option<BTreeSet<Partition>>>,
    leaving: AtomicBool,
}

impl ClientContext for Share {
    /// The thread that polls reports those that matter.
    fn error(&self, _: KafkaError, _: &str) {}
}

impl ConsumerContext for Share {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, event: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let given = event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        let partitions = || list.elements().iter().map(|at| Partition::new(at.topic(), at.partition())).collect();
        *self.partitions.lock() = given.then(partitions);
        // librdkafka waits for one of these calls. With an empty list it fetches nothing.
        if let Err(error) = if given { consumer.assign(&TopicPartitionList::new()) } else { consumer.unassign() } {
            tracing::debug!("could not answer a rebalance: {error}");
        }
    }
}

pub struct GroupMembership {
    consumer: Arc<BaseConsumer<Share>>,
    poller: Option<JoinHandle<()>>,
}

impl GroupMembership {
    pub fn new(cluster: &Cluster, group: &str, topics: &[String]) -> Result<Self> {
        let properties = [
            ("group.id", group),
            ("group.protocol", "classic"),
            ("partition.assignment.strategy", "roundrobin"),
            ("enable.auto.commit", "false"),
            ("session.timeout.ms", "10000"),
            ("heartbeat.interval.ms", "1000"),
        ];
        let consumer: Arc<BaseConsumer<Share>> = Arc::new(cluster.client(&properties, Share::default())?);
        let doing = format!("could not join the group {group}");
        if let Some(topic) = topics.first() {
            // Connect first, or joining waits for librdkafka's next timer. Joining reports what is wrong.
            let _ = consumer.fetch_metadata(Some(topic), Duration::from_secs(2));
            let topics = Vec::from_iter(topics.iter().map(String::as_str));
            consumer.subscribe(&topics).map_err(|error| errors::from_kafka(&doing, &error))?;
        } else {
            *consumer.context().partitions.lock() = Some(BTreeSet::new());
        }
        let polled = consumer.clone();
        let poller = std::thread::spawn(move || {
            while !polled.context().leaving.load(Ordering::Relaxed) {
                let error = polled.poll(Duration::from_millis(100)).and_then(Result::err);
                let error = error.map(|error| errors::from_kafka(&doing, &error));
                if let Some(error) = error.filter(|error| !error.is(ErrorKind::Transient)) {
                    tracing::error!("{error}");
                }
            }
        });
        Ok(Self { consumer, poller: Some(poller) })
    }
}

impl Membership for GroupMembership {
    fn assigned(&self) -> Option<BTreeSet<Partition>> {
        self.consumer.context().partitions.lock().clone()
    }

    fn report(&self, positions: &Positions) {
        let mine = self.assigned().unwrap_or_default();
        let mine = Vec::from_iter(positions.iter().filter(|(partition, _)| mine.contains(partition)));
        if !mine.is_empty()
            && let Err(error) = lag::offsets(mine).and_then(|offsets| self.consumer.commit(&offsets, CommitMode::Async))
        {
            tracing::debug!("could not report the group's offsets: {error}");
        }
    }
}

impl Drop for GroupMembership {
    fn drop(&mut self) {
        self.consumer.context().leaving.store(true, Ordering::Relaxed);
        if let Some(poller) = self.poller.take() {
            // A panic there has already been printed.
            let _ = poller.join();
        }
    }
}
