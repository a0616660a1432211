//! One listing's rounds. A round reads the feed for each parent in turn, and goes on where it stopped.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use spoke_hubspot::{Client, Demand, Purpose};
use spoke_log::{StageContext, prefix_end};
use spoke_proto::raw::Entry;
use spoke_proto::status::Phase;
use spoke_proto::{Error, ErrorKind, Result, Row, time};
use tokio::runtime::Handle;
use xxhash_rust::xxh3::xxh3_64;

use super::pages::{Pages, Parent, is_unavailable};
use super::table::{Parents, Reading};
use super::{ListingPlan, Stream};
use crate::Mode;
use crate::periodic::{Due, Job, Outbox, Part, Repeats, Snapshot, Tag};
use crate::services::due_after;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Progress {
    /// A hash of the layout, the mask and the history window. When it changes, every row is sent again.
    settings: u64,
    /// Of the mask on the keys of the rows that are held.
    key_mask: u64,
    /// Events before this are not read.
    pub since_ms: Option<i64>,
    pub loaded: bool,
    /// The last complete round.
    last: Option<Round>,
    current: Option<Round>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Round {
    began_ms: i64,
    calls: u64,
    rows: u64,
    set_aside: u64,
    /// The last parent that is done.
    done: Option<String>,
    /// `Loading` was sent, so the processor will drop what does not come again.
    announced: bool,
    /// Some rows that are held could not be read.
    incomplete: bool,
}

pub(super) struct ListingJob<'a> {
    pub ctx: &'a StageContext,
    pub client: &'a Client,
    pub stream: Stream,
    pub progress: Progress,
    runtime: &'a Handle,
    plan: &'a ListingPlan,
    subject: String,
    settings_hash: u64,
    /// Whether this run has sent the layout.
    declared: bool,
    /// When the token was last found to lack the scope of a listing that only a wildcard chose.
    passed_over_ms: Option<i64>,
}

impl<'a> ListingJob<'a> {
    pub fn new(
        ctx: &'a StageContext,
        client: &'a Client,
        runtime: &'a Handle,
        plan: &'a ListingPlan,
        stream: Stream,
    ) -> Self {
        let (subject, progress) = (format!("reader.{}", stream.listing.name), Progress::default());
        let Stream { layout, mask, since, .. } = &stream;
        let settings_hash = xxh3_64(format!("{:?} {mask:?} {since:?}", layout.columns).as_bytes());
        let (declared, passed_over_ms) = (false, None);
        Self { ctx, client, runtime, plan, stream, subject, settings_hash, progress, declared, passed_over_ms }
    }

    pub fn wait<T>(&self, outbox: &Outbox, calls: impl Future<Output = Result<T>>) -> Result<T> {
        let stopped = || Error::transient("Spoke is stopping");
        self.runtime.block_on(outbox.halt.run_until_cancelled(calls)).ok_or_else(stopped)?
    }

    pub fn next_page(&mut self, outbox: &Outbox, pages: &mut Pages) -> Result<Option<Vec<Row>>> {
        self.round().calls += u64::from(!pages.is_done());
        self.wait(outbox, pages.next())
    }

    /// Comes before the first row, and not before HubSpot has answered: a listing without its scope gets no table.
    pub fn declare(&mut self, outbox: &mut Outbox) {
        if !std::mem::replace(&mut self.declared, true) {
            outbox.send(&Entry::Layout(self.stream.layout.clone()));
        }
        let all_will_come = !self.progress.last.iter().chain(&self.progress.current).any(|round| round.incomplete);
        if !self.progress.loaded && all_will_come && !std::mem::replace(&mut self.round().announced, true) {
            let (stream, same_keys) = (self.stream().to_owned(), self.progress.key_mask == self.stream.key_mask());
            outbox.send(&if same_keys { Entry::Loading { stream } } else { Entry::Rekeying { stream } });
            self.save(outbox);
        }
    }

    pub fn count_rows(&mut self, rows: u64) {
        self.round().rows += rows;
        if !self.progress.loaded {
            let rows = self.round().rows;
            self.show(|source| (source.phase, source.loaded) = (Phase::Loading, rows));
        }
    }

    pub fn save(&self, outbox: &mut Outbox) {
        outbox.put(Tag::Progress.key(&[self.stream()]), &self.progress);
    }

    fn round(&mut self) -> &mut Round {
        let began_ms = self.client.now_ms();
        self.progress.current.get_or_insert_with(|| Round { began_ms, ..Round::default() })
    }

    fn show(&self, change: impl FnOnce(&mut spoke_proto::status::SourceStatus)) {
        self.ctx.board.update(|status| change(status.source(self.stream())));
    }

    fn part<'p>(&'p self, name: &'p str) -> Part<'p> {
        Part { stream: self.stream(), name, source: &self.subject }
    }

    fn snapshot(&self) -> Snapshot {
        Snapshot::new(self.stream.layout.clone(), Repeats::KeepLast, &self.ctx.cache_dir)
    }

    fn tie_to_account(&self, outbox: &mut Outbox) -> Result<()> {
        let (account, key) = (self.wait(outbox, self.client.account())?, Tag::Account.key(&[]));
        match outbox.get::<String>(&key)? {
            Some(known) => account.must_be(&known),
            None => {
                outbox.put(key, &account.id);
                Ok(())
            }
        }
    }

    fn start_over(&mut self, outbox: &mut Outbox) -> Result<()> {
        for tag in [Tag::Window, Tag::Event] {
            let prefix = tag.key(&[self.stream()]);
            outbox.delete_range(&prefix, &prefix_end(&prefix))?;
        }
        if self.progress.settings != self.settings_hash {
            self.progress.since_ms = self.stream.since.map(|since| since.ms(self.client.now_ms()));
        }
        (self.progress.settings, self.progress.loaded, self.progress.current) = (self.settings_hash, false, None);
        self.save(outbox);
        outbox.commit()
    }

    fn read_round(&mut self, outbox: &mut Outbox) -> Result<()> {
        let held = Part::names(outbox, self.stream())?;
        let parents = self.parents(outbox, &held)?;
        let done = self.round().done.clone();
        let (mut denial, mut any_read) = (None, done.is_some());
        for parent in parents.values().filter(|parent| Some(&parent.name) > done.as_ref()) {
            let read = match self.stream.time_column() {
                None => self.read_whole(outbox, parent),
                Some(column) => self.read_events(outbox, parent, column),
            };
            match read {
                Ok(()) => any_read = true,
                Err(error) if is_unavailable(&error) && !parent.name.is_empty() => {
                    tracing::debug!(parent = parent.name, "passed over: {error}");
                    denial = Some(error).filter(|error| error.is(ErrorKind::Denied)).or(denial);
                    if held.contains(&parent.name) {
                        self.keep_unread(outbox, &parent.name)?;
                    }
                }
                Err(error) => return Err(error),
            }
            if any_read {
                self.round().done = Some(parent.name.clone());
                self.save(outbox);
                outbox.commit_if_full()?;
            }
        }
        if let Some(denial) = denial.filter(|_| !any_read) {
            return Err(denial);
        }
        self.declare(outbox);
        for name in held.iter().filter(|name| !parents.contains_key(*name)) {
            match self.stream.listing.parents {
                Parents::Items(..) => self.part(name).retire(outbox, &self.snapshot())?,
                // Taking an object out of the settings deletes nothing.
                _ => self.keep_unread(outbox, name)?,
            }
        }
        Ok(())
    }

    /// Pages shift while they are read, so a parent is taken for gone only if a second read lacks it too.
    fn parents(&mut self, outbox: &Outbox, held: &[String]) -> Result<BTreeMap<String, Parent>> {
        let (listing, client, plan) = (self.stream.listing, self.client, self.plan);
        let read = || listing.parents(client, Purpose::Listing, &plan.objects);
        let (mut parents, calls) = self.wait(outbox, read())?;
        if calls > 1 && held.iter().any(|name| !parents.contains_key(name)) {
            parents.extend(self.wait(outbox, read())?.0);
        }
        self.round().calls += calls;
        Ok(parents)
    }

    fn keep_unread(&mut self, outbox: &mut Outbox, name: &str) -> Result<()> {
        // The processor is about to drop these rows, and they must be sent again when they can be read.
        if self.round().announced {
            return self.part(name).retire(outbox, &self.snapshot());
        }
        self.round().incomplete = true;
        Ok(())
    }

    fn read_whole(&mut self, outbox: &mut Outbox, parent: &Parent) -> Result<()> {
        let mut snapshot = self.snapshot();
        let calls = self.read_into(outbox, parent, &mut snapshot)?;
        self.count_rows(snapshot.rows);
        // As with parents. A list's members are paged by id, which skips none.
        if calls > 1 && parent.name.is_empty() && self.part("").would_remove(outbox, &snapshot)? {
            self.read_into(outbox, parent, &mut snapshot)?;
        }
        self.declare(outbox);
        self.part(&parent.name).publish(outbox, &snapshot, !self.progress.loaded)?;
        self.round().set_aside += self.part(&parent.name).set_aside(outbox)?;
        Ok(())
    }

    fn read_into(&mut self, outbox: &Outbox, parent: &Parent, snapshot: &mut Snapshot) -> Result<u64> {
        let mut pages = Pages::new(self.client, Purpose::Listing, self.stream.listing, parent);
        while let Some(rows) = self.next_page(outbox, &mut pages)? {
            rows.into_iter().try_for_each(|row| snapshot.add(&self.stream.masked(row)))?;
        }
        Ok(pages.calls)
    }

    fn show_rest(&self) {
        if let Some(last) = self.progress.last.as_ref().filter(|_| self.progress.loaded) {
            let phase = if self.plan.settings.mode == Mode::Initial { Phase::Done } else { Phase::Live };
            self.show(|source| {
                source.rejected = last.set_aside;
                source.phase = if source.phase == Phase::Failing { Phase::Failing } else { phase };
            });
        }
    }

    /// The interval, stretched if the day's calls run short.
    fn paced_interval_ms(&self) -> i64 {
        let calls = Demand::daily(self.progress.last.as_ref().map_or(1, |last| last.calls) as f64, self.stream.every);
        let name = self.stream.listing.name;
        let factor = match self.stream.listing.reading {
            Reading::Between(_) => self.client.pace(name, Demand { quiet: calls, ..Demand::default() }).quiet,
            _ => self.client.pace(name, Demand { sweeps: calls, ..Demand::default() }).sweeps,
        };
        (self.stream.every.as_millis() as f64 * factor) as i64
    }
}

impl Job for ListingJob<'_> {
    fn stream(&self) -> &str {
        self.stream.listing.name
    }

    fn subject(&self) -> &str {
        &self.subject
    }

    fn restore(&mut self, outbox: &Outbox) -> Result<()> {
        self.progress = outbox.get(&Tag::Progress.key(&[self.stream()]))?.unwrap_or_default();
        self.show_rest();
        Ok(())
    }

    fn due(&mut self) -> Due {
        let initial = self.plan.settings.mode == Mode::Initial;
        let settled = self.progress.loaded && self.progress.settings == self.settings_hash;
        let last_ms = self.progress.last.as_ref().filter(|_| settled && self.progress.current.is_none());
        let Some(last_ms) = self.passed_over_ms.or(last_ms.map(|last| last.began_ms)) else { return Due::Now };
        let polls = matches!(self.stream.listing.reading, Reading::Between(_));
        let elapsed_ms = self.client.now_ms() - last_ms;
        match initial {
            true => Due::Never,
            false if self.ctx.once && (polls || self.ctx.sweep) => Due::Now,
            false if elapsed_ms >= due_after(self.ctx, self.paced_interval_ms()) => Due::Now,
            false => Due::Later,
        }
    }

    fn run(&mut self, outbox: &mut Outbox, resync: bool) -> Result<()> {
        self.tie_to_account(outbox)?;
        if resync || self.progress.settings != self.settings_hash {
            self.start_over(outbox)?;
        }
        (self.declared, self.passed_over_ms) = (false, None);
        self.round();
        match self.read_round(outbox) {
            Err(error) if is_unavailable(&error) && !self.stream.explicit => {
                self.passed_over_ms = Some(self.client.now_ms());
                self.progress.current = None;
                // It has been read before, so somebody relies on it. But the run does not fail for it.
                if self.progress.last.is_some() && !self.ctx.once {
                    return Err(error);
                }
                tracing::info!("not reading {}: {error}", self.stream());
                return Ok(());
            }
            read => read.map_err(|error| error.during(format!("could not read {}", self.stream())))?,
        }
        if !std::mem::replace(&mut self.progress.loaded, true) {
            outbox.send(&Entry::Loaded { stream: self.stream().to_owned() });
            if self.round().announced {
                self.progress.key_mask = self.stream.key_mask();
            }
        }
        self.progress.last = self.progress.current.take();
        self.save(outbox);
        outbox.commit()?;
        self.show(|source| (source.phase, source.last_poll_ms) = (Phase::Live, Some(time::now_ms())));
        self.show_rest();
        Ok(())
    }

    /// A refused token, or one for another account.
    fn is_fatal(&self, error: &Error) -> bool {
        error.is(ErrorKind::Failed) || self.plan.settings.mode == Mode::Initial && is_unavailable(error)
    }
}
