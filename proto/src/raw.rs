//! The raw topic: what producers tell the processor.
//!
//! The reader, each model and the writer (for rejects and replies) all write to the one partition. A commit is one or
//! more messages of many entries each. The processor never ends a batch while a producer's commit is open.

use serde::{Deserialize, Serialize};

use crate::stored::{FORMAT, check_format};
use crate::{Context, Error, Result, Row, Schema};

/// A message is closed once it passes this size.
const MESSAGE_BYTES: usize = 256 << 10;
const CONTINUES_AT: usize = 1;

/// Why a row was read, which decides its event's `op` and `reason`. Archives and restores show in the row itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// A load or a resync: `r` for a new row, `u` and `backfilled` for one that differs.
    Load,
    /// It changed just now: `c` or `u`.
    Change,
    /// A value moved while the modified time did not: `u` and `recalculated`.
    Recalculation,
    /// The columns changed, not the record: `u` and `backfilled`.
    Backfill,
}

/// Every entry is harmless to repeat: the processor emits only what differs from the row that it holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry {
    /// The columns of this stream's rows from here on. It comes before the first of them, and the processor keeps it.
    Layout(Schema),
    /// The stream's load is complete, so queries over it may start.
    Loaded { stream: String },
    /// The whole row, as it is now.
    Put { stream: String, row: Row, origin: Origin },
    /// These records were merged into `survivor`, whose `Put` is in the same commit or an earlier one. If the merge
    /// minted its id, the `Put` comes after this, and that is how the processor tells it from a new record.
    Merge { stream: String, survivor: String, losers: Vec<String> },
    /// A row left a stream that is not an object. `key` is [`Schema::key_of`].
    Remove { stream: String, key: String },
    /// A record was deleted for good. The processor also removes what was merged into it or made from it.
    Erase { stream: String, id: String },
    /// HubSpot's clock. Queries take the later of this and the local one as now.
    Clock { now_ms: i64 },
    /// Every row of the stream follows, and then `Loaded`: a first load or a resync, never one that resumes. Rows that
    /// the processor holds and that do not come again are removed, or for an object, read again by id.
    Loading { stream: String },
    /// `Loading` under other keys. It replaces even the rows of an append-only stream, which would be there twice.
    Rekeying { stream: String },
    /// A stream falls behind the records that it goes with, or catches up. Event queries that look it up wait meanwhile.
    Lag { stream: String, lag: Lag },
}

/// Links are read after their records, and a linked record may come with a later poll.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lag {
    /// The stream lacks rows that go with the changes from here on.
    Behind,
    /// It lacks rows that go with the changes which this other stream is behind.
    BehindWith(String),
    /// A reading begins that will bring all that it lacks so far.
    Reading,
    /// That reading is complete.
    Read,
}

/// The messages of one commit, encoded as entries arrive.
#[derive(Debug)]
pub struct RawCommit {
    producer: String,
    messages: Vec<Vec<u8>>,
}

impl RawCommit {
    /// `producer` is the name of the stage that will commit.
    pub fn new(producer: impl Into<String>) -> Self {
        Self { producer: producer.into(), messages: Vec::new() }
    }

    pub fn push(&mut self, entry: &Entry) {
        let message = match self.messages.pop_if(|message| message.len() < MESSAGE_BYTES) {
            Some(open) => open,
            None => extend(vec![FORMAT, 1], &self.producer),
        };
        self.messages.push(extend(message, entry));
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.messages.iter().map(Vec::len).sum()
    }

    /// Ends the commit and leaves this empty for the next.
    pub fn take_messages(&mut self) -> Vec<Vec<u8>> {
        if let Some(last) = self.messages.last_mut() {
            last[CONTINUES_AT] = 0;
        }
        std::mem::take(&mut self.messages)
    }
}

fn extend(message: Vec<u8>, value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, message).expect("entries have known lengths and a Vec grows")
}

/// One message of the raw topic. It yields its entries.
#[derive(Debug)]
pub struct RawMessage<'a> {
    pub producer: &'a str,
    /// The producer's commit goes on in a later message.
    pub continues: bool,
    rest: &'a [u8],
}

impl<'a> RawMessage<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let [format @ 1..=u8::MAX, continues @ (0 | 1), rest @ ..] = bytes else {
            return Err(Error::failed("the message is not one of Spoke's"));
        };
        check_format("a raw message", (*format).into(), FORMAT.into())?;
        let (producer, rest) = postcard::take_from_bytes(rest).or_failed("the raw message is corrupt")?;
        Ok(Self { producer, continues: *continues == 1, rest })
    }
}

impl Iterator for RawMessage<'_> {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Result<Entry>> {
        let bytes = std::mem::take(&mut self.rest);
        (!bytes.is_empty()).then(|| {
            let (entry, rest) = postcard::take_from_bytes(bytes).or_failed("the raw message is corrupt")?;
            self.rest = rest;
            Ok(entry)
        })
    }
}
