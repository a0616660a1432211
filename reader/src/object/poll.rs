//! Polling: search for the ids that were modified since the cursor, and read those whose time is new.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use spoke_hubspot::{Filter, ListRequest, Purpose, SEARCH_PAGE, Search};
use spoke_proto::{Error, Result};

use super::{OVERLAP_MS, Object, pass};
use crate::Mode;
use crate::cost::POLLS_PER_DEFINITIONS;
use crate::job::is_refusal;
use crate::services::{has_passed, slowed};
use crate::state::held::Held;
use crate::state::keys::Note;
use crate::state::records::{Records, Shelf};

/// Search pages whose records are being read while the next is fetched.
const PAGES_AHEAD: usize = 4;
/// After a larger import than this, the rest wait for the count audit.
const YOUNG_WATCHED: usize = 20_000;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cursor {
    /// When the last complete poll began, never the largest time seen: the index fills out of order.
    pub ms: i64,
    /// When a poll last found a change.
    pub changed_ms: i64,
    /// A poll that is under way: when it began, and the last id that it has dealt with.
    partway: Option<(i64, u64)>,
}

impl Cursor {
    pub fn at(ms: i64) -> Self {
        Self { ms, changed_ms: 0, partway: None }
    }
}

/// One page of a search by modified time.
struct Found {
    /// Ids and modified times, by rising id.
    hits: Vec<(u64, i64)>,
    total: u64,
    more: bool,
}

impl Object {
    /// Polls if that is due.
    pub async fn poll(&self) -> Result<()> {
        if !self.is_loaded() || !self.follows_changes() || !self.is_poll_due().await? {
            return Ok(());
        }
        let began = self.services.now();
        let changed = self.services.store.catch_up(self.name(), Box::pin(self.poll_now(Purpose::Poll))).await?;
        self.services.share_clock().await?;
        if changed {
            self.services.store.flush().await?;
        }
        self.show_polled();
        let mut memory = self.memory.lock();
        // Every second audit of a busy object is passed over, which still shows a deletion within two polls.
        memory.audit_passed_over = changed && memory.polled.is_some() && !memory.audit_passed_over;
        memory.audit_due |= !memory.audit_passed_over;
        memory.polled = Some(began);
        self.bells.audit.notify_one();
        Ok(())
    }

    /// How long until the next poll, by the local clock.
    pub fn until_poll_ms(&self) -> Option<i64> {
        let polled = self.memory.lock().polled?;
        Some(slowed(self.chosen.poll_interval, self.pace().1) - self.services.ms_since(polled))
    }

    async fn is_poll_due(&self) -> Result<bool> {
        let (factor, polled) = (self.pace().1, self.memory.lock().polled);
        let elapsed_ms = match polled {
            Some(polled) => self.services.ms_since(polled),
            // A run that was asked for must not pass a stale copy for a fresh one, even if the budget then refuses it.
            None if factor <= 1.0 || self.services.ctx.once => return Ok(true),
            None => self.now_ms() - self.cursor().await?.ms,
        };
        Ok(has_passed(elapsed_ms, slowed(self.chosen.poll_interval, factor)))
    }

    /// The first load of a stream that holds only recent records is one long poll.
    pub(super) async fn load_by_search(&self) -> Result<()> {
        if !self.may_load_by_search() {
            return Ok(());
        }
        let (began_ms, layout) = (self.now_ms(), self.shape().layout.clone());
        self.poll_now(Purpose::Load).await?;
        if self.cursor().await?.partway.is_some() {
            return Ok(());
        }
        self.take_sweep_now();
        self.records(move |records| {
            records.finish_load(&layout, began_ms);
            pass::begin_sweeps(records, began_ms);
            Ok(())
        })
        .await
    }

    fn may_load_by_search(&self) -> bool {
        self.chosen.mode == Mode::Incremental || self.services.may_load(self.name())
    }

    async fn cursor(&self) -> Result<Cursor> {
        let now_ms = self.now_ms();
        Ok(self.records(|records| records.note(Note::Poll)).await?.unwrap_or(Cursor::at(now_ms)))
    }

    /// Returns whether anything had changed.
    #[tracing::instrument(name = "reader.poll", skip_all, fields(stream = self.name()))]
    async fn poll_now(&self, purpose: Purpose) -> Result<bool> {
        let cursor = self.cursor().await?;
        if self.is_searchable() {
            match self.poll_by_search(cursor, purpose).await {
                Err(error) if is_refusal(&error) => self.give_up_search(error).await?,
                polled => return polled,
            }
        }
        let began_ms = self.now_ms();
        if purpose == Purpose::Load || self.is_listing_due(cursor.ms, self.size().pass_calls()) {
            self.check_shelf(Shelf::Live, purpose).await?;
            self.check_shelf(Shelf::Bin, purpose).await?;
            self.save_cursor(Cursor::at(began_ms)).await?;
        }
        Ok(false)
    }

    async fn poll_by_search(&self, cursor: Cursor, purpose: Purpose) -> Result<bool> {
        let (began_ms, after) = cursor.partway.unwrap_or((self.now_ms(), 0));
        let from_ms = cursor.ms - OVERLAP_MS;
        let mut young = self.records(move |records| young_since(records, from_ms, after)).await?;
        let mut changed = false;
        let mut pages = std::pin::pin!(self.read_modified(from_ms, after, purpose));
        while let Some((found, read)) = pages.try_next().await? {
            changed |= read;
            for (id, _) in &found.hits {
                young.remove(id);
            }
            if let (Some(&(last, _)), true) = (found.hits.last(), found.more) {
                self.save_cursor(Cursor { partway: Some((began_ms, last)), ..cursor }).await?;
            }
            if purpose == Purpose::Load {
                let loaded = self.summary().live;
                let expected = Some(loaded + found.total.saturating_sub(found.hits.len() as u64));
                self.services.status(self.name(), |status| (status.loaded, status.expected) = (loaded, expected));
                if found.more && !self.may_load_by_search() {
                    return Ok(changed);
                }
            }
        }
        // The count audit leaves out young records. This search should have shown each of them, unless it is gone.
        changed |= !young.is_empty();
        self.fetch(&Vec::from_iter(young), Shelf::Live, purpose.into()).await?;

        let changed_ms = if changed { began_ms } else { cursor.changed_ms };
        self.memory.lock().changed_ms = changed_ms;
        self.save_cursor(Cursor { changed_ms, ..Cursor::at(began_ms) }).await?;
        Ok(changed)
    }

    /// Searches a period again, for what the index showed later than the polls' overlap allows.
    pub(super) async fn reread_since(&self, from_ms: i64) -> Result<()> {
        self.read_modified(from_ms, 0, Purpose::Poll).try_for_each(|_| async { Ok(()) }).await
    }

    /// Yields each page, in order, once its records have been read, and whether any had to be.
    fn read_modified(
        &self,
        from_ms: i64,
        after: u64,
        purpose: Purpose,
    ) -> impl futures::Stream<Item = Result<(Found, bool)>> + Send {
        // A bound of 0 has been seen to give a 500.
        let from_ms = from_ms.max(self.summary().since_ms.unwrap_or(1)).max(1);
        let pages = stream::try_unfold(Some(after), move |after| async move {
            let Some(after) = after else { return Ok(None) };
            let found = self.search_modified(from_ms, after, purpose).await?;
            let next = found.hits.last().map(|(id, _)| *id).filter(|_| found.more);
            Ok::<_, Error>(Some((found, next)))
        });
        pages.map_ok(move |found| self.read_new(found, purpose)).try_buffered(PAGES_AHEAD).boxed()
    }

    /// Pages by id, which neither skips a row when an earlier one leaves the results nor ends at 10,000.
    async fn search_modified(&self, from_ms: i64, after: u64, purpose: Purpose) -> Result<Found> {
        let kind = &self.chosen.kind;
        let filters = [Filter::new(kind.modified_property, "GTE", from_ms), Filter::new(Filter::ID, "GT", after)];
        let search =
            Search { filters: &filters[..if after == 0 { 1 } else { 2 }], limit: SEARCH_PAGE, ..Search::default() };
        let hit = |record: &spoke_hubspot::Record| (record.id, record.updated_ms.unwrap_or(i64::MAX));
        let mut hits = self.services.client.search(purpose, kind, &search, hit).await?;
        hits.items.sort_unstable();
        hits.items.retain(|(id, _)| *id > after);
        Ok(Found { more: hits.total > hits.items.len() as u64, total: hits.total, hits: hits.items })
    }

    async fn read_new(&self, found: Found, purpose: Purpose) -> Result<(Found, bool)> {
        let hits = found.hits.clone();
        let ids = self.records(move |records| {
            let mut ids = Vec::new();
            for (id, modified_ms) in hits {
                // A restore need not move the time.
                let is_new = |held: Held| held.is_archived() || !held.is_merged() && modified_ms > held.modified_ms;
                if records.held(id)?.is_none_or(is_new) {
                    ids.push(id);
                }
            }
            Ok(ids)
        });
        let ids = ids.await?;
        if !ids.is_empty() {
            self.redefine(slowed(self.chosen.poll_interval, POLLS_PER_DEFINITIONS * self.pace().1)).await?;
            self.fetch(&ids, Shelf::Live, purpose.into()).await?;
        }
        Ok((found, !ids.is_empty()))
    }

    async fn save_cursor(&self, cursor: Cursor) -> Result<()> {
        self.records(move |records| {
            records.set_note(Note::Poll, &cursor);
            records.age(cursor.ms - OVERLAP_MS)
        })
        .await
    }

    pub(super) fn is_searchable(&self) -> bool {
        let refused = self.memory.lock().search_refused;
        refused.is_none_or(|then| self.services.ms_since(then) >= self.chosen.lookback.ms())
    }

    /// Some types can be listed but not searched. If the list is refused too, that is the error.
    async fn give_up_search(&self, refusal: Error) -> Result<()> {
        let request = ListRequest { limit: Some(1), ..ListRequest::default() };
        self.services.client.list(Purpose::Poll, &self.chosen.kind, &request, |_| ()).await?;
        if self.memory.lock().search_refused.replace(self.services.now()).is_none() {
            tracing::info!(
                stream = self.name(),
                "search is refused, so changes are found by listing: {}",
                refusal.message
            );
        }
        Ok(())
    }

    /// A listing takes the place of a search only as often as keeps to the calls of an idle poll.
    pub(super) fn is_listing_due(&self, last_ms: i64, calls: u64) -> bool {
        calls <= 2 || self.now_ms() - last_ms >= slowed(self.chosen.poll_interval, self.pace().1 * calls as f64)
    }
}

fn young_since(records: &Records, from_ms: i64, after: u64) -> Result<BTreeSet<u64>> {
    let (mut ids, mut young) = (Vec::new(), BTreeSet::new());
    records.young(|id| {
        ids.push(id);
        ids.len() < YOUNG_WATCHED
    })?;
    for id in ids.into_iter().filter(|id| *id > after) {
        young.extend(records.held(id)?.filter(|held| held.modified_ms >= from_ms).map(|_| id));
    }
    Ok(young)
}
