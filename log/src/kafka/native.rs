//! The two parts of librdkafka that the rdkafka crate does not wrap: topics' ids, and fetching without a group.
//!
//! Fetching this way needs no group coordinator and no group ACL. It also tells the topic of each error and the
//! offset of each partition's end, which the crate's consumer drops.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::ptr;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::types::RDKafkaAdminOp;
use rdkafka::{TopicPartitionList, bindings as c};

use super::clients::Troubles;
use crate::{Headers, Message, Partition};

pub const TRACE_HEADER: &str = "traceparent";
pub const VERSION_HEADER: &str = "spoke.version";
pub const ERASED_HEADER: &str = "spoke.erased";

/// A pointer from librdkafka, and the function that frees it.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    fn new(pointer: *mut T, free: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        (!pointer.is_null()).then(|| Self(pointer, free))
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the pointer is not null, and nothing else frees it.
        unsafe { (self.1)(self.0) }
    }
}

// SAFETY: librdkafka's queues and topics may be used from any thread.
unsafe impl<T> Send for Owned<T> {}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    pub id: String,
    pub partitions: i32,
}

/// The outer error is the request's, and the inner ones are each topic's.
pub type Descriptions = Result<Vec<(String, Result<Description, Code>)>, Code>;

/// The names must be distinct.
pub fn describe_topics(client: &BaseConsumer<Troubles>, topics: &[&str], timeout: Duration) -> Descriptions {
    let names: Vec<CString> =
        topics.iter().map(|topic| CString::new(*topic)).collect::<Result<_, _>>().or(Err(Code::InvalidTopic))?;
    let mut pointers = Vec::from_iter(names.iter().map(|name| name.as_ptr()));
    let client = client.client().native_ptr();
    // SAFETY: the client and the names outlive the call, and all that is read from the event is copied before the
    // event is freed. The request times out by itself, so the wait ends.
    unsafe {
        let collection = c::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let collection = Owned::new(collection, c::rd_kafka_TopicCollection_destroy).ok_or(Code::Fail)?;
        let options = c::rd_kafka_AdminOptions_new(client, RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
        let options = Owned::new(options, c::rd_kafka_AdminOptions_destroy).ok_or(Code::Fail)?;
        c::rd_kafka_AdminOptions_set_request_timeout(options.0, timeout.as_millis() as i32, ptr::null_mut(), 0);
        let queue = Owned::new(c::rd_kafka_queue_new(client), c::rd_kafka_queue_destroy).ok_or(Code::Fail)?;
        c::rd_kafka_DescribeTopics(client, collection.0, options.0, queue.0);
        let event = Owned::new(c::rd_kafka_queue_poll(queue.0, -1), c::rd_kafka_event_destroy).ok_or(Code::Fail)?;
        check(c::rd_kafka_event_error(event.0))?;
        let mut count = 0;
        let found =
            c::rd_kafka_DescribeTopics_result_topics(c::rd_kafka_event_DescribeTopics_result(event.0), &mut count);
        let describe = |topic| {
            check(c::rd_kafka_error_code(c::rd_kafka_TopicDescription_error(topic)))?;
            let (id, mut partitions) = (c::rd_kafka_TopicDescription_topic_id(topic), 0);
            c::rd_kafka_TopicDescription_partitions(topic, &mut partitions);
            let (high, low) = (c::rd_kafka_Uuid_most_significant_bits(id), c::rd_kafka_Uuid_least_significant_bits(id));
            Ok(Description { id: format!("{high:016x}{low:016x}"), partitions: partitions as i32 })
        };
        let name = |topic| CStr::from_ptr(c::rd_kafka_TopicDescription_name(topic)).to_string_lossy().into_owned();
        Ok((0..count).map(|at| *found.add(at)).map(|topic| (name(topic), describe(topic))).collect())
    }
}

fn check(error: c::rd_kafka_resp_err_t) -> Result<(), Code> {
    match Code::from(error) {
        Code::NoError => Ok(()),
        code => Err(code),
    }
}

pub enum Fetched {
    Message(Message),
    /// There is nothing more to read before this offset.
    End(Partition, i64),
    Failure(Partition, Code),
}

/// Fetches fixed partitions into one queue. The fields drop in order, so the client goes last.
pub struct Fetcher {
    started: Vec<(Owned<c::rd_kafka_topic_t>, Partition)>,
    queue: Owned<c::rd_kafka_queue_t>,
    pub client: BaseConsumer<Troubles>,
}

impl Fetcher {
    /// The client must have no group.
    pub fn new(client: BaseConsumer<Troubles>) -> Self {
        // SAFETY: the client is alive, and is dropped after the queue. librdkafka aborts if it cannot allocate.
        let queue = Owned(unsafe { c::rd_kafka_queue_new(client.client().native_ptr()) }, c::rd_kafka_queue_destroy);
        Self { started: Vec::new(), queue, client }
    }

    /// Once for each partition.
    pub fn start(&mut self, partition: &Partition, offset: i64) -> Result<(), Code> {
        let name = CString::new(&*partition.topic).or(Err(Code::InvalidTopic))?;
        // SAFETY: the name is copied, and the topic is kept until its fetching has stopped.
        unsafe {
            let topic = c::rd_kafka_topic_new(self.client.client().native_ptr(), name.as_ptr(), ptr::null_mut());
            let topic = Owned::new(topic, c::rd_kafka_topic_destroy).ok_or(Code::InvalidTopic)?;
            if c::rd_kafka_consume_start_queue(topic.0, partition.index, offset, self.queue.0) != 0 {
                return Err(c::rd_kafka_last_error().into());
            }
            self.started.push((topic, partition.clone()));
        }
        Ok(())
    }

    /// Sets each partition's offset to the one after the last message or marker taken from the queue, if any was.
    pub fn fill_positions(&self, list: &mut TopicPartitionList) {
        // SAFETY: both are alive, and the list is ours to change.
        unsafe { c::rd_kafka_position(self.client.client().native_ptr(), list.ptr()) };
    }

    pub fn next(&mut self, wait: Duration) -> Option<Fetched> {
        let wait_ms = i32::try_from(wait.as_micros().div_ceil(1000)).unwrap_or(i32::MAX);
        // SAFETY: the queue is alive, and the message's parts are copied before it is freed.
        unsafe {
            let owned = Owned::new(c::rd_kafka_consume_queue(self.queue.0, wait_ms), c::rd_kafka_message_destroy)?;
            let message = &*owned.0;
            let started =
                self.started.iter().find(|(topic, at)| topic.0 == message.rkt && at.index == message.partition);
            // Only an error can lack its partition.
            let partition = started.or(self.started.first())?.1.clone();
            Some(match check(message.err) {
                Ok(()) => Fetched::Message(Message {
                    partition,
                    offset: message.offset,
                    timestamp_ms: c::rd_kafka_message_timestamp(message, ptr::null_mut()),
                    key: bytes(message.key, message.key_len).unwrap_or_default().to_vec(),
                    value: bytes(message.payload, message.len).map(<[u8]>::to_vec),
                    headers: headers(message),
                }),
                Err(Code::PartitionEOF) if started.is_some() => Fetched::End(partition, message.offset),
                Err(code) => Fetched::Failure(partition, code),
            })
        }
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        for (topic, partition) in &self.started {
            // SAFETY: each was started once, and its topic is still alive.
            unsafe { c::rd_kafka_consume_stop(topic.0, partition.index) };
        }
    }
}

/// # Safety
/// The pointer is null, or valid for `length` bytes for as long as the result is used.
unsafe fn bytes<'a>(pointer: *const c_void, length: usize) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| unsafe { std::slice::from_raw_parts(pointer.cast(), length) })
}

/// # Safety
/// The message came from librdkafka.
unsafe fn headers(message: &c::rd_kafka_message_t) -> Headers {
    let (mut headers, mut list) = (Headers::default(), ptr::null_mut());
    let (mut name, mut value, mut length) = (ptr::null(), ptr::null(), 0);
    // SAFETY: the list, its names and its values belong to the message, and are read only after a call succeeds.
    unsafe {
        if check(c::rd_kafka_message_headers(message, &mut list)).is_err() {
            return headers;
        }
        for at in 0.. {
            if check(c::rd_kafka_header_get_all(list, at, &mut name, &mut value, &mut length)).is_err() {
                break;
            }
            let text = bytes(value, length).and_then(|value| str::from_utf8(value).ok());
            match CStr::from_ptr(name).to_str() {
                Ok(TRACE_HEADER) => headers.trace = text.map(Into::into),
                Ok(VERSION_HEADER) => headers.version = text.and_then(|text| text.parse().ok()),
                Ok(ERASED_HEADER) => headers.erased = true,
                _ => {}
            }
        }
    }
    headers
}
