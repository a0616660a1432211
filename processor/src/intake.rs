//! Reading the raw topic in batches of whole commits.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use spoke_log::{Consumer, Message, Partition, Positions, State};
use spoke_proto::raw::{Entry, RawMessage};
use spoke_proto::reject::Reject;
use spoke_proto::stored::FORMAT;
use spoke_proto::{Error, ErrorKind, Result};

use crate::apply::{apply, set_aside};
use crate::mend::{self, Mender};
use crate::run::stopping;
use crate::store::Store;

const POLL: Duration = Duration::from_millis(100);
const LAG_EVERY: Duration = Duration::from_secs(1);
/// A producer's commit is atomic, so the rest of it is in the log already. Past this it is not coming.
const REST_OF_COMMIT: Duration = Duration::from_secs(300);

pub struct Intake {
    partition: Partition,
    consumer: Box<dyn Consumer>,
    unread: VecDeque<Message>,
    lag_at: Instant,
}

impl Intake {
    pub fn open(store: &Store) -> Result<Self> {
        let partition = mend::raw_extent(&store.ctx)?.partition;
        let from = store.pending.positions().get(&partition).copied().unwrap_or_default();
        let consumer = store.ctx.log.consume(&Positions::from([(partition.clone(), from)]))?;
        Ok(Self { partition, consumer, unread: VecDeque::new(), lag_at: Instant::now() })
    }

    /// The next offset to apply.
    pub fn position(&self) -> i64 {
        let polled = || self.consumer.positions().get(&self.partition).copied().unwrap_or_default();
        self.unread.front().map_or_else(polled, |message| message.offset)
    }

    /// Waits a moment for messages if there are none in hand, and returns the first trace among them.
    pub fn wait(&mut self, briefly: bool) -> Result<Option<&str>> {
        if self.unread.is_empty() {
            self.unread.extend(self.consumer.poll(if briefly { Duration::ZERO } else { POLL })?);
        }
        Ok(self.unread.iter().find_map(|message| message.headers.trace.as_deref()))
    }

    pub fn has_messages(&self) -> bool {
        !self.unread.is_empty()
    }

    /// Applies the messages in hand until the batch is full, and on from there until no producer's commit is open.
    pub fn apply_batch(&mut self, store: &mut Store, mender: &mut Mender) -> Result<()> {
        let mut open = BTreeSet::new();
        let mut last_message = Instant::now();
        loop {
            if let Some(message) = self.unread.pop_front() {
                let during = |error: Error| error.during(format!("could not apply {}", message.place()));
                apply_message(store, mender, &message, &mut open).map_err(during)?;
                last_message = Instant::now();
            } else if store.ctx.stop.is_cancelled() {
                return Err(stopping());
            } else if last_message.elapsed() > REST_OF_COMMIT {
                let error =
                    Error::failed(format!("a commit before {} offset {} has no end", self.partition, self.position()));
                mender.after_gap(store, error)?;
                open.clear();
            } else {
                self.wait(false)?;
            }
            if open.is_empty() && (self.unread.is_empty() || store.pending.is_full()) {
                store.pending.advance(Positions::from([(self.partition.clone(), self.position())]));
                return Ok(());
            }
        }
    }

    /// Stores a position that has only moved past commit markers. Left behind, it would look like lost changes once
    /// the topic had expired.
    pub fn keep_position(&self, store: &mut Store) -> Result<()> {
        if store.pending.positions().get(&self.partition) != Some(&self.position()) {
            store.pending.advance(Positions::from([(self.partition.clone(), self.position())]));
        }
        store.commit()
    }

    pub fn report_lag(&mut self, store: &Store) -> Result<()> {
        if self.lag_at.elapsed() >= LAG_EVERY {
            let lag = u64::try_from(mend::raw_extent(&store.ctx)?.end - self.position()).unwrap_or_default();
            store.ctx.board.update(|status| status.raw_lag = lag);
            self.lag_at = Instant::now();
        }
        Ok(())
    }
}

fn apply_message(store: &mut Store, mender: &mut Mender, message: &Message, open: &mut BTreeSet<String>) -> Result<()> {
    (store.trace, store.message_ms) = (message.headers.trace.clone(), message.timestamp_ms);
    let bytes = message.value.as_deref().unwrap_or_default();
    let raw = match (RawMessage::parse(bytes), bytes) {
        (Ok(raw), _) => raw,
        // A newer release wrote it, and that release can read it: passing over it would lose its rows.
        (Err(error), [format, 0 | 1, ..]) if *format > FORMAT && !format.is_ascii_graphic() => return Err(error),
        (Err(error), [FORMAT, 0 | 1, ..]) => return after_corrupt(store, mender, message, error),
        (Err(_), _) => return pass_over(store, message, "foreign_message", "the message is not one of Spoke's"),
    };
    if raw.continues {
        open.insert(raw.producer.to_owned());
    } else {
        open.remove(raw.producer);
    }
    for entry in raw {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => return after_corrupt(store, mender, message, error),
        };
        if let Some(stream) = needs_layout(&entry)
            && store.stream(stream).is_none_or(|held| held.definition().layout.is_none())
        {
            mender.ask_for(store, stream);
            continue;
        }
        if let Entry::Loaded { stream } = &entry {
            mender.reloaded(store, stream);
        }
        match apply(store, entry) {
            Err(error) if error.is(ErrorKind::Refused) => return after_corrupt(store, mender, message, error),
            applied => applied?,
        }
    }
    Ok(())
}

fn needs_layout(entry: &Entry) -> Option<&str> {
    match entry {
        Entry::Put { stream, .. } | Entry::Loaded { stream } => Some(stream),
        Entry::Loading { stream } | Entry::Rekeying { stream } => Some(stream),
        _ => None,
    }
}

fn after_corrupt(store: &mut Store, mender: &mut Mender, message: &Message, error: Error) -> Result<()> {
    pass_over(store, message, "corrupt_message", &error.to_string())?;
    mender.after_gap(store, error.during(format!("could not read {}", message.place())))
}

fn pass_over(store: &mut Store, message: &Message, code: &str, reason: &str) -> Result<()> {
    tracing::warn!(place = message.place(), "passing over a raw message: {reason}");
    let (source, key) = (crate::STAGE.to_owned(), message.place());
    set_aside(store, Reject { source, key, code: code.to_owned(), reason: reason.to_owned(), ..Reject::default() })
}
