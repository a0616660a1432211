//! A sync's memory: each row, its record, what was sent and what is still to do.
//!
//! It is the state of the sync's own log stage, so it lives on disk, survives the process and has one writer. Changes
//! gather here and are committed together with the stream's position and the rejects that they caused.

mod book;
mod entry;

pub use book::{Book, Scope, Table, WAVE_BYTES, WAVE_ROWS};
pub use entry::{Claim, Entry, Intent, LinkRef, PairId, Progress, Retry};
use serde::Serialize;
use serde::de::DeserializeOwned;
use spoke_log::{Catalog, Commit, Positions, Stage, StageContext, crash_point};
use spoke_proto::raw::{self, RawCommit};
use spoke_proto::reject::{self, Reject};
use spoke_proto::status::SyncRun;
use spoke_proto::time::{DAY_MS, day_of};
use spoke_proto::{Result, Topics, stored};
use xxhash_rust::xxh3::xxh3_64;

use super::problem::{ERASED, Problem};

/// The scope that the stage was last opened for, which its positions and listed rejects belong to.
const CURRENT_SCOPE: &[u8] = b"scope";
/// The mark of a row that has already passed the gates.
pub const PASSED: u64 = 0;

/// Rows with work to do. A change or a removal is marked with its sequence number, and a row that only has links
/// left to write with its [`Outcome`] so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    Changes,
    Removals,
    Links,
}

impl Queue {
    pub const ALL: [Self; 3] = [Self::Changes, Self::Removals, Self::Links];

    pub fn table(self) -> Table {
        match self {
            Self::Changes => Table::Changes,
            Self::Removals => Table::Removals,
            Self::Links => Table::Links,
        }
    }
}

/// What became of a row that was not set aside. Of two outcomes the greater counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Unchanged,
    Updated,
    Created,
    Removed,
}

impl Outcome {
    pub fn from_mark(mark: u64) -> Self {
        [Self::Updated, Self::Created, Self::Removed]
            .into_iter()
            .find(|it| *it as u64 == mark)
            .unwrap_or(Self::Unchanged)
    }
}

pub fn stage_name(sync: &str) -> String {
    format!("sync-{sync}")
}

/// How rejects and problems name a sync.
pub fn subject(sync: &str) -> String {
    format!("syncs.{sync}")
}

/// What the ledger must know about its sync.
pub struct Owner<'a> {
    pub name: &'a str,
    pub scope: Scope,
    /// The stream of the object whose records the rows match.
    pub object: &'a str,
    /// A record may have only one row.
    pub exclusive: bool,
}

pub struct Ledger {
    stage: Box<dyn Stage>,
    topics: Topics,
    name: String,
    scope: Scope,
    object: String,
    exclusive: bool,
    pub pending: Commit,
    rejects: RawCommit,
    pub progress: Progress,
    committed: Progress,
    /// Counts the rows finished since it was last taken.
    pub run: SyncRun,
    /// HubSpot's clock, for retries.
    pub now_ms: i64,
}

impl Ledger {
    pub fn open(ctx: &StageContext, owner: &Owner, started_ms: i64) -> Result<Self> {
        // This fences any other instance before the state is read, so none can commit behind our back.
        let stage = ctx.log.open_stage(&stage_name(owner.name))?;
        let before: Option<Scope> = stage.get(CURRENT_SCOPE)?.map(|bytes| stored::from_bytes(&bytes)).transpose()?;
        let mut ledger = Self {
            stage,
            topics: ctx.topics.clone(),
            name: owner.name.to_owned(),
            scope: owner.scope,
            object: owner.object.to_owned(),
            exclusive: owner.exclusive,
            pending: Commit::default(),
            rejects: RawCommit::new(stage_name(owner.name)),
            progress: Progress::default(),
            committed: Progress::default(),
            run: SyncRun::default(),
            now_ms: started_ms,
        };
        ledger.progress = ledger.book().progress()?.unwrap_or(Progress { started_ms, ..Progress::default() });
        if before.is_none() {
            ledger.unlist_orphans(ctx)?;
        }
        if before != Some(owner.scope) {
            ledger.leave_scope(before)?;
        }
        Ok(ledger)
    }

    /// What a lost ledger had listed would stay for ever. A row that still does not fit is listed again.
    fn unlist_orphans(&mut self, ctx: &StageContext) -> Result<()> {
        let (mut catalog, source) = (Catalog::load(ctx.log.clone(), &ctx.topics)?, subject(&self.name));
        if catalog.get(reject::STREAM).is_none() {
            return Ok(());
        }
        catalog.current_rows(reject::STREAM, |_, row| {
            let reject = Reject::from_row(&row);
            if reject.source == source {
                self.publish(&Reject::cleared(&source, &reject.key));
                // HubSpot keeps no trace of an erased record, so nothing else would stop its row from creating it.
                if reject.code == ERASED {
                    self.put(Table::Erased, Claim::on_row(&reject.key).0, &());
                }
            }
            if self.rejects.bytes() > WAVE_BYTES { self.commit() } else { Ok(()) }
        })
    }

    /// The other scope's entries stay, in case the settings point there again, but its rejects are unlisted.
    fn leave_scope(&mut self, before: Option<Scope>) -> Result<()> {
        // The positions are not this scope's, so it reads the stream again and looks at every row.
        self.progress.settings = 0;
        let mut after = None;
        while let Some(scope) = before {
            let listed = Book { scope, ..self.book() }.wave::<Retry>(Table::Rejects, &mut after)?;
            if listed.is_empty() {
                break;
            }
            listed.iter().for_each(|(key, _)| self.publish(&Reject::cleared(&subject(&self.name), key)));
            self.commit()?;
        }
        self.pending.put(CURRENT_SCOPE, stored::to_bytes(&self.scope));
        Ok(())
    }

    pub fn book(&self) -> Book<'_> {
        Book { state: &*self.stage, pending: &self.pending, scope: self.scope }
    }

    pub fn positions(&self) -> Positions {
        self.stage.positions()
    }

    pub fn put(&mut self, table: Table, key: impl AsRef<[u8]>, value: &impl Serialize) {
        self.pending.put(self.scope.key(table, key), stored::to_bytes(value));
    }

    pub fn delete(&mut self, table: Table, key: impl AsRef<[u8]>) {
        self.pending.delete(self.scope.key(table, key));
    }

    pub fn commit(&mut self) -> Result<()> {
        if self.progress != self.committed {
            self.pending.put(self.scope.key(Table::Progress, []), stored::to_json(&self.progress));
            self.committed = self.progress.clone();
        }
        self.pending.send_raw(&self.topics, &mut self.rejects);
        if self.pending.is_empty() {
            return Ok(());
        }
        crash_point("sync.before_commit");
        self.stage.commit(std::mem::take(&mut self.pending))?;
        crash_point("sync.after_commit");
        Ok(())
    }

    /// Commits the intents, then sends. The commit also proves that this instance has not been replaced. The next
    /// commit withdraws the intents, so it must hold the results.
    pub fn sending<T>(&mut self, intents: &[Intent], send: impl FnOnce() -> Result<T>) -> Result<T> {
        self.put(Table::Intents, [], &intents);
        self.commit()?;
        crash_point("sync.after_intent_before_send");
        let results = send()?;
        crash_point("sync.after_send_before_commit");
        self.delete(Table::Intents, []);
        Ok(results)
    }

    /// Visits a whole table, committing after each wave.
    pub fn each<T: DeserializeOwned>(
        &mut self,
        table: Table,
        mut visit: impl FnMut(&mut Self, &str, T) -> Result<()>,
    ) -> Result<()> {
        let mut after = None;
        loop {
            let wave = self.book().wave(table, &mut after)?;
            if wave.is_empty() {
                return Ok(());
            }
            wave.into_iter().try_for_each(|(key, value)| visit(self, &key, value))?;
            self.commit()?;
        }
    }

    /// Stores an entry, and keeps the index of claims and the count of records in step with it.
    pub fn save(&mut self, key: &str, entry: &mut Entry) -> Result<()> {
        self.index(key, entry, if entry.left { Vec::new() } else { entry.claims() })?;
        // A row that left counts until its removal has been dealt with.
        self.count(entry, entry.done || (entry.record.is_some() && !entry.cells.is_empty()));
        self.put(Table::Entries, key, entry);
        Ok(())
    }

    pub fn forget(&mut self, key: &str, mut entry: Entry) -> Result<()> {
        self.index(key, &mut entry, Vec::new())?;
        self.count(&mut entry, false);
        self.delete(Table::Entries, key);
        entry.origin.into_iter().for_each(|origin| self.delete(Table::Origins, origin));
        self.unlist(key)
    }

    fn count(&mut self, entry: &mut Entry, counted: bool) {
        let before = std::mem::replace(&mut entry.counted, counted);
        self.progress.records = (self.progress.records + u64::from(counted)).saturating_sub(before.into());
    }

    fn index(&mut self, key: &str, entry: &mut Entry, claims: Vec<Claim>) -> Result<()> {
        let before = std::mem::replace(&mut entry.indexed, claims);
        let dropped = before.iter().filter(|claim| !entry.indexed.contains(claim)).map(|claim| (claim, false));
        let added = entry.indexed.iter().filter(|claim| !before.contains(claim)).map(|claim| (claim, true));
        for (claim, held) in dropped.chain(added) {
            let index_key = [&claim.0, key.as_bytes()].concat();
            if held {
                self.put(Table::Claims, index_key, &())
            } else {
                self.delete(Table::Claims, index_key)
            }
            // The one other row has just gained a rival, or lost its last.
            if self.exclusive
                && let [other] = self.book().claimants(*claim, Some(key))?.as_slice()
            {
                self.requeue(Queue::Changes, other)?;
            }
        }
        Ok(())
    }

    /// Queues a change that the gates have yet to see, in place of whatever was queued for the row.
    pub fn enqueue(&mut self, queue: Queue, key: &str) -> Result<()> {
        self.dequeue(key)?;
        self.put(queue.table(), key, &self.progress.sequence.clone());
        Ok(())
    }

    /// Queues a row again past the gates, unless a change of it is waiting at them.
    pub fn requeue(&mut self, queue: Queue, key: &str) -> Result<()> {
        if self.book().mark(queue, key)?.is_none() {
            self.put(queue.table(), key, &PASSED);
        }
        Ok(())
    }

    pub fn dequeue(&mut self, key: &str) -> Result<()> {
        for queue in Queue::ALL {
            if self.book().mark(queue, key)?.is_some() {
                self.delete(queue.table(), key);
            }
        }
        Ok(())
    }

    /// Queues the chosen rejects again.
    pub fn retry(&mut self, chosen: impl Fn(&Retry) -> bool) -> Result<()> {
        let mut next_ms = None;
        self.each(Table::Rejects, |ledger, key, retry: Retry| {
            if !chosen(&retry) {
                next_ms = Some(next_ms.map_or(retry.due_ms, |next: i64| next.min(retry.due_ms)));
                return Ok(());
            }
            let left = ledger.book().entry(key)?.is_some_and(|entry| entry.left);
            ledger.requeue(if left { Queue::Removals } else { Queue::Changes }, key)
        })?;
        self.progress.retry_ms = next_ms;
        self.commit()
    }

    /// The one way out of a queue, so that every row is accounted for.
    pub fn finish(&mut self, queue: Queue, key: &str, mut entry: Entry, end: Result<Outcome, Problem>) -> Result<()> {
        self.delete(queue.table(), key);
        self.run.received += 1;
        *match end {
            Ok(Outcome::Unchanged) => &mut self.run.unchanged,
            Ok(Outcome::Updated) => &mut self.run.updated,
            Ok(Outcome::Created) => &mut self.run.created,
            Ok(Outcome::Removed) => &mut self.run.removed,
            Err(_) => &mut self.run.set_aside,
        } += 1;
        match end {
            Ok(_) if entry.left && !entry.done => return self.forget(key, entry),
            Ok(_) => self.unlist(key)?,
            Err(problem) => self.list(key, &entry, problem)?,
        }
        if entry.left {
            entry.cells.clear();
        }
        self.save(key, &mut entry)
    }

    /// Passes a row on to have its links written.
    pub fn pass_to_links(&mut self, queue: Queue, key: &str, mut entry: Entry, outcome: Outcome) -> Result<()> {
        self.delete(queue.table(), key);
        let earlier = self.book().mark(Queue::Links, key)?.unwrap_or_default();
        self.put(Table::Links, key, &earlier.max(outcome as u64));
        self.save(key, &mut entry)
    }

    fn list(&mut self, key: &str, entry: &Entry, problem: Problem) -> Result<()> {
        let earlier = self.book().retry(key)?;
        let (waiting, attempts) = (problem.is_waiting(), earlier.map_or(0, |retry| retry.attempts.saturating_add(1)));
        // A minute, then four, and so on up to the day that every other reject waits.
        let due_ms = self.now_ms + if waiting { DAY_MS.min(60_000 << (2 * attempts.min(8))) } else { DAY_MS };
        self.progress.rejected += u64::from(earlier.is_none());
        self.progress.retry_ms = Some(self.progress.retry_ms.map_or(due_ms, |next| next.min(due_ms)));
        // Erasing a record unlists what names it, and an erasure is just what this reject is to show.
        let record = entry.record.filter(|_| !problem.is_erasure()).map(|id| (self.object.clone(), id.to_string()));
        let Problem { code, reason, column, value } = problem;
        let reject = Reject { source: subject(&self.name), key: key.to_owned(), code, reason, column, value, record };
        // A single run goes on until no stage has news for another, so a retry that ends the same must not be news.
        // It is said again each day and each reading, in case `rejects` has lost it.
        let listed = xxh3_64(format!("{reject:?} {} {}", day_of(self.now_ms), self.progress.reading).as_bytes());
        self.put(Table::Rejects, key, &Retry { waiting, attempts, due_ms, listed });
        if earlier.is_none_or(|earlier| earlier.listed != listed) {
            self.publish(&reject.into_entry());
        }
        Ok(())
    }

    fn unlist(&mut self, key: &str) -> Result<()> {
        if self.progress.rejected > 0 && self.book().retry(key)?.is_some() {
            self.delete(Table::Rejects, key);
            self.progress.rejected -= 1;
            self.publish(&Reject::cleared(&subject(&self.name), key));
        }
        Ok(())
    }

    fn publish(&mut self, entry: &raw::Entry) {
        if self.rejects.is_empty() {
            self.rejects.push(&raw::Entry::Layout(reject::layout()));
        }
        self.rejects.push(entry);
    }
}
