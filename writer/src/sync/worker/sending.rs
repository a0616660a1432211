//! When queued rows may go: retries, allowed hours, the gates, and the order of records, links and removals.

use std::time::{Duration, Instant};

use spoke_proto::status::{Phase, SyncRun};
use spoke_proto::{Error, Result, Value, stored, time};

use super::Worker;
use crate::sync::destination::{Destination, Target};
use crate::sync::ledger::{Queue, WAVE_BYTES, subject};
use crate::sync::preview;
use crate::sync::send::Queued;
use crate::sync::settings::OnRemoved;

/// How long definitions are trusted while there is something to send, and while there are only rejects.
const DEFINITIONS_BUSY_MS: i64 = 5 * 60_000;
const DEFINITIONS_IDLE_MS: i64 = 15 * 60_000;
/// New records wake every waiting row while there are few. Otherwise they wake only those not yet tried often.
const FEW_REJECTS: u64 = 200;
const FEW_ATTEMPTS: u32 = 4;
const RUNS_KEPT: usize = 20;
const HOURS_POLL: Duration = Duration::from_secs(3);

/// A run of a model arrives in many batches. A gate counts only once they have stopped coming.
pub struct Settling {
    first: Option<Instant>,
    last: Instant,
}

/// What an earlier instance left may be the start of more.
impl Default for Settling {
    fn default() -> Self {
        Self { first: None, last: Instant::now() }
    }
}

impl Settling {
    /// A stream that is never quiet is judged after this many times the wait.
    const PATIENCE: u32 = 30;

    pub fn stir(&mut self, now: Instant) {
        self.first.get_or_insert(now);
        self.last = now;
    }

    fn has_settled(&mut self, quiet: Duration) -> bool {
        let overdue = self.first.is_some_and(|first| first.elapsed() > quiet.saturating_mul(Self::PATIENCE));
        let settled = overdue || self.last.elapsed() >= quiet;
        self.first.take_if(|_| settled);
        settled
    }
}

/// What a queue's gate lets through.
enum Passage {
    Open,
    /// Only what was approved. This many rows are held.
    Held(u64),
    NotYet,
}

impl Worker<'_> {
    /// Sends what may be sent. `due` stays set while something is put off only for a moment.
    pub(super) fn work(&mut self, draining: bool) -> Result<Phase> {
        self.schedule_retries()?;
        if !self.due {
            return Ok(if self.held > 0 { Phase::Waiting } else { Phase::Live });
        }
        if !self.within_hours(draining)? {
            return Ok(Phase::Waiting);
        }
        self.ledger.run = SyncRun { started_ms: time::now_ms(), ..SyncRun::default() };
        self.hub.api.take_calls();
        self.due = false;
        let held = self.send_all(draining)?;
        self.end_run(held)?;
        Ok(if self.held > 0 { Phase::Waiting } else { Phase::Live })
    }

    /// Gives the number of rows held, unless a gate has yet to count.
    fn send_all(&mut self, draining: bool) -> Result<Option<u64>> {
        let (post, once) = (self.post, self.post.ctx.once);
        if once && !self.to.creates() && post.siblings.are_creating(&post.name, &[&self.to.object.id]) {
            self.due = true;
            return Ok(None);
        }
        let changes = self.changes_gate(draining)?;
        self.send_changes(&changes)?;
        let linked = self.send_links()?;
        // A row that has not been sent yet may be about to take over the record or the links of one that left.
        let removals = match changes {
            _ if self.ledger.book().is_empty(Queue::Removals)? => Passage::Open,
            Passage::Held(_) => Passage::Held(self.unapproved(Queue::Removals)?),
            Passage::Open if linked => self.removals_gate(draining)?,
            _ => Passage::NotYet,
        };
        self.pass(Queue::Removals, &removals)?;
        if linked {
            self.send_links()?;
        }
        let held = |passage| match passage {
            Passage::Open => Some(0),
            Passage::Held(rows) => Some(rows),
            Passage::NotYet => None,
        };
        Ok(held(changes).zip(held(removals)).map(|(changes, removals)| changes + removals))
    }

    fn send_changes(&mut self, passage: &Passage) -> Result<()> {
        let (post, records, object) = (self.post, self.ledger.progress.records, self.to.object.id.clone());
        if self.to.creates() && !matches!(passage, Passage::NotYet) && !self.ledger.book().is_empty(Queue::Changes)? {
            post.siblings.begin_creating(&post.name, Some(&object));
            self.sender().read_bin()?;
        }
        self.pass(Queue::Changes, passage)?;
        if self.to.creates() && self.ledger.progress.records > records {
            post.siblings.announce(&object);
        }
        post.siblings.end_creating(&post.name);
        Ok(())
    }

    /// `false` if they must wait for another sync's records.
    fn send_links(&mut self) -> Result<bool> {
        let post = self.post;
        let ends: Vec<&str> = self.to.associations().iter().map(|link| link.to.id.as_str()).collect();
        let wait = !self.ledger.book().is_empty(Queue::Links)? && post.siblings.are_creating(&post.name, &ends);
        self.pass(Queue::Links, if wait { &Passage::NotYet } else { &Passage::Open })?;
        Ok(!wait)
    }

    fn unapproved(&self, queue: Queue) -> Result<u64> {
        self.ledger.book().count(queue, self.ledger.progress.passed(queue) + 1..)
    }

    fn changes_gate(&mut self, draining: bool) -> Result<Passage> {
        let (settings, progress) = (&self.post.settings, &mut self.ledger.progress);
        let gated = settings.hold_above.is_some() || progress.interrupted;
        if gated && !draining && !self.changes.has_settled(settings.settle.0) {
            return Ok(Passage::NotYet);
        }
        progress.interrupted = false;
        let Some(limit) = &settings.hold_above else { return Ok(Passage::Open) };
        let rows = self.unapproved(Queue::Changes)?;
        let progress = &mut self.ledger.progress;
        if limit.is_passed_by(rows, progress.records) {
            return Ok(Passage::Held(rows));
        }
        progress.changes_passed = progress.sequence;
        Ok(Passage::Open)
    }

    fn removals_gate(&mut self, draining: bool) -> Result<Passage> {
        let settings = &self.post.settings;
        if matches!(&self.to.target, Target::Records(records) if records.on_removed == OnRemoved::Review) {
            return Ok(Passage::Open);
        }
        if !draining && !self.removals.has_settled(settings.settle.0) {
            return Ok(Passage::NotYet);
        }
        let (rows, now_ms) = (self.unapproved(Queue::Removals)?, self.hub.client().now_ms());
        let progress = &mut self.ledger.progress;
        if progress.recent_removals.holds(settings.hold_removals_above.as_ref(), rows, progress.records, now_ms) {
            return Ok(Passage::Held(rows));
        }
        progress.recent_removals.add(rows, now_ms);
        // They have passed, and must not be counted again after a restart or a pause.
        progress.removals_passed = progress.sequence;
        Ok(Passage::Open)
    }

    /// Sends a queue's rows until none that may go is left. A row can queue another, its rival.
    fn pass(&mut self, queue: Queue, passage: &Passage) -> Result<()> {
        let marks = match passage {
            Passage::Open => ..=u64::MAX,
            Passage::Held(_) => ..=self.ledger.progress.passed(queue),
            Passage::NotYet => {
                self.due = true;
                return Ok(());
            }
        };
        loop {
            self.queued = self.ledger.book().count(queue, marks)?;
            let mut after = None;
            if self.queued == 0 {
                return Ok(());
            }
            while let wave @ [_, ..] = self.ledger.book().wave::<u64>(queue.table(), &mut after)?.as_slice() {
                let (mut rows, mut bytes) = (Vec::new(), 0);
                for (key, mark) in wave.iter().filter(|(_, mark)| marks.contains(mark)) {
                    let entry =
                        self.ledger.book().entry(key)?.ok_or_else(|| Error::failed("the ledger lacks a queued row"))?;
                    bytes += entry.cells.iter().flatten().filter_map(Value::as_str).map(str::len).sum::<usize>();
                    rows.push(Queued { key: key.clone(), mark: *mark, entry });
                    if bytes > WAVE_BYTES {
                        after = Some(key.clone());
                        break;
                    }
                }
                if !self.send_wave(queue, rows)? {
                    self.due = true;
                    return Ok(());
                }
            }
        }
    }

    /// `false` if the time for sending is over.
    fn send_wave(&mut self, queue: Queue, rows: Vec<Queued>) -> Result<bool> {
        let post = self.post;
        if !post.is_active() || self.hours_are_over() {
            return Ok(false);
        }
        if rows.is_empty() {
            return Ok(true);
        }
        if self.definitions_are_older_than(DEFINITIONS_BUSY_MS) {
            self.refresh_definitions()?;
        }
        self.report(Phase::Live)?;
        let _span = tracing::info_span!("sync.send", sync = post.name, rows = rows.len()).entered();
        let _turn = (queue == Queue::Links).then(|| post.siblings.take_turn_to_link());
        self.queued = self.queued.saturating_sub(rows.len() as u64);
        self.sender().send(queue, rows).map(|()| true)
    }

    fn end_run(&mut self, held: Option<u64>) -> Result<()> {
        let mut run = std::mem::take(&mut self.ledger.run);
        let progress = &mut self.ledger.progress;
        if let Some(held) = held {
            progress.held = (held > 0).then_some(progress.sequence);
            // Rows that stay held are counted by the run that held them, not by each one after it.
            if std::mem::replace(&mut self.held, held) != held && held > 0 {
                (run.held, run.received) = (held, run.received + held);
                let name = &self.post.name;
                tracing::warn!(
                    sync = name,
                    rows = held,
                    "holding an unusual number of changes; release them with `spoke approve {name}`"
                );
            }
        }
        (run.finished_ms, run.calls) = (time::now_ms(), self.hub.api.take_calls());
        if let Some(preview) = &mut self.preview {
            preview.add(&run, progress.rejected);
            self.ledger.pending.put(preview::KEY, stored::to_json(preview));
        }
        if run.received > 0 || run.calls > 0 {
            progress.runs.push(run);
            progress.runs.drain(..progress.runs.len().saturating_sub(RUNS_KEPT));
        }
        self.ledger.commit()
    }

    fn hours_are_over(&self) -> bool {
        let hours = self.post.settings.hours.as_ref().filter(|_| !self.post.ctx.dry_run);
        hours.is_some_and(|hours| self.hub.client().closed_until(hours).is_some())
    }

    /// Outside the hours, a single run leaves its rows queued for a later one.
    fn within_hours(&mut self, draining: bool) -> Result<bool> {
        let Some(hours) = self.post.settings.hours.as_ref().filter(|_| self.hours_are_over()) else { return Ok(true) };
        self.queued = Queue::ALL.into_iter().map(|queue| self.ledger.book().count(queue, ..)).sum::<Result<_>>()?;
        self.due = self.queued > 0 && !draining;
        if self.due {
            let opening = self.hub.client().wait_for_hours(hours);
            self.hub.wait(async { tokio::time::timeout(HOURS_POLL, opening).await }).unwrap_or(Ok(()))?;
        }
        Ok(false)
    }

    fn schedule_retries(&mut self) -> Result<()> {
        if self.ledger.progress.rejected > 0 && self.definitions_are_older_than(DEFINITIONS_IDLE_MS) {
            self.refresh_definitions()?;
        }
        let mut needed: Vec<&str> = self.to.associations().iter().map(|link| link.to.id.as_str()).collect();
        needed.extend((!self.to.creates()).then_some(self.to.object.id.as_str()));
        let (news, now_ms) = (Some(self.post.siblings.news(&needed)), self.hub.client().now_ms());
        let woken = std::mem::replace(&mut self.news, news) != news;
        let progress = &mut self.ledger.progress;
        let redefined = std::mem::replace(&mut progress.definitions, self.definitions) != self.definitions;
        let few = progress.rejected <= FEW_REJECTS;
        if progress.rejected > 0 && (redefined || woken || progress.retry_ms.is_some_and(|due_ms| due_ms <= now_ms)) {
            self.due = true;
            self.ledger.retry(|retry| {
                redefined
                    || retry.due_ms <= now_ms
                    || (woken && retry.waiting && (few || retry.attempts < FEW_ATTEMPTS))
            })?;
        }
        Ok(())
    }

    fn definitions_are_older_than(&self, age_ms: i64) -> bool {
        self.hub.client().now_ms() - self.resolved_ms > age_ms
    }

    pub(super) fn refresh_definitions(&mut self) -> Result<()> {
        let to = Destination::resolve(self.hub, &self.post.settings)?;
        if to.scope() != self.to.scope() {
            let message = format!("what [{}] writes to was replaced in HubSpot", subject(&self.post.name));
            return Err(Error::transient(message).hint("It starts again by itself, with a new ledger."));
        }
        (self.definitions, self.to, self.resolved_ms) = (to.definitions_digest(), to, self.hub.client().now_ms());
        Ok(())
    }
}
