//! Applying what HubSpot said about an object's records: the entries to send, and all the state that follows.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use spoke_proto::raw::{Entry, Lag, Origin};
use spoke_proto::reject::{self, Reject};
use spoke_proto::schema::{UNPARSED, object};
use spoke_proto::time::DAY_MS;
use spoke_proto::{MAX_ROW_BYTES, Result, Row, Schema};

use super::held::{Held, Occasion, Standing, Verdict, judge};
use super::keys::{Note, Table};
use super::{Ledger, Ticket, lag, pairs};

/// Every id. HubSpot's fit a signed 64-bit number.
pub const ALL_IDS: Range<u64> = 0..u64::MAX;

const AGED_AT_ONCE: usize = 10_000;

/// One record as a direct read showed it.
pub struct Snapshot {
    pub id: u64,
    pub held: Held,
    pub row: Row,
    /// The ids that were merged into it.
    pub losers: Vec<u64>,
}

/// What is known of an object as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub live: u64,
    pub archived: u64,
    pub rejected: u64,
    /// Live records with no time of creation to search by.
    pub undated: u64,
    /// A load has begun, and the processor has yet to be told.
    pub unannounced: bool,
    /// The first load is complete.
    pub loaded: bool,
    /// Only records changed since then are wanted.
    pub since_ms: Option<i64>,
    /// Every live record is held, so counts can be compared.
    pub complete: bool,
    pub backfilling: bool,
    /// See [`Occasion::past_ms`].
    pub past_ms: i64,
    /// Live records created from then on are in [`Table::Young`].
    pub young_ms: i64,
}

/// Search may disagree with a direct read of this record.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Doubt {
    pub since_ms: i64,
    /// Whether search counted it, once that has been looked up and found to be wrong.
    pub indexed: Option<bool>,
}

/// The streams that depend on an object's records.
#[derive(Debug, Default)]
pub struct Dependents {
    pub links_from: Vec<Arc<Schema>>,
    pub links_to: Vec<Arc<Schema>>,
    pub history: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shelf {
    Live,
    Bin,
}

/// What applying one reply came to.
#[derive(Debug, Default)]
pub struct Applied {
    pub stale: Vec<u64>,
    pub changed: u64,
    pub unparsed: u64,
}

/// One object's part of the ledger. [`Self::close`] stores its summary.
pub struct Records<'a> {
    pub ledger: &'a mut Ledger,
    pub summary: Summary,
    stream: &'a str,
    dependents: &'a Dependents,
    now_ms: i64,
    unlisted: Vec<Range<u64>>,
    stored: Summary,
    applied: Applied,
}

impl<'a> Records<'a> {
    pub fn open(ledger: &'a mut Ledger, stream: &'a str, dependents: &'a Dependents, now_ms: i64) -> Result<Self> {
        let summary: Summary = ledger.get(&Note::Summary.key(stream))?.unwrap_or_default();
        let unlisted = if summary.loaded { Vec::new() } else { unlisted(ledger, stream)? };
        Ok(Self { ledger, summary, stream, dependents, now_ms, unlisted, stored: summary, applied: Applied::default() })
    }

    pub fn close(self) -> Applied {
        if self.summary != self.stored {
            self.ledger.put(Note::Summary.key(self.stream), &self.summary);
        }
        self.applied
    }

    pub fn note<T: serde::de::DeserializeOwned>(&self, note: Note) -> Result<Option<T>> {
        self.ledger.get(&note.key(self.stream))
    }

    pub fn set_note(&mut self, note: Note, value: &impl Serialize) {
        self.ledger.put(note.key(self.stream), value);
    }

    pub fn clear_note(&mut self, note: Note) {
        self.ledger.delete(note.key(self.stream));
    }

    pub fn held(&self, id: u64) -> Result<Option<Held>> {
        held(self.ledger, self.stream, id)
    }

    /// Whether a record that is not held belongs in the stream.
    pub fn wants(&self, modified_ms: i64) -> bool {
        self.summary.since_ms.is_none_or(|since_ms| modified_ms >= since_ms)
    }

    /// Comes before any other entry. It waits for a good reply, so that a forbidden object leaves no empty stream.
    pub fn declare(&mut self, layout: &Arc<Schema>) {
        self.ledger.declare(layout);
        if std::mem::take(&mut self.summary.unannounced) {
            self.ledger.send(&Entry::Loading { stream: self.stream.to_owned() });
        }
    }

    pub fn finish_load(&mut self, layout: &Arc<Schema>, began_ms: i64) {
        self.declare(layout);
        self.ledger.send(&Entry::Loaded { stream: self.stream.to_owned() });
        let Summary { loaded, complete, past_ms, since_ms, .. } = &mut self.summary;
        (*loaded, *complete, *past_ms) = (true, since_ms.is_none(), began_ms.min(*past_ms));
    }

    pub fn apply(&mut self, snapshot: Snapshot, asked: Ticket, resend: bool) -> Result<()> {
        let Snapshot { id, held: mut read, row, losers } = snapshot;
        let held = self.held(id)?;
        if held.map_or(!resend && !self.wants(read.modified_ms), |held| held.is_merged()) {
            return Ok(());
        }
        let Summary { past_ms, backfilling, .. } = self.summary;
        let occasion = Occasion { asked, resend, past_ms, backfilling };
        let origin = match judge(held.as_ref(), &read, occasion) {
            Verdict::Same => return Ok(()),
            Verdict::Stale => {
                self.applied.stale.push(id);
                return Ok(());
            }
            Verdict::Send(origin) => origin,
        };
        read.rejected = row.size() > MAX_ROW_BYTES;
        self.applied.unparsed += u64::from(row.get(UNPARSED).is_some());
        if origin == Origin::Change && read.is_live() {
            self.put_links_behind(!losers.is_empty() || held.is_none_or(|held| !held.is_live()))?;
        }
        // A survivor with a minted id follows its merge, or the processor would take it for a new record.
        let (merged_before, merged_after) = losers.split_at(if held.is_none() { losers.len() } else { 0 });
        self.merge(id, merged_before, resend)?;
        self.send_row(id, row, origin, held.as_ref(), &read);
        if held.is_none_or(|held| read != Held { changed: read.changed, ..held }) {
            self.hold(id, held, read)?;
        }
        self.merge(id, merged_after, resend)
    }

    /// Comes before a changed row, whose links are read after it. So are those to it, if it may have gained any.
    fn put_links_behind(&mut self, either_end: bool) -> Result<()> {
        let Dependents { links_from, links_to, .. } = self.dependents;
        let mut links = links_from.iter().chain(links_to.iter().filter(|_| either_end));
        links.try_for_each(|link| lag::tell(self.ledger, &link.stream, Lag::Behind))
    }

    fn send_row(&mut self, id: u64, mut row: Row, origin: Origin, held: Option<&Held>, read: &Held) {
        if read.rejected {
            set_aside(self.ledger, self.stream, id.to_string(), (self.stream, id), row.size());
            if read.is_live() || held.is_none() {
                return;
            }
            // An earlier, smaller row of it must not stay live.
            row = row.into_iter().take_while(|(column, _)| *column < object::FIRST_PROPERTY).collect();
            row.take(UNPARSED);
        }
        self.ledger.send(&Entry::Put { stream: self.stream.to_owned(), row, origin });
    }

    /// A merge cannot be undone, so even a late reply is right about it.
    pub fn merge(&mut self, survivor: u64, losers: &[u64], resend: bool) -> Result<()> {
        if losers.is_empty() {
            return Ok(());
        }
        // If the survivor has been erased since, so have the losers, and the audit will find that.
        let Some(survivor) = self.end_of_chain(survivor)? else { return Ok(()) };
        let mut news = Vec::new();
        for &id in losers.iter().filter(|&&id| id != survivor) {
            let (held, standing) = (self.held(id)?, Standing::Merged { into: survivor });
            let known = held.is_some_and(|held| held.standing == standing);
            if !known {
                self.hold(id, held, Held::gone(standing))?;
            }
            if !known || resend {
                news.push(id.to_string());
            }
        }
        if !news.is_empty() {
            let stream = self.stream.to_owned();
            self.ledger.send(&Entry::Merge { stream, survivor: survivor.to_string(), losers: news });
            self.seek_links_to(survivor);
        }
        Ok(())
    }

    /// `None` if that record was erased. No chain is a loop, since [`Self::merge`] only ever points at an end.
    fn end_of_chain(&self, mut id: u64) -> Result<Option<u64>> {
        loop {
            match self.held(id)?.map(|held| held.standing) {
                Some(Standing::Merged { into }) => id = into,
                Some(Standing::Erased { .. }) => return Ok(None),
                _ => return Ok(Some(id)),
            }
        }
    }

    /// Direct reads, live and archived alike, have named the record as not found.
    pub fn lose(&mut self, id: u64, asked: Ticket, resend: bool) -> Result<()> {
        let held = self.held(id)?;
        if held.is_some_and(|held| held.changed > asked) {
            self.applied.stale.push(id);
            return Ok(());
        }
        let erased = Standing::Erased { at_ms: self.now_ms };
        let standing = match held {
            Some(held) if !matches!(held.standing, Standing::Erased { .. }) => held.standing_when_lost(self.now_ms),
            _ => resend.then_some(erased),
        };
        let Some(standing) = standing else { return Ok(()) };
        if standing == erased {
            self.ledger.send(&Entry::Erase { stream: self.stream.to_owned(), id: id.to_string() });
        }
        self.hold(id, held, Held::gone(standing))
    }

    /// The one place where a record's state changes, so that counts, indexes and links always follow.
    fn hold(&mut self, id: u64, old: Option<Held>, mut new: Held) -> Result<()> {
        new.changed = self.ledger.stamp();
        self.applied.changed += 1;
        self.ledger.put(Table::Records.key(self.stream, &[id]), &new);
        if let Some(old) = &old {
            self.index(id, old, false);
        }
        self.index(id, &new, true);
        if old.is_some_and(|old| old.rejected) && !new.rejected {
            self.ledger.send(&Reject::cleared(&subject(self.stream), &id.to_string()));
        }
        let counted = |held: &Held| held.is_counted(self.summary.young_ms);
        if self.summary.complete && old.as_ref().is_some_and(counted) != counted(&new) {
            self.doubt(id, Some(Doubt { since_ms: self.now_ms, indexed: None }));
        }
        self.tell_dependents(id, old.filter(Held::is_live), &new)
    }

    fn index(&mut self, id: u64, held: &Held, add: bool) {
        let summary = &mut self.summary;
        let counts = [
            (&mut summary.live, held.is_live()),
            (&mut summary.archived, held.is_archived()),
            (&mut summary.rejected, held.rejected),
            (&mut summary.undated, held.is_live() && held.created_ms == 0),
        ];
        for (count, _) in counts.into_iter().filter(|(_, applies)| *applies) {
            *count = count.saturating_add_signed(if add { 1 } else { -1 });
        }
        let key = if held.is_archived() {
            Table::Bin.key(self.stream, &[id])
        } else if held.is_live() && !held.is_counted(summary.young_ms) {
            Table::Young.key(self.stream, &[held.created_ms.max(0) as u64, id])
        } else {
            return;
        };
        if add { self.ledger.put(key, &()) } else { self.ledger.delete(key) }
    }

    fn tell_dependents(&mut self, id: u64, was_live: Option<Held>, new: &Held) -> Result<()> {
        let Dependents { links_from, links_to, history } = self.dependents;
        if !new.is_live() {
            links_from.iter().try_for_each(|link| pairs::remove_from(self.ledger, link, id))?;
            links_to.iter().try_for_each(|link| pairs::remove_to(self.ledger, link, id))?;
            if let (Some(history), Standing::Erased { .. }) = (history, new.standing) {
                self.ledger.delete(Table::History.key(history, &[id]));
            }
        } else if !self.unlisted.iter().any(|ids| ids.contains(&id)) {
            // Otherwise the dependents' own loads have yet to come to it.
            let modified = was_live.is_none_or(|old| old.modified_ms != new.modified_ms);
            let links = links_from.iter().map(|link| &link.stream).filter(|_| modified);
            for stream in links.chain(history.iter().filter(|_| modified || !self.summary.backfilling)) {
                enqueue(self.ledger, stream, id);
            }
            if was_live.is_none() {
                self.seek_links_to(id);
            }
        }
        Ok(())
    }

    /// A new, restored or merged record has links from records that did not change.
    fn seek_links_to(&mut self, id: u64) {
        for link in self.dependents.links_to.iter().filter(|_| self.summary.loaded) {
            enqueue(self.ledger, &pairs::reverse_queue(&link.stream), id);
        }
    }

    pub fn doubt(&mut self, id: u64, doubt: Option<Doubt>) {
        let key = Table::Doubts.key(self.stream, &[id]);
        match doubt {
            Some(doubt) => self.ledger.put(key, &doubt),
            None => self.ledger.delete(key),
        }
    }

    /// The first `limit` ids on a shelf within `range`.
    pub fn ids(&mut self, shelf: Shelf, range: Range<u64>, limit: usize) -> Result<Vec<u64>> {
        if shelf == Shelf::Bin {
            let entries = self.ledger.entries::<1, ()>(Table::Bin, self.stream, range, limit)?;
            return Ok(entries.into_iter().map(|([id], ())| id).collect());
        }
        let (mut ids, mut long_erased) = (Vec::new(), Vec::new());
        self.ledger.scan(Table::Records, self.stream, range, |[id], held: Held| {
            match held.standing {
                Standing::Live => ids.push(id),
                Standing::Erased { at_ms } if self.now_ms - at_ms > DAY_MS => long_erased.push(id),
                _ => {}
            }
            ids.len() < limit
        })?;
        long_erased.into_iter().for_each(|id| self.ledger.delete(Table::Records.key(self.stream, &[id])));
        Ok(ids)
    }

    /// Visits the live records that the count audit does not cover yet, until `visit` returns false.
    pub fn young(&self, mut visit: impl FnMut(u64) -> bool) -> Result<()> {
        let created = self.summary.young_ms.max(0) as u64..u64::MAX;
        self.ledger.scan(Table::Young, self.stream, created, |[_, id], ()| visit(id))
    }

    /// Hands the records created before this time over to the count audit. Their entries go a few at a time.
    pub fn age(&mut self, young_ms: i64) -> Result<()> {
        self.summary.young_ms = young_ms.max(self.summary.young_ms);
        let created = 0..self.summary.young_ms.max(0) as u64;
        for (key, ()) in self.ledger.entries::<2, ()>(Table::Young, self.stream, created, AGED_AT_ONCE)? {
            self.ledger.delete(Table::Young.key(self.stream, &key));
        }
        Ok(())
    }
}

pub fn held(ledger: &Ledger, stream: &str, id: u64) -> Result<Option<Held>> {
    ledger.get(&Table::Records.key(stream, &[id]))
}

/// The first `limit` live ids within `range`.
pub fn live_ids(ledger: &Ledger, stream: &str, range: Range<u64>, limit: usize) -> Result<Vec<u64>> {
    let mut ids = Vec::new();
    ledger.scan(Table::Records, stream, range, |[id], held: Held| {
        ids.extend(held.is_live().then_some(id));
        ids.len() < limit
    })?;
    Ok(ids)
}

/// The ids that an object's first load has not passed yet.
pub fn unlisted(ledger: &Ledger, stream: &str) -> Result<Vec<Range<u64>>> {
    Ok(ledger.get(&Note::Unlisted.key(stream))?.unwrap_or_else(|| vec![ALL_IDS]))
}

pub fn enqueue(ledger: &mut Ledger, queue: &str, id: u64) {
    let ticket = ledger.stamp();
    ledger.put(Table::Queue.key(queue, &[id]), &ticket);
}

/// Takes ids off a queue, except those that were put on it again after they were asked about.
pub fn dequeue(ledger: &mut Ledger, queue: &str, ids: &[u64], asked: Ticket) -> Result<()> {
    for id in ids {
        let key = Table::Queue.key(queue, &[*id]);
        if ledger.get::<Ticket>(&key)?.is_some_and(|queued| queued <= asked) {
            ledger.delete(key);
        }
    }
    Ok(())
}

/// How problems and rejects name a stream.
pub fn subject(stream: &str) -> String {
    format!("reader.{stream}")
}

/// Lists a row that is too large for the topics. `record` is the object and id that it comes from.
pub fn set_aside(ledger: &mut Ledger, stream: &str, key: String, record: (&str, u64), bytes: usize) {
    let reject = Reject {
        source: subject(stream),
        key,
        code: "too_large".to_owned(),
        reason: format!(
            "The row takes {bytes} bytes, and the limit is {MAX_ROW_BYTES}. Shorten the record in HubSpot, or leave \
             its large properties out with `exclude_properties`."
        ),
        record: Some((record.0.to_owned(), record.1.to_string())),
        ..Reject::default()
    };
    ledger.send(&Entry::Layout(reject::layout()));
    ledger.send(&reject.into_entry());
}
