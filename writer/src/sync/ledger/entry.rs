//! What the ledger knows about one row, and about the sync as a whole.

use serde::{Deserialize, Serialize};
use spoke_proto::status::SyncRun;
use xxhash_rust::xxh3::xxh3_128;

use super::Queue;
use crate::sync::gate::RecentRemovals;
use crate::sync::mapping::Cells;
use crate::sync::settings::RECORD_ID;

/// Stands for "the record whose property has this value". Two rows with one claim match one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim(pub [u8; 16]);

impl Claim {
    pub fn on_value(property: &str, value: &str) -> Self {
        Self(xxh3_128(Self::text(property, value).as_bytes()).to_be_bytes())
    }

    pub fn on_record(id: u64) -> Self {
        Self::on_value(RECORD_ID, &id.to_string())
    }

    /// Stands for a row's key, which may itself be personal.
    pub fn on_row(key: &str) -> Self {
        Self::on_value("", key)
    }

    pub fn text(property: &str, value: &str) -> String {
        let value = if property == "email" { value.to_lowercase() } else { value.to_owned() };
        format!("{property}={}", value.trim())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Empty once the row has left, or has been sent as an event.
    pub cells: Cells,
    /// The row is no longer in the stream.
    pub left: bool,
    /// The reading of the stream from its start that last saw the row.
    pub reading: u32,
    /// The row's `_version`, where several rows fold into this entry. For an event, when it arrived.
    pub stamp: i64,
    /// The key of that row.
    pub origin: Option<String>,
    /// From the first match column that has a value.
    pub claim: Option<Claim>,
    pub record: Option<u64>,
    /// The claim that the row had when `record` was found. If it has another now, it is matched again.
    pub found_by: Option<Claim>,
    /// Digests of the values that the record was last given.
    pub sent: Vec<u64>,
    /// `sent` cannot be trusted: read the record before writing it.
    pub recheck: bool,
    /// The event was sent, or counts as sent.
    pub done: bool,
    /// The links that the row has asked for, and a digest of the values behind them once all are written.
    pub links: Vec<LinkRef>,
    pub linked: Option<u64>,
    /// Records that the row put on a list and no longer matches.
    pub former_members: Vec<u64>,
    /// The reader saw someone change a kept field.
    pub overwritten: bool,
    /// The day, and how often the record was restored on it.
    pub restores: (i32, u8),
    /// What the ledger's index and count hold for this entry. Only the ledger sets them.
    pub(super) indexed: Vec<Claim>,
    pub(super) counted: bool,
}

impl Entry {
    /// The record, unless the row's match value has changed since it was found.
    pub fn known_record(&self) -> Option<u64> {
        self.record.filter(|_| self.found_by == self.claim)
    }

    pub fn bind(&mut self, record: Option<u64>) {
        self.recheck |= self.record != record;
        (self.record, self.found_by) = (record, self.claim);
    }

    /// Whether the row has a record of its own or wants one: its claims, even if it has left.
    pub fn claims(&self) -> Vec<Claim> {
        let mut claims = Vec::from_iter(self.claim.into_iter().chain(self.record.map(Claim::on_record)));
        claims.dedup();
        claims
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkRef {
    /// Its name in the settings.
    pub association: String,
    /// A digest of the value that found the other record.
    pub value: u64,
    pub pair: PairId,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PairId {
    pub to_object: String,
    pub from: u64,
    pub to: u64,
}

/// When a row that was set aside is next tried by itself.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Retry {
    /// It waits for a record to exist.
    pub waiting: bool,
    pub attempts: u32,
    pub due_ms: i64,
    /// A digest of what was last sent to `rejects`.
    pub listed: u64,
}

/// A write that is about to be sent. Until its result is committed, nobody knows whether it happened.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Intent {
    pub key: String,
    /// The unique property and value by which a record that the write may create can be found.
    pub finds: Option<(String, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub started_ms: i64,
    /// When the stream was last read to its end.
    pub read_ms: i64,
    /// Digests of the settings that the entries were made under, and of HubSpot's definitions.
    pub settings: u64,
    pub definitions: u64,
    /// The name and id of the topic that was last read whole.
    pub topic: Option<(String, Option<String>)>,
    /// Counts the readings of the stream from its start.
    pub reading: u32,
    /// Such a reading is under way. At its end, the rows that it did not see have left.
    pub rereading: bool,
    /// Every row is looked at again when it has.
    pub remap: bool,
    /// The rows of the first run have all been seen.
    pub backfilled: bool,
    pub bin_read: bool,
    /// A mapped column was missing, so the rows that arrive next may be only half restored.
    pub interrupted: bool,
    /// Queued changes are numbered. These are the last numbers to have passed each gate, and to be shown as held.
    pub sequence: u64,
    pub changes_passed: u64,
    pub removals_passed: u64,
    pub held: Option<u64>,
    pub recent_removals: RecentRemovals,
    pub records: u64,
    pub rejected: u64,
    /// The earliest [`Retry::due_ms`], or earlier.
    pub retry_ms: Option<i64>,
    pub runs: Vec<SyncRun>,
}

impl Progress {
    pub fn passed(&self, queue: Queue) -> u64 {
        if queue == Queue::Removals { self.removals_passed } else { self.changes_passed }
    }
}
