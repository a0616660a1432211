//! Listings of events, which are only ever added, and sometimes late.
//!
//! Each read goes back by the lookback, and once a day by two days. The hashes of the events of that time are kept,
//! so that reading one again sends nothing.

use serde::{Deserialize, Serialize};
use spoke_hubspot::Purpose;
use spoke_proto::raw::{Entry, Origin};
use spoke_proto::time::DAY_MS;
use spoke_proto::{ErrorKind, Result, Row, Value, stored};
use xxhash_rust::xxh3::xxh3_128;

use super::job::ListingJob;
use super::pages::{Pages, Parent};
use super::table::Reading;
use crate::periodic::{Job, Outbox, Tag};

pub(super) const DEEP_MS: i64 = 2 * DAY_MS;
/// The client's clock runs a little behind HubSpot's.
const AHEAD_MS: i64 = 60_000;

#[derive(Default, Serialize, Deserialize)]
struct Window {
    /// When the last complete read began.
    read_ms: Option<i64>,
    /// The same for the last that went back two days.
    deep_ms: i64,
    open: Option<Read>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Read {
    from_ms: Option<i64>,
    began_ms: i64,
    deep: bool,
    cursor: Option<String>,
}

impl Window {
    fn begin(&self, now_ms: i64, since_ms: Option<i64>, lookback_ms: i64, sweep: bool) -> Read {
        let deep = sweep || now_ms - self.deep_ms >= DAY_MS;
        let back_ms = if deep { lookback_ms.max(DEEP_MS) } else { lookback_ms };
        let from_ms = self.read_ms.map(|read_ms| read_ms.min(now_ms) - back_ms).max(since_ms);
        Read { from_ms, began_ms: now_ms, deep, cursor: None }
    }
}

impl Pages<'_> {
    /// Has HubSpot filter by time, where it can. It may answer 500 to a bound of 0.
    pub(super) fn bound(&mut self, reading: Reading, from_ms: Option<i64>, now_ms: i64) {
        if let Reading::Between(_) = reading {
            self.query.extend(from_ms.filter(|ms| *ms > 0).map(|ms| ("startTimestamp", ms)));
            self.query.push(("endTimestamp", now_ms + AHEAD_MS));
        }
    }
}

pub(super) fn time_of(row: &Row, column: usize) -> Option<i64> {
    if let Some(Value::Time(ms)) = row.get(column) { Some(*ms) } else { None }
}

impl ListingJob<'_> {
    pub(super) fn read_events(&mut self, outbox: &mut Outbox, parent: &Parent, column: usize) -> Result<()> {
        let key = Tag::Window.key(&[self.stream(), &parent.name]);
        let mut window: Window = outbox.get(&key)?.unwrap_or_default();
        let (since_ms, lookback_ms) = (self.progress.since_ms, self.stream.lookback.ms());
        let begin = |window: &Window| window.begin(self.client.now_ms(), since_ms, lookback_ms, self.ctx.sweep);
        let mut read = window.open.take().unwrap_or_else(|| begin(&window));
        let listing = self.stream.listing;
        let sent = Sent { prefix: Tag::Event.key(&[self.stream(), &parent.name]) };
        let keep_from_ms = read.began_ms - lookback_ms.max(DEEP_MS);

        let mut pages = Pages::new(self.client, Purpose::Listing, listing, parent);
        pages.bound(listing.reading, read.from_ms, read.began_ms);
        pages.cursor = read.cursor.clone();
        while !pages.is_done() {
            let rows = match self.next_page(outbox, &mut pages) {
                // The cursor is from before a restart, and has expired.
                Err(error) if error.is(ErrorKind::Refused) && pages.calls == 1 && pages.cursor.take().is_some() => {
                    continue;
                }
                page => page?.unwrap_or_default(),
            };
            self.declare(outbox);
            let (mut reached_old, mut count) = (false, 0);
            for row in rows {
                let at_ms = time_of(&row, column).unwrap_or(read.began_ms);
                if Some(at_ms) < read.from_ms {
                    reached_old = true;
                    continue;
                }
                let row = self.stream.masked(row);
                let sent_key = sent.key(at_ms, xxh3_128(&stored::to_bytes(&row)));
                if outbox.get::<()>(&sent_key)?.is_none() {
                    if at_ms >= keep_from_ms {
                        outbox.put(sent_key, &());
                    }
                    let origin = if self.progress.loaded { Origin::Change } else { Origin::Load };
                    outbox.send(&Entry::Put { stream: self.stream().to_owned(), row, origin });
                    count += 1;
                }
            }
            self.count_rows(count);
            if pages.is_done() || reached_old && matches!(listing.reading, Reading::NewestFirst(_)) {
                break;
            }
            read.cursor = pages.cursor.clone();
            outbox.put(key.clone(), &Window { open: Some(read.clone()), ..window });
            self.save(outbox);
            outbox.commit_if_full()?;
        }
        let deep_ms = if read.deep { read.began_ms } else { window.deep_ms };
        outbox.put(key, &Window { read_ms: Some(read.began_ms), deep_ms, open: None });
        outbox.delete_range(&sent.prefix, &sent.key(keep_from_ms, 0))
    }
}

/// The state keys of recent events, in order of time.
struct Sent {
    prefix: Vec<u8>,
}

impl Sent {
    fn key(&self, at_ms: i64, hash: u128) -> Vec<u8> {
        [&self.prefix, &at_ms.max(0).to_be_bytes()[..], &hash.to_be_bytes()].concat()
    }
}
