//! Walking the live records or the recycle bin from end to end, in a way that can stop and resume at any page.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use spoke_hubspot::{ListRequest, PAGE, Purpose, Record, Search};
use spoke_proto::{ErrorKind, Result};
use tokio::sync::Notify;

use super::{Object, Reading};
use crate::cost::pages;
use crate::job::is_refusal;
use crate::rota::ALL;
use crate::spans::{CURSORS, Spans, next_id};
use crate::state::held::Held;
use crate::state::keys::Note;
use crate::state::records::{ALL_IDS, Shelf};

/// Held ids that are looked up at a time.
const HELD_IDS: usize = CURSORS * PAGE;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Walk {
    /// The ranges of ids still to list. Each page then also shows which held records it lacks.
    Spans(Vec<Range<u64>>),
    /// HubSpot's cursors have turned out not to be ids, so there is one, and [`Walk::Held`] follows.
    Cursor(Option<String>),
    /// Read the held records by id, from this one on.
    Held(u64),
    Done,
}

impl Walk {
    pub fn listing() -> Self {
        Self::Spans(vec![ALL_IDS])
    }
}

/// How many pages may be read now.
pub struct Allowance {
    pages: u64,
    used: AtomicU64,
}

impl Allowance {
    pub fn new(pages: u64) -> Self {
        Self { pages, used: AtomicU64::new(0) }
    }

    pub fn used(&self) -> u64 {
        self.used.load(Ordering::Relaxed)
    }

    fn left(&self) -> u64 {
        self.pages.saturating_sub(self.used())
    }

    fn spend(&self, pages: u64) {
        self.used.fetch_add(pages, Ordering::Relaxed);
    }
}

pub struct Walker<'a> {
    pub object: &'a Object,
    pub shelf: Shelf,
    pub reading: Reading,
    pub allowance: &'a Allowance,
    /// Where a pass keeps its place. With none this is a check, which passes over what it knows to be archived.
    pub progress: Option<Note>,
}

/// A page whose records have been dealt with.
struct Listed {
    ids: Vec<u64>,
    after: Option<String>,
}

impl Listed {
    fn next_id(&self, start: u64) -> Option<u64> {
        next_id(start, &self.ids, self.after.as_deref())
    }
}

impl Walker<'_> {
    /// Returns whether the walk reached its end.
    pub async fn run(&self, mut walk: Walk) -> Result<bool> {
        let mut started_over = false;
        while !matches!(walk, Walk::Done) && self.may_go_on() {
            let is_first_page = matches!(walk, Walk::Cursor(None));
            let stepped = match walk {
                Walk::Spans(_) | Walk::Cursor(_) if self.shelf == Shelf::Bin && self.object.is_bin_unlistable() => {
                    Ok(Walk::Held(0))
                }
                Walk::Spans(spans) => self.list_spans(spans).await,
                Walk::Cursor(after) => self.list_by_cursor(after).await,
                Walk::Held(from) => Ok(self.read_held(from).await?),
                Walk::Done => Ok(Walk::Done),
            };
            walk = match stepped {
                Err(error) if !error.is(ErrorKind::Refused) => return Err(error),
                Err(_) if self.shelf == Shelf::Bin && is_first_page => {
                    self.object.memory.lock().bin_unlistable = true;
                    Walk::Held(0)
                }
                // The cursor was invented, or has expired.
                Err(_) if !std::mem::replace(&mut started_over, true) => Walk::Cursor(None),
                stepped => stepped?,
            };
            self.save(walk.clone()).await?;
        }
        Ok(matches!(walk, Walk::Done))
    }

    fn may_go_on(&self) -> bool {
        let Self { object, reading, allowance, progress, .. } = self;
        let is_load = reading.purpose == Purpose::Load && progress.is_some();
        allowance.left() > 0 && (!is_load || object.services.may_load(object.name()))
    }

    async fn save(&self, walk: Walk) -> Result<()> {
        let (Some(note), shelf) = (self.progress, self.shelf) else { return Ok(()) };
        self.object
            .records(move |records| {
                records.set_note(note, &walk);
                if let (Walk::Spans(unlisted), Shelf::Live, false) = (&walk, shelf, records.summary.loaded) {
                    records.set_note(Note::Unlisted, unlisted);
                }
                Ok(())
            })
            .await
    }

    async fn list_spans(&self, ranges: Vec<Range<u64>>) -> Result<Walk> {
        let spans = Mutex::new(Spans::new(ranges));
        // Searches are scarce, and most of the objects that a wildcard takes in have one page or none.
        let is_large = Notify::new();
        let size_up = async {
            if !self.object.chosen.named && !self.object.summary().complete {
                is_large.notified().await;
            }
            self.size_up(&spans).await?;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            failed = size_up => failed,
            walk = self.drive(&spans, &is_large) => walk,
        }
    }

    /// Tells the spans how much there is to read, which decides how they are cut.
    async fn size_up(&self, spans: &Mutex<Spans>) -> Result<()> {
        let (object, summary) = (self.object, self.object.summary());
        let held = if self.shelf == Shelf::Live { summary.live } else { summary.archived };
        if summary.complete {
            spans.lock().expect(held, None);
        } else if self.shelf == Shelf::Live && self.progress.is_some() {
            let search = Search { descending: true, limit: 1, ..Search::default() };
            match object.services.client.search(Purpose::Load, &object.chosen.kind, &search, |hit| hit.id).await {
                Ok(hits) => {
                    let done = if summary.loaded { 0 } else { held };
                    spans.lock().expect(hits.total.saturating_sub(done), hits.items.first().copied());
                    object.services.status(object.name(), |status| status.expected = Some(hits.total));
                }
                // The list says for itself whether the object can be read.
                Err(error) if is_refusal(&error) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn drive(&self, spans: &Mutex<Spans>, is_large: &Notify) -> Result<Walk> {
        let mut pages = FuturesUnordered::new();
        loop {
            while self.may_go_on() {
                let Some(span) = spans.lock().take(self.allowance.pages == ALL) else { break };
                self.allowance.spend(1);
                pages.push(self.list_span(span.start, spans));
            }
            let Some(page) = pages.next().await else { break };
            let (start, listed) = page?;
            if listed.after.is_some() {
                is_large.notify_one();
            }
            let Some(next) = listed.next_id(start) else {
                return Ok(Walk::Cursor(listed.after.filter(|_| start == 0)));
            };
            spans.lock().advance(start, &listed.ids, next);
            let ranges = spans.lock().ranges();
            self.save(Walk::Spans(ranges)).await?;
        }
        let ranges = spans.lock().ranges();
        Ok(if ranges.is_empty() { Walk::Done } else { Walk::Spans(ranges) })
    }

    async fn list_span(&self, start: u64, spans: &Mutex<Spans>) -> Result<(u64, Listed)> {
        // A span may be cut while its page is on the way.
        let end = || spans.lock().end_of(start);
        let mut listed = self.list((start > 0).then(|| start.to_string()), end).await?;
        if let Some(next) = listed.next_id(start) {
            listed.ids.sort_unstable();
            if self.object.summary().loaded {
                self.find_absent(start..next.min(end()), &listed.ids).await?;
            }
        }
        Ok((start, listed))
    }

    /// A page that lacks a held record proves nothing, so each one is read by id.
    async fn find_absent(&self, mut window: Range<u64>, listed: &[u64]) -> Result<()> {
        while !window.is_empty() {
            let mut held = self.held_ids(window.clone(), HELD_IDS).await?;
            window.start = held.get(HELD_IDS - 1).map_or(window.end, |last| last + 1);
            held.retain(|id| listed.binary_search(id).is_err());
            self.object.fetch(&held, self.shelf, self.reading).await?;
        }
        Ok(())
    }

    async fn list_by_cursor(&self, after: Option<String>) -> Result<Walk> {
        self.allowance.spend(1);
        Ok(match self.list(after, || ALL_IDS.end).await?.after {
            Some(after) => Walk::Cursor(Some(after)),
            None if self.object.summary().loaded => Walk::Held(0),
            None => Walk::Done,
        })
    }

    async fn read_held(&self, from: u64) -> Result<Walk> {
        let limit = self.allowance.left().saturating_mul(PAGE as u64).clamp(1, HELD_IDS as u64) as usize;
        let ids = self.held_ids(from..ALL_IDS.end, limit).await?;
        self.allowance.spend(pages(ids.len() as u64));
        self.object.fetch(&ids, self.shelf, self.reading).await?;
        Ok(ids.get(limit - 1).map_or(Walk::Done, |last| Walk::Held(last + 1)))
    }

    async fn held_ids(&self, range: Range<u64>, limit: usize) -> Result<Vec<u64>> {
        let shelf = self.shelf;
        self.object.records(move |records| records.ids(shelf, range, limit)).await
    }

    /// Lists one page and deals with its records, up to the id that `end` gives once it has come.
    #[tracing::instrument(name = "reader.page", skip_all, fields(stream = self.object.name()))]
    async fn list(&self, after: Option<String>, end: impl Fn() -> u64) -> Result<Listed> {
        let object = self.object;
        // The bin may list a merged-away record as archived, and only a read by id tells them apart.
        let whole = self.shelf == Shelf::Live && object.fits_in_url(&object.shape());
        let listed = match whole {
            true => match self.list_whole(after.as_deref(), &end).await {
                Err(error) if error.is(ErrorKind::Refused) => {
                    let listed = self.list_ids(after.as_deref(), &end).await?;
                    object.memory.lock().url_too_long = true;
                    listed
                }
                listed => listed?,
            },
            false => self.list_ids(after.as_deref(), &end).await?,
        };
        if self.shelf == Shelf::Live && self.reading.purpose == Purpose::Load {
            let read = listed.ids.iter().filter(|id| **id < end()).count() as u64;
            object.services.status(object.name(), |status| status.loaded += read);
        }
        Ok(listed)
    }

    async fn list_whole(&self, after: Option<&str>, end: impl Fn() -> u64) -> Result<Listed> {
        let Self { object, reading, .. } = *self;
        let services = &object.services;
        let room = services.room(reading.purpose, object.shape().names.len()).await;
        let (asked, shape) = (services.store.ticket(), object.shape());
        let request = ListRequest { properties: &shape.names, after, ..ListRequest::default() };
        let snapshot = |record: &Record| shape.snapshot(record);
        let mut page = services.client.list(reading.purpose, &object.chosen.kind, &request, snapshot).await?;
        let (ids, end) = (page.items.iter().map(|item| item.id).collect(), end());
        page.items.retain(|item| item.id < end);
        let stale = object.take(page.items, &shape, asked, reading).await?;
        drop(room);
        object.fetch(&stale, Shelf::Live, reading).await?;
        Ok(Listed { ids, after: page.after })
    }

    async fn list_ids(&self, after: Option<&str>, end: impl Fn() -> u64) -> Result<Listed> {
        let Self { object, reading, shelf, .. } = *self;
        let request = ListRequest { after, archived: shelf == Shelf::Bin, ..ListRequest::default() };
        let modified = |record: &Record| (record.id, record.updated_ms.unwrap_or(i64::MAX));
        let page = object.services.client.list(reading.purpose, &object.chosen.kind, &request, modified).await?;
        let (ids, end) = (page.items.iter().map(|(id, _)| *id).collect(), end());
        let pass_over_archived = shelf == Shelf::Bin && self.progress.is_none();
        let wanted = object.records(move |records| {
            let mut wanted = Vec::new();
            for (id, modified_ms) in page.items.into_iter().filter(|(id, _)| *id < end) {
                let known = |held: Held| held.is_merged() || pass_over_archived && held.is_archived();
                if records.held(id)?.map_or(records.wants(modified_ms), |held| !known(held)) {
                    wanted.push(id);
                }
            }
            Ok(wanted)
        });
        object.fetch(&wanted.await?, shelf, reading).await?;
        Ok(Listed { ids, after: page.after })
    }
}
