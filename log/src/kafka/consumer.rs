//! Reading committed messages from fixed partitions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};
use spoke_proto::{Error, ErrorKind, Result};

use super::clients::{Properties, Troubles};
use super::cluster::{Cluster, PATIENCE};
use super::errors;
use super::native::{Description, Fetched, Fetcher};
use crate::rules::out_of_range;
use crate::{Consumer, Message, Partition, Positions};

/// A fetch is counted compressed, so it is kept small. A larger message still comes, alone.
const PROPERTIES: Properties = &[
    ("isolation.level", "read_committed"),
    ("auto.offset.reset", "error"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "true"),
    ("message.max.bytes", "131072"),
    ("fetch.max.bytes", "131072"),
    ("max.partition.fetch.bytes", "131072"),
    ("queued.max.messages.kbytes", "1024"),
    ("queued.min.messages", "4000"),
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.error.backoff.ms", "100"),
];

/// How often to ask whether the topics are still the same ones.
const CHECK_EVERY: Duration = Duration::from_secs(10);
/// A poll returns once it holds this much. Each usually leads to a transaction, which is slow.
const POLL_BYTES: usize = 2 << 20;

pub struct KafkaConsumer {
    cluster: Arc<Cluster>,
    fetcher: Fetcher,
    positions: Positions,
    topics: BTreeMap<String, Description>,
    check_at: Instant,
    /// Given once the messages before it have been, and from then on.
    failure: Option<Error>,
}

impl KafkaConsumer {
    pub fn new(cluster: &Arc<Cluster>, from: &Positions) -> Result<Self> {
        let mut fetcher = Fetcher::new(cluster.client(PROPERTIES, Troubles::default())?);
        let topics = cluster.describe(from.keys().map(|partition| &*partition.topic), PATIENCE)?;
        let mut failure = None;
        for (partition, &offset) in from {
            let exists = topics.get(&*partition.topic).is_some_and(|topic| partition.index < topic.partitions);
            // To librdkafka a negative offset means the start or the end.
            if offset < 0 || (offset > 0 && !exists) {
                failure = Some(out_of_range(partition, offset));
            } else {
                fetcher.start(partition, offset).map_err(|code| unreadable(partition, code))?;
            }
        }
        if let Some(topic) = topics.keys().next() {
            // A topic asked for before there is a connection waits a second for librdkafka's next scan.
            let _ = fetcher.client.fetch_metadata(Some(topic), Duration::from_secs(1));
        }
        let check_at = Instant::now() + CHECK_EVERY;
        Ok(Self { cluster: cluster.clone(), fetcher, positions: from.clone(), topics, check_at, failure })
    }

    fn advance(&mut self, partition: &Partition, offset: i64) {
        if let Some(position) = self.positions.get_mut(partition) {
            *position = offset.max(*position);
        }
    }

    fn fail(&mut self, partition: &Partition, code: Code) {
        let error = match code {
            Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation => {
                out_of_range(partition, self.positions[partition])
            }
            code => unreadable(partition, code),
        };
        if error.is(ErrorKind::Transient) {
            // librdkafka goes on trying, which is no use if the topic is gone.
            self.check_at = Instant::now();
        } else {
            self.failure = Some(error);
        }
    }

    fn check_topics(&mut self) {
        let names = self.positions.keys().map(|partition| &*partition.topic);
        // An outage says nothing about the topics.
        if let Ok(now) = self.cluster.describe(names, Duration::from_secs(1)) {
            let replaced = |topic: &str| {
                self.topics.get(topic).is_some_and(|old| now.get(topic).is_none_or(|new| new.id != old.id))
            };
            if let Some((partition, offset)) = self.positions.iter().find(|(partition, _)| replaced(&partition.topic)) {
                self.failure = Some(out_of_range(partition, *offset));
            }
            self.topics = now;
        }
        self.check_at = Instant::now() + CHECK_EVERY;
    }

    /// librdkafka passes over commit markers in silence, but counts them in its own positions.
    fn pass_markers(&mut self) {
        let mut list = TopicPartitionList::new();
        for partition in self.positions.keys() {
            list.add_partition(&partition.topic, partition.index);
        }
        self.fetcher.fill_positions(&mut list);
        for (position, element) in self.positions.values_mut().zip(list.elements()) {
            if let Offset::Offset(offset) = element.offset() {
                *position = offset.max(*position);
            }
        }
    }
}

fn unreadable(partition: &Partition, code: Code) -> Error {
    errors::from_code(&format!("could not read {partition}"), code, code)
}

impl Consumer for KafkaConsumer {
    fn poll(&mut self, wait: Duration) -> Result<Vec<Message>> {
        let (began, mut messages, mut bytes) = (Instant::now(), Vec::new(), 0);
        while self.fetcher.client.poll(Duration::ZERO).is_some() {}
        if self.failure.is_none() && began >= self.check_at {
            self.check_topics();
        }
        while bytes < POLL_BYTES && self.failure.is_none() {
            let left = if messages.is_empty() { wait.saturating_sub(began.elapsed()) } else { Duration::ZERO };
            match self.fetcher.next(left) {
                Some(Fetched::Message(message)) => {
                    self.advance(&message.partition, message.offset + 1);
                    bytes += message.size();
                    messages.push(message);
                }
                Some(Fetched::End(partition, offset)) => self.advance(&partition, offset),
                Some(Fetched::Failure(partition, code)) => self.fail(&partition, code),
                None => break,
            }
        }
        match &self.failure {
            Some(error) if messages.is_empty() => return Err(error.clone()),
            Some(_) => {}
            None => self.pass_markers(),
        }
        Ok(messages)
    }

    fn positions(&self) -> Positions {
        self.positions.clone()
    }
}
