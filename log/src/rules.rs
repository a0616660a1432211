//! What both logs refuse, in the same words.

use spoke_proto::{Error, ErrorKind, Result};

use crate::{Commit, Partition, Record};

/// The most that a message's key and value may hold together. The same goes for a state entry.
pub const MAX_MESSAGE_BYTES: usize = 10 << 20;

pub(crate) fn check_name(name: &str) -> Result<()> {
    if (1..=249).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
        return Ok(());
    }
    Err(Error::settings(format!("\"{name}\" cannot be the name of a topic"))
        .hint("Use at most 249 ASCII letters, digits, dots, underscores and hyphens."))
}

pub(crate) fn check_records(records: &[Record]) -> Result<()> {
    records.iter().try_for_each(|record| check_size(&record.topic, &record.key, record.value.as_deref()))
}

pub(crate) fn check_commit(commit: &Commit) -> Result<()> {
    check_records(&commit.records)?;
    commit.state.iter().try_for_each(|(key, value)| match key.first() {
        None | Some(0) => Err(Error::failed("a state key is empty or begins with a zero byte")),
        Some(_) => check_size("a stage's state", key, value.as_deref()),
    })
}

fn check_size(place: &str, key: &[u8], value: Option<&[u8]>) -> Result<()> {
    let bytes = key.len() + value.map_or(0, <[u8]>::len);
    if bytes <= MAX_MESSAGE_BYTES {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Refused, format!("a message for {place} is too large"))
        .detail(format!("it has {bytes} bytes, and the limit is {MAX_MESSAGE_BYTES}")))
}

pub(crate) fn out_of_range(partition: &Partition, offset: i64) -> Error {
    Error::new(ErrorKind::OutOfRange, format!("{partition} no longer holds offset {offset}"))
        .detail("the messages have expired, or the topic was deleted")
}

pub(crate) fn fenced(stage: &str) -> Error {
    Error::new(ErrorKind::Fenced, format!("a newer instance of {stage} has taken over"))
        .hint("Run one at a time. If the other belongs to another pipeline, give each its own `name`.")
}
