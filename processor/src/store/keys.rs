//! The keys of the processor's state: a tag, then parts that each end in a zero byte, then the rest.

pub const CLOCKS: &[u8] = b"c";
pub const DEFINITIONS: &[u8] = b"d";
pub const DOOMED: &[u8] = b"x";
pub const QUEUED_EVENTS: &[u8] = b"e";

fn key(tag: &[u8], parts: &[&str], rest: &[u8]) -> Vec<u8> {
    let mut key = Vec::with_capacity(48);
    key.extend_from_slice(tag);
    for part in parts {
        key.extend_from_slice(part.as_bytes());
        key.push(0);
    }
    key.extend_from_slice(rest);
    key
}

pub fn definition(stream: &str) -> Vec<u8> {
    key(DEFINITIONS, &[], stream.as_bytes())
}

/// The id that a topic had when the processor last used it.
pub fn topic_id(topic: &str) -> Vec<u8> {
    key(b"t", &[], topic.as_bytes())
}

pub fn progress(stream: &str) -> Vec<u8> {
    key(b"p", &[], stream.as_bytes())
}

/// Which changes a stream is behind.
pub fn lag(stream: &str) -> Vec<u8> {
    key(b"l", &[], stream.as_bytes())
}

/// With an empty `row_key`, the prefix of the stream's rows.
pub fn row(stream: &str, row_key: &str) -> Vec<u8> {
    key(b"r", &[stream], row_key.as_bytes())
}

/// Says that a row came again in the load that is under way.
pub fn seen(stream: &str, row_key: &str) -> Vec<u8> {
    key(b"s", &[stream], row_key.as_bytes())
}

/// With an empty `loser`, the prefix of all that was merged into `survivor`.
pub fn merged(stream: &str, survivor: &str, loser: &str) -> Vec<u8> {
    key(b"m", &[stream, survivor], loser.as_bytes())
}

/// The prefix of the rows that were made from a record.
pub fn made_from(object: &str, id: &str) -> Vec<u8> {
    key(b"o", &[object, id], &[])
}

pub fn made(object: &str, id: &str, stream: &str, row_key: &str) -> Vec<u8> {
    key(b"o", &[object, id, stream], row_key.as_bytes())
}

/// The prefix of the [`made`] keys that lead to a row.
pub fn sources_of(stream: &str, row_key: &str) -> Vec<u8> {
    key(b"b", &[stream, row_key], &[])
}

pub fn source(stream: &str, row_key: &str, object: &str, id: &str) -> Vec<u8> {
    key(b"b", &[stream, row_key, object], id.as_bytes())
}

/// Says that an erasure has reached a maintained query's row. With an empty `row_key`, the prefix of them all.
pub fn doomed(query: &str, row_key: &str) -> Vec<u8> {
    key(DOOMED, &[query], row_key.as_bytes())
}

/// The prefix of the events that wait for an event query.
pub fn queue(query: &str) -> Vec<u8> {
    key(QUEUED_EVENTS, &[query], &[])
}

pub fn queued(query: &str, version: i64) -> Vec<u8> {
    key(QUEUED_EVENTS, &[query], &version.to_be_bytes())
}
