//! Sending messages and waiting until the brokers have them.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, Message, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext, PurgeConfig};
use spoke_proto::{Error, Result};

use super::clients::{Properties, Troubles};
use super::cluster::Cluster;
use super::native::{ERASED_HEADER, TRACE_HEADER, VERSION_HEADER};
use super::{WIRE_BYTES, errors};
use crate::{Headers, Record};

/// The queue holds one message of the largest size, and little more.
const PROPERTIES: Properties = &[
    ("enable.idempotence", "true"),
    ("partitioner", "murmur2_random"),
    ("compression.type", "zstd"),
    ("compression.level", "1"),
    ("linger.ms", "2"),
    ("batch.size", "262144"),
    ("message.max.bytes", WIRE_BYTES),
    ("queue.buffering.max.kbytes", "11264"),
    ("queue.buffering.max.messages", "20000"),
];

#[derive(Default)]
pub struct Deliveries {
    troubles: Troubles,
    failure: Mutex<Option<Error>>,
    /// Of the message that was last delivered with [`NOTE_OFFSET`].
    offset: Mutex<i64>,
}

const NOTE_OFFSET: usize = 1;

impl ClientContext for Deliveries {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        self.troubles.log(level, facility, line);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.troubles.error(error, reason);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = usize;

    fn delivery(&self, outcome: &DeliveryResult<'_>, note: usize) {
        match outcome {
            Ok(message) if note == NOTE_OFFSET => *self.offset.lock() = message.offset(),
            Ok(_) => {}
            // Later failures follow from the first.
            Err((error, message)) => drop(self.failure.lock().get_or_insert_with(|| unsent(message.topic(), error))),
        }
    }
}

fn unsent(topic: &str, error: &KafkaError) -> Error {
    errors::from_kafka(&format!("could not write to the topic {topic}"), error)
}

pub struct Sender {
    pub producer: BaseProducer<Deliveries>,
    introduced: HashSet<String>,
}

impl Sender {
    /// The properties must bound `message.timeout.ms`, which is what ends every wait here.
    pub fn new(cluster: &Cluster, properties: Properties) -> Result<Self> {
        let producer = cluster.client(&[PROPERTIES, properties].concat(), Deliveries::default())?;
        Ok(Self { producer, introduced: HashSet::new() })
    }

    /// Connects and finds the topic's leaders. Left to librdkafka's timers, that takes up to a second.
    fn introduce(&mut self, topic: &str) {
        if !self.introduced.contains(topic) {
            // If this fails, so will sending, and with a better reason.
            let _ = self.producer.client().fetch_metadata(Some(topic), Duration::from_secs(2));
            self.introduced.insert(topic.to_owned());
        }
    }

    pub fn send_record(&mut self, record: &Record) -> Result<()> {
        let mut message = BaseRecord::with_opaque_to(&record.topic, 0).key(&*record.key);
        (message.payload, message.headers) = (record.value.as_deref(), wire_headers(&record.headers));
        self.enqueue(message)
    }

    /// With `last`, [`Self::deliver`] returns this message's offset.
    pub fn send_state(&mut self, topic: &str, key: &[u8], value: Option<&[u8]>, last: bool) -> Result<()> {
        let mut message = BaseRecord::with_opaque_to(topic, if last { NOTE_OFFSET } else { 0 }).key(key);
        message.payload = value;
        self.enqueue(message)
    }

    pub fn send_tombstone(&mut self, topic: &str, partition: i32, key: &[u8]) -> Result<()> {
        self.enqueue(BaseRecord::with_opaque_to(topic, 0).partition(partition).key(key))
    }

    fn enqueue(&mut self, mut message: BaseRecord<[u8], [u8], usize>) -> Result<()> {
        self.introduce(message.topic);
        loop {
            match self.producer.send(message) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(Code::QueueFull), again)) if self.producer.in_flight_count() > 0 => {
                    self.serve_until(self.producer.in_flight_count() / 2)?;
                    message = again;
                }
                Err((error, message)) => {
                    return Err(self.deliver().err().unwrap_or_else(|| unsent(message.topic, &error)));
                }
            }
        }
    }

    /// Waits for all that was sent.
    pub fn deliver(&self) -> Result<i64> {
        self.serve_until(0).map(|()| *self.producer.context().offset.lock())
    }

    /// Gives up what has not been sent, and forgets the failure.
    pub fn discard(&self) {
        while self.producer.in_flight_count() > 0 {
            self.producer.purge(PurgeConfig::default().queue());
            self.producer.poll(Duration::from_millis(10));
        }
        *self.producer.context().failure.lock() = None;
    }

    /// The crate's own flush waits in steps of 100 ms, which would be most of a commit's time.
    fn serve_until(&self, in_flight: i32) -> Result<()> {
        let began = Instant::now();
        loop {
            let before = self.producer.in_flight_count();
            if let Some(error) = &*self.producer.context().failure.lock() {
                return Err(error.clone());
            }
            if before <= in_flight {
                return Ok(());
            }
            self.producer.poll(Duration::ZERO);
            if self.producer.in_flight_count() == before {
                std::thread::sleep((began.elapsed() / 8).clamp(Duration::from_micros(500), Duration::from_millis(50)));
            }
        }
    }
}

fn wire_headers(Headers { trace, version, erased }: &Headers) -> Option<OwnedHeaders> {
    let version = version.map(|version| version.to_string());
    let all = [
        (TRACE_HEADER, trace.as_deref()),
        (VERSION_HEADER, version.as_deref()),
        (ERASED_HEADER, erased.then_some("true")),
    ];
    all.into_iter().filter(|(_, value)| value.is_some()).fold(None, |headers, (key, value)| {
        Some(headers.unwrap_or_else(OwnedHeaders::new).insert(Header { key, value }))
    })
}
