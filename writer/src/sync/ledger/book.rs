//! The ledger's keys, and typed reads of them.

use std::ops::{ControlFlow, RangeBounds};

use serde::Serialize;
use serde::de::DeserializeOwned;
use spoke_log::{Commit, State, prefix_end};
use spoke_proto::{Result, stored};

use super::{Claim, Entry, Intent, Progress, Queue, Retry};

/// The most rows read, sent or committed at once, and roughly the most bytes.
pub const WAVE_ROWS: usize = 4000;
pub const WAVE_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Table {
    /// [`Progress`].
    Progress = b'p',
    /// A list of [`Intent`].
    Intents = b'i',
    /// [`Entry`] by row key.
    Entries = b'e',
    /// Nothing, by [`Claim`] and row key.
    Claims = b'c',
    /// [`Retry`] by row key.
    Rejects = b'x',
    /// An archived record's id, by [`Claim`].
    Bin = b'b',
    /// Nothing, by [`Claim::on_row`]: the rows that a lost ledger had listed as erased.
    Erased = b'g',
    /// Who wants a link and who made it, by pair.
    Pairs = b'n',
    /// An entry's key, by its [`Entry::origin`].
    Origins = b'o',
    Changes = b'q',
    Removals = b'r',
    Links = b'l',
}

/// One account and destination. A sandbox's ids and production's never share a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
pub struct Scope(pub u64);

impl Scope {
    pub fn key(self, table: Table, rest: impl AsRef<[u8]>) -> Vec<u8> {
        [&[table as u8], self.0.to_be_bytes().as_slice(), rest.as_ref()].concat()
    }
}

/// The ledger as it will be once `pending` is committed.
#[derive(Clone, Copy)]
pub struct Book<'a> {
    pub state: &'a dyn State,
    pub pending: &'a Commit,
    pub scope: Scope,
}

impl Book<'_> {
    pub fn get<T: DeserializeOwned>(self, table: Table, key: impl AsRef<[u8]>) -> Result<Option<T>> {
        let value = self.pending.get(self.state, &self.scope.key(table, key))?;
        value.map(|bytes| stored::from_bytes(&bytes)).transpose()
    }

    /// The next wave of a table by row key. `after` moves past it, and an empty wave is the end.
    pub fn wave<T: DeserializeOwned>(self, table: Table, after: &mut Option<String>) -> Result<Vec<(String, T)>> {
        let prefix = self.scope.key(table, []);
        let from = after.as_ref().map_or_else(|| prefix.clone(), |key| self.scope.key(table, format!("{key}\0")));
        let (mut wave, mut bytes) = (Vec::new(), 0);
        self.pending.scan(self.state, &from, &prefix_end(&prefix), &mut |key, value| {
            bytes += key.len() + value.len();
            wave.push((String::from_utf8_lossy(&key[prefix.len()..]).into_owned(), stored::from_bytes(value)?));
            let full = wave.len() == WAVE_ROWS || bytes > WAVE_BYTES;
            Ok(if full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        if let Some((last, _)) = wave.last() {
            *after = Some(last.clone());
        }
        Ok(wave)
    }

    pub fn progress(self) -> Result<Option<Progress>> {
        let value = self.state.get(&self.scope.key(Table::Progress, []))?;
        value.map(|bytes| stored::from_json(&bytes)).transpose()
    }

    pub fn intents(self) -> Result<Vec<Intent>> {
        Ok(self.get(Table::Intents, [])?.unwrap_or_default())
    }

    pub fn entry(self, key: &str) -> Result<Option<Entry>> {
        self.get(Table::Entries, key)
    }

    pub fn retry(self, key: &str) -> Result<Option<Retry>> {
        self.get(Table::Rejects, key)
    }

    pub fn mark(self, queue: Queue, key: &str) -> Result<Option<u64>> {
        self.get(queue.table(), key)
    }

    pub fn is_empty(self, queue: Queue) -> Result<bool> {
        let (prefix, mut empty) = (self.scope.key(queue.table(), []), true);
        self.pending.scan(self.state, &prefix, &prefix_end(&prefix), &mut |_, _| {
            empty = false;
            Ok(ControlFlow::Break(()))
        })?;
        Ok(empty)
    }

    /// How many of a queue's rows have one of these marks.
    pub fn count(self, queue: Queue, marks: impl RangeBounds<u64>) -> Result<u64> {
        let (prefix, mut count) = (self.scope.key(queue.table(), []), 0);
        self.pending.scan(self.state, &prefix, &prefix_end(&prefix), &mut |_, value| {
            count += u64::from(marks.contains(&stored::from_bytes::<u64>(value)?));
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(count)
    }

    /// The first two rows in the stream that have the claim, apart from `except`. No caller needs more.
    pub fn claimants(self, claim: Claim, except: Option<&str>) -> Result<Vec<String>> {
        let (prefix, mut keys) = (self.scope.key(Table::Claims, claim.0), Vec::new());
        self.pending.scan(self.state, &prefix, &prefix_end(&prefix), &mut |key, _| {
            let key = String::from_utf8_lossy(&key[prefix.len()..]);
            if except != Some(&key) {
                keys.push(key.into_owned());
            }
            Ok(if keys.len() == 2 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        Ok(keys)
    }

    /// Another row in the stream that matches the same record.
    pub fn rival(self, key: &str, claims: impl IntoIterator<Item = Claim>) -> Result<Option<String>> {
        for claim in claims {
            if let Some(rival) = self.claimants(claim, Some(key))?.into_iter().next() {
                return Ok(Some(rival));
            }
        }
        Ok(None)
    }
}
