//! Following public streams in batches, for any target.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use spoke_log::{Catalog, Consumer, Message, Partition, Positions, StageContext, read, trace};
use spoke_proto::codec::{Codec, DecodeError};
use spoke_proto::{Error, Event, Result, Row};

/// The longest that [`Follower::next`] waits when nothing comes.
const WAIT: Duration = Duration::from_millis(200);
/// How often the log is asked for new streams and for the ends of partitions.
const LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Change {
    pub key: String,
    pub version: i64,
    /// `None` is a tombstone. Its `d` event may have come before, or been compacted away.
    pub event: Option<Event>,
    pub partition: Partition,
    pub offset: i64,
    /// When the log took it.
    pub timestamp_ms: i64,
}

#[derive(Clone, Debug)]
pub struct StreamBatch {
    /// Every row of the batch fits it.
    pub codec: Arc<Codec>,
    /// In order for each key.
    pub changes: Vec<Change>,
}

/// A message that is not one of its stream's events.
#[derive(Clone, Debug)]
pub struct Unreadable {
    /// Its topic, partition and offset.
    pub place: String,
    pub error: Error,
}

#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub streams: Vec<StreamBatch>,
    /// Past this batch, for the partitions that it moved. They may move with no change to show for it.
    pub positions: Positions,
    pub unreadable: Vec<Unreadable>,
    trace: Option<Arc<str>>,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.positions.is_empty()
    }

    /// A span that continues the trace of the batch's latest message. Enter it for the write.
    pub fn span(&self, target: &str) -> tracing::Span {
        let changes: usize = self.streams.iter().map(|stream| stream.changes.len()).sum();
        let span = tracing::info_span!("write", to = target, changes);
        trace::follow(&span, self.trace.as_deref());
        span
    }
}

/// Where to begin a partition that has no stored position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Beginning,
    End,
}

/// After an error, drop it and begin again from the stored positions.
pub struct Follower {
    ctx: StageContext,
    catalog: Catalog,
    listed: Instant,
    /// The streams have been listed since the drain began, so no other will appear.
    listed_last: bool,
    consumer: Option<Box<dyn Consumer>>,
    /// Polled, and not yet in a batch.
    pending: VecDeque<Message>,
    /// Past every batch returned.
    positions: Positions,
    ends: Option<(Instant, Positions)>,
}

impl Follower {
    pub fn new(ctx: &StageContext) -> Result<Self> {
        Ok(Self {
            catalog: Catalog::load(ctx.log.clone(), &ctx.topics)?,
            ctx: ctx.clone(),
            listed: Instant::now(),
            listed_last: false,
            consumer: None,
            pending: VecDeque::new(),
            positions: Positions::new(),
            ends: None,
        })
    }

    /// Every stream, as of a moment ago. Call it in each round: it is cheap.
    pub fn streams(&mut self) -> Result<Vec<Arc<Codec>>> {
        let draining = self.ctx.drain.is_cancelled();
        if draining != self.listed_last || self.listed.elapsed() >= LOOK_EVERY {
            self.catalog.refresh()?;
            (self.listed, self.listed_last) = (Instant::now(), draining);
        }
        Ok(self.catalog.codecs().cloned().collect())
    }

    /// Reads exactly these partitions, from these positions. Returns false, at no cost, if it does already.
    pub fn follow(&mut self, from: Positions) -> Result<bool> {
        if from == self.positions {
            return Ok(false);
        }
        self.consumer = if from.is_empty() { None } else { Some(self.ctx.log.consume(&from)?) };
        self.pending.clear();
        (self.positions, self.ends) = (from, None);
        Ok(true)
    }

    /// Reads every partition of those streams that exist by now. Call it in each round. One that is being read goes
    /// on; a new one begins at its stored position.
    pub fn follow_streams(&mut self, streams: &[impl AsRef<str>], stored: &Positions, start: Start) -> Result<()> {
        self.streams()?;
        let mut from = Positions::new();
        for stream in streams.iter().map(AsRef::as_ref).filter(|stream| self.catalog.get(stream).is_some()) {
            let topic = self.ctx.topics.prefixed(stream);
            let known: Positions = of_topic(&self.positions, &topic).collect();
            if known.is_empty() {
                let unstored = if start == Start::End { read::ends } else { read::starts };
                from.extend(unstored(&*self.ctx.log, &[&topic])?);
                from.extend(of_topic(stored, &topic));
            }
            from.extend(known);
        }
        self.follow(from).map(drop)
    }

    /// Past every batch returned so far.
    pub fn positions(&self) -> &Positions {
        &self.positions
    }

    /// The next changes, taking about `max_bytes` of memory at most. Once one has come it waits up to `linger` for
    /// more, unless the stage is stopping or draining. The batch is empty if nothing came for a moment.
    pub fn next(&mut self, max_bytes: usize, linger: Duration) -> Result<Batch> {
        self.next_at_most(usize::MAX, max_bytes, linger)
    }

    /// [`Self::next`] with a limit on the number of messages.
    pub fn next_at_most(&mut self, mut room: usize, max_bytes: usize, linger: Duration) -> Result<Batch> {
        let mut changes = BTreeMap::<Arc<str>, Vec<Change>>::new();
        let (mut batch, mut bytes, mut first) = (Batch::default(), 0, None::<Instant>);
        while bytes < max_bytes && room > 0 {
            let Some(message) = self.pending.pop_front() else {
                let hurried = self.ctx.stop.is_cancelled() || self.ctx.drain.is_cancelled();
                let left =
                    first.map(|first| if hurried { Duration::ZERO } else { linger.saturating_sub(first.elapsed()) });
                self.poll(left.unwrap_or(WAIT).min(WAIT), &mut batch.positions)?;
                if self.pending.is_empty() && left.is_none_or(|left| left.is_zero()) {
                    break;
                }
                continue;
            };
            room -= 1;
            first.get_or_insert_with(Instant::now);
            batch.positions.insert(message.partition.clone(), message.offset + 1);
            bytes += size_of::<Change>() + message.key.len();
            match self.decode(&message)? {
                Ok(change) => {
                    let rows = change.event.iter().flat_map(|event| [&event.before, &event.after]).flatten();
                    // A value takes about twice what `size` counts once it is in a row, with its allocation.
                    bytes += 2 * rows.map(Row::size).sum::<usize>();
                    changes.entry(message.partition.topic).or_default().push(change);
                    batch.trace = message.headers.trace.or(batch.trace);
                }
                Err(error) => batch.unreadable.push(Unreadable { place: message.place(), error }),
            }
        }
        self.positions.extend(batch.positions.clone());
        for (topic, changes) in changes {
            let codec = self.catalog.require(self.catalog.stream_of(&topic))?.clone();
            batch.streams.push(StreamBatch { codec, changes });
        }
        Ok(batch)
    }

    fn poll(&mut self, wait: Duration, moved: &mut Positions) -> Result<()> {
        let Some(consumer) = &mut self.consumer else {
            std::thread::sleep(wait);
            return Ok(());
        };
        self.pending = consumer.poll(wait)?.into();
        if self.pending.is_empty() {
            moved.extend(
                consumer.positions().into_iter().filter(|(partition, at)| self.positions.get(partition) != Some(at)),
            );
        }
        Ok(())
    }

    /// The inner error is about this message alone.
    fn decode(&mut self, message: &Message) -> Result<Result<Change>> {
        let stream = self.catalog.stream_of(&message.partition.topic);
        let decode = |catalog: &Catalog| {
            let codec = catalog.get(stream).ok_or(DecodeError::UnknownSchema)?;
            message.value.as_deref().map(|value| codec.decode(value)).transpose()
        };
        let mut event = decode(&self.catalog);
        if matches!(event, Err(DecodeError::UnknownSchema)) {
            self.catalog.refresh()?;
            event = decode(&self.catalog);
        }
        let event = match event.map_err(Error::from) {
            Ok(event) => event,
            // Only a newer format has a remedy. Such an event is Spoke's own, and must not be passed over.
            Err(error) if error.hint.is_some() => {
                return Err(error.during(format!("could not read {}", message.place())));
            }
            Err(error) => return Ok(Err(error)),
        };
        let version = event.as_ref().map_or(message.headers.version, |event| Some(event.version));
        let (Some(version), Ok(key)) = (version, String::from_utf8(message.key.clone())) else {
            return Ok(Err(Error::failed("the message was not written by Spoke")));
        };
        let Message { offset, timestamp_ms, .. } = *message;
        let event = match self.catalog.get(self.catalog.stream_of(&message.partition.topic)) {
            Some(codec) if message.headers.erased => Some(Event::erasure(codec.schema(), &key, version, timestamp_ms)),
            _ => event,
        };
        Ok(Ok(Change { key, version, event, partition: message.partition.clone(), offset, timestamp_ms }))
    }

    /// Messages not yet returned, as of a moment ago.
    pub fn lag(&mut self) -> Result<u64> {
        let (at, ends) = match self.ends.take() {
            Some((at, ends)) if at.elapsed() < LOOK_EVERY => (at, ends),
            _ => (Instant::now(), self.read_ends()?),
        };
        let behind = |(partition, at): (&Partition, &i64)| u64::try_from(ends.get(partition)? - at).ok();
        let lag = self.positions.iter().filter_map(behind).sum();
        self.ends = Some((at, ends));
        Ok(lag)
    }

    /// Whether the stage is draining, and all that will ever come has been returned.
    pub fn drained(&mut self) -> Result<bool> {
        Ok(self.listed_last && self.lag()? == 0 && read::reached(&self.positions, &self.read_ends()?))
    }

    fn read_ends(&self) -> Result<Positions> {
        let mut topics: Vec<&str> = self.positions.keys().map(|partition| &*partition.topic).collect();
        topics.dedup();
        read::ends(&*self.ctx.log, &topics)
    }
}

/// The positions in one topic's partitions.
pub fn of_topic(positions: &Positions, topic: &str) -> impl Iterator<Item = (Partition, i64)> {
    positions
        .iter()
        .filter(move |(partition, _)| *partition.topic == *topic)
        .map(|(partition, at)| (partition.clone(), *at))
}
