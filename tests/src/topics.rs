//! Reading a pipeline's public topics as another team would. On Kafka that is a plain `read_committed` consumer.

use std::collections::HashMap;
use std::time::Duration;

use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use spoke_log::embedded::EmbeddedLog;
use spoke_log::read;
use spoke_proto::codec::Codec;
use spoke_proto::{Event, Op, Reason, Row, Topics, stored};

use crate::{Backend, Pipeline, equal, wait_for};

const PATIENCE: Duration = Duration::from_secs(120);

/// Visits the key and value of every committed message of a topic.
pub fn read_topic(pipeline: &Pipeline, topic: &str, mut visit: impl FnMut(&[u8], Option<&[u8]>)) {
    let Backend::Kafka(brokers) = &pipeline.backend else {
        let log = EmbeddedLog::open(pipeline.path(".spoke").join(&pipeline.name)).unwrap();
        let read = read::to_end(&log, &[topic], |message| {
            visit(&message.key, message.value.as_deref());
            Ok(())
        });
        return drop(read.unwrap());
    };
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .set("group.id", "someone-else")
        .set("enable.auto.commit", "false")
        .set("enable.partition.eof", "true")
        .set("isolation.level", "read_committed")
        .set("fetch.wait.max.ms", "10")
        .set("fetch.queue.backoff.ms", "10")
        .create()
        .unwrap();
    let metadata = consumer.fetch_metadata(Some(topic), PATIENCE).unwrap();
    let mut partitions = TopicPartitionList::new();
    let mut unfinished: Vec<i32> = metadata.topics()[0].partitions().iter().map(|partition| partition.id()).collect();
    unfinished.iter().for_each(|&id| partitions.add_partition_offset(topic, id, Offset::Beginning).unwrap());
    consumer.assign(&partitions).unwrap();
    while !unfinished.is_empty() {
        match consumer.poll(PATIENCE).expect("the broker answers") {
            Ok(message) => visit(message.key().unwrap_or_default(), message.payload()),
            Err(KafkaError::PartitionEOF(finished)) => unfinished.retain(|&id| id != finished),
            Err(error) => panic!("reading {topic}: {error}"),
        }
    }
}

/// Deletes one of the pipeline's Kafka topics, by its name after the prefix.
pub fn delete_topic(pipeline: &Pipeline, name: &str) {
    let Backend::Kafka(brokers) = &pipeline.backend else { panic!("only Kafka has topics to delete") };
    let admin: AdminClient<DefaultClientContext> =
        ClientConfig::new().set("bootstrap.servers", brokers).create().unwrap();
    let topic = Topics::new(&pipeline.name).prefixed(name);
    block_on(admin.delete_topics(&[&topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
    wait_for("the topic to go", || {
        let metadata = admin.inner().fetch_metadata(None, PATIENCE).unwrap();
        equal(metadata.topics().iter().any(|other| other.name() == topic), false)
    });
}

/// Writes to one of the pipeline's Kafka topics, as another producer might by mistake.
pub fn produce(pipeline: &Pipeline, name: &str, key: &[u8], value: &[u8]) {
    let Backend::Kafka(brokers) = &pipeline.backend else { panic!("only Kafka has other producers") };
    let producer: BaseProducer = ClientConfig::new().set("bootstrap.servers", brokers).create().unwrap();
    let topic = Topics::new(&pipeline.name).prefixed(name);
    producer.send(BaseRecord::to(&topic).key(key).payload(value)).unwrap();
    producer.flush(PATIENCE).unwrap();
}

pub fn codec(pipeline: &Pipeline, stream: &str) -> Codec {
    let mut entry = None;
    read_topic(pipeline, &Topics::new(&pipeline.name).catalog().name, |key, value| {
        if key == stream.as_bytes() {
            entry = value.map(|value| stored::from_json(value).unwrap());
        }
    });
    Codec::new(&pipeline.name, entry.unwrap_or_else(|| panic!("the catalog has no {stream}")))
}

/// Visits each key and its event. A tombstone has none.
pub fn read_events(pipeline: &Pipeline, stream: &str, mut visit: impl FnMut(&str, Option<Event>)) {
    let codec = codec(pipeline, stream);
    read_topic(pipeline, &Topics::new(&pipeline.name).prefixed(stream), |key, value| {
        visit(str::from_utf8(key).unwrap(), value.map(|value| codec.decode(value).unwrap()));
    });
}

/// What happened to one key, such as `["r", "u", "u archived"]`.
pub fn story(pipeline: &Pipeline, stream: &str, key: impl ToString) -> Vec<String> {
    let (wanted, mut story) = (key.to_string(), Vec::new());
    read_events(pipeline, stream, |key, event| {
        let words =
            event.map_or(vec![Some("tombstone")], |event| vec![Some(event.op.code()), event.reason.map(Reason::name)]);
        story.extend((key == wanted).then(|| words.into_iter().flatten().collect::<Vec<_>>().join(" ")));
    });
    story
}

/// Asserts that each key's events form one unbroken chain: versions rise, every `before` is the last `after`, every
/// update changes what it says, and a tombstone follows each delete. A repeated or lost event breaks it.
/// Returns the rows that the topic ends with.
pub fn assert_each_change_once(pipeline: &Pipeline, stream: &str) -> HashMap<String, Row> {
    let (mut rows, mut last) = (HashMap::<String, Row>::new(), HashMap::<String, (i64, Option<Op>)>::new());
    read_events(pipeline, stream, |key, event| {
        let (version, op) = last.entry(key.to_owned()).or_default();
        // The erasure of a row that has left is a second tombstone.
        let has_left = *version > 0 && op.is_none();
        assert!(
            event.is_none() == (*op == Some(Op::Delete)) || has_left,
            "{stream} {key}: a delete and its tombstone go together"
        );
        let Some(event) = event else { return *op = None };
        assert!(event.version > *version, "{stream} {key}: version {} after {version}", event.version);
        assert_eq!(event.before, rows.remove(key), "{stream} {key}: `before` is not the last `after`");
        if let (Some(before), Some(after)) = (&event.before, &event.after) {
            assert!(!event.changed.is_empty(), "{stream} {key}: an update that changes nothing");
            assert_eq!(event.changed, after.changed_from(before), "{stream} {key}");
        }
        (*version, *op) = (event.version, Some(event.op));
        rows.extend(event.after.map(|row| (key.to_owned(), row)));
    });
    rows
}
