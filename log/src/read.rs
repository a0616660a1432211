//! Reading topics up to their current end.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use spoke_proto::{Error, Result};

use crate::{Consumer, Extent, Log, Message, Positions};

const POLL: Duration = Duration::from_millis(10);
/// Longer than a transaction may stay open, since one that a dead process left holds readers back until it expires.
const STALL: Duration = Duration::from_secs(90);

/// The first offset held in each partition. A topic that does not exist has none.
pub fn starts(log: &dyn Log, topics: &[impl AsRef<str>]) -> Result<Positions> {
    bounds(log, topics, |extent| extent.start)
}

/// One past the last offset of each partition.
pub fn ends(log: &dyn Log, topics: &[impl AsRef<str>]) -> Result<Positions> {
    bounds(log, topics, |extent| extent.end)
}

fn bounds(log: &dyn Log, topics: &[impl AsRef<str>], pick: fn(&Extent) -> i64) -> Result<Positions> {
    let mut positions = Positions::new();
    for topic in topics {
        positions.extend(log.extents(topic.as_ref())?.iter().map(|extent| (extent.partition.clone(), pick(extent))));
    }
    Ok(positions)
}

/// The offsets between these positions and the ends of their partitions.
pub fn lag(log: &dyn Log, positions: &Positions) -> Result<u64> {
    let topics: BTreeSet<&str> = positions.keys().map(|partition| &*partition.topic).collect();
    let ends = ends(log, &Vec::from_iter(topics))?;
    Ok(ends.iter().filter_map(|(partition, end)| u64::try_from(end - positions.get(partition)?).ok()).sum())
}

/// Whether each of the positions is at or past its end.
pub fn reached(positions: &Positions, ends: &Positions) -> bool {
    positions.iter().all(|(partition, at)| ends.get(partition).is_none_or(|end| at >= end))
}

/// Visits messages until the consumer has reached `ends`. It may visit some that came later.
pub fn until(
    consumer: &mut dyn Consumer,
    ends: &Positions,
    mut visit: impl FnMut(Message) -> Result<()>,
) -> Result<()> {
    let (mut positions, mut moved) = (consumer.positions(), Instant::now());
    while !reached(&positions, ends) {
        consumer.poll(POLL)?.into_iter().try_for_each(&mut visit)?;
        if std::mem::replace(&mut positions, consumer.positions()) != positions {
            moved = Instant::now();
        } else if moved.elapsed() > STALL {
            return Err(Error::transient("reading the log has stalled")
                .detail(format!("nothing arrived for {} s", STALL.as_secs()))
                .hint("Check that the brokers are up."));
        }
    }
    Ok(())
}

/// Visits all that the topics hold now, and returns where it stopped.
pub fn to_end(
    log: &dyn Log,
    topics: &[impl AsRef<str>],
    visit: impl FnMut(Message) -> Result<()>,
) -> Result<Positions> {
    let (starts, ends) = (starts(log, topics)?, ends(log, topics)?);
    if reached(&starts, &ends) {
        return Ok(starts);
    }
    let mut consumer = log.consume(&starts)?;
    until(&mut *consumer, &ends, visit)?;
    Ok(consumer.positions())
}

/// The messages at these offsets, less those that compaction has removed.
pub fn at(log: &dyn Log, offsets: &Positions) -> Result<Vec<Message>> {
    let mut found = Vec::new();
    for (partition, &offset) in offsets {
        // One partition at a time, so that none is read on while another is waited for.
        let only = |offset| Positions::from([(partition.clone(), offset)]);
        until(&mut *log.consume(&only(offset))?, &only(offset + 1), |message| {
            found.extend((message.offset == offset).then_some(message));
            Ok(())
        })?;
    }
    Ok(found)
}

/// Each key's latest value, for a small compacted topic.
pub fn latest(log: &dyn Log, topic: &str) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
    let mut values = BTreeMap::new();
    to_end(log, &[topic], |message| {
        match message.value {
            Some(value) => values.insert(message.key, value),
            None => values.remove(&message.key),
        };
        Ok(())
    })?;
    Ok(values)
}
