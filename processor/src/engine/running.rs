//! One query of the settings: what it has yet to do, and when it may.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use spoke_proto::status::Phase;
use spoke_proto::{Error, ErrorKind};

use super::db::{Db, Done, Trouble};
use super::events::Trigger;
use super::maintained::{Extent, Maintained};
use super::outbox::Sender;
use super::queue::Queue;
use crate::QuerySettings;
use crate::sql::{Compiled, Plan, Relation, Strategy};
use crate::store::Store;

const TIMEOUT: Duration = Duration::from_secs(10);
const TIMEOUT_PER_ROW: Duration = Duration::from_micros(200);
/// After work on a whole result, a query rests so many times as long, to leave the rest of the time to replication.
const REST: u32 = 4;
const REST_AFTER_RUNAWAY: u32 = 30;

/// Which work a round of the stage's loop may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Round {
    /// Beside raw messages: only what takes time in proportion to them.
    Replicating,
    /// In a commit of its own: whatever is due.
    Catching,
    /// The same before the stage returns, when nothing waits for a better moment.
    Finishing,
}

pub struct Running {
    pub compiled: Compiled,
    pub settings: QuerySettings,
    /// The queries that it reads, directly or not, by their place in the engine.
    pub upstream: BTreeSet<usize>,
    /// Of its SQL and theirs. When this changes, differences in the result are not news.
    pub fingerprint: u64,
    /// What its tables in the cache were made for. `None` until its inputs have loaded.
    pub signature: Option<String>,
    pub trigger: Option<Trigger>,
    pub queue: Option<Queue>,
    pub work: Work,
}

pub struct Work {
    pub due: Option<Extent>,
    /// An input has changed since the last try.
    pub is_news: bool,
    pub has_outbox: bool,
    /// What is due comes in part from something that just happened, and not only from a load or a backfill.
    pub is_live: bool,
    pub failure: Option<Error>,
    ran_away: bool,
    rests_until: Instant,
    refreshed_ms: Option<i64>,
}

impl Work {
    /// What a query may have to do that was left in any state.
    pub fn unknown(due: Extent) -> Self {
        Self {
            due: Some(due),
            is_news: true,
            has_outbox: due < Extent::Rebuild,
            is_live: true,
            failure: None,
            ran_away: false,
            rests_until: Instant::now(),
            refreshed_ms: None,
        }
    }

    pub fn add(&mut self, extent: Extent, is_live: bool) {
        (self.due, self.is_news) = (self.due.max(Some(extent)), true);
        self.is_live |= is_live;
    }
}

impl Running {
    pub fn name(&self) -> &str {
        &self.compiled.name
    }

    /// The plan, once the query runs.
    pub fn plan(&self) -> Option<&Plan> {
        self.compiled.plan.as_ref().ok().filter(|_| self.signature.is_some())
    }

    /// Whether its stream is up to date, so that other queries may build on it.
    pub fn is_settled(&self) -> bool {
        self.plan().is_some()
            && match &self.queue {
                Some(queue) => !queue.is_ready() && self.work.due.is_none(),
                None => self.work.due.is_none() && !self.work.has_outbox,
            }
    }

    pub fn phase(&self, store: &Store) -> Phase {
        match self.plan() {
            _ if self.work.failure.is_some() => Phase::Failing,
            None => Phase::Waiting,
            Some(_)
                if store
                    .stream(self.name())
                    .is_some_and(|stream| stream.definition().built_by == Some(self.fingerprint)) =>
            {
                Phase::Live
            }
            Some(_) => Phase::Loading,
        }
    }

    /// Notes that the clock has moved far enough, or at all if `at_once`.
    pub fn tick(&mut self, now_ms: i64, at_once: bool) {
        let is_due =
            at_once || self.work.refreshed_ms.is_none_or(|then| (now_ms - then).abs() >= self.settings.refresh.ms());
        if is_due && self.queue.is_none() && self.plan().is_some_and(Plan::reads_clock) {
            // Adding it now would hold back the changes that can be applied while it rests.
            if at_once || Instant::now() >= self.work.rests_until {
                self.work.add(Extent::Everything, true);
            }
        }
    }

    pub fn has_work(&self, round: Round) -> bool {
        let (Some(plan), work) = (self.plan(), &self.work) else { return false };
        let has_rested = Instant::now() >= work.rests_until || (round == Round::Finishing && !work.ran_away);
        let is_light = work.due == Some(Extent::Touched)
            && work.failure.is_none()
            && matches!(plan.strategy, Strategy::Incremental(_));
        match &self.queue {
            Some(queue) => work.due.is_some() || (queue.is_ready() && has_rested),
            None => {
                work.has_outbox
                    || is_light
                    || (work.due.is_some() && work.is_news && has_rested && round != Round::Replicating)
            }
        }
    }

    fn time_limit(&self, store: &Store) -> Duration {
        let rows: u64 = self
            .compiled
            .inputs
            .iter()
            .filter_map(|input| store.stream(input))
            .map(|stream| stream.progress.rows)
            .sum();
        self.settings.timeout.map_or_else(|| TIMEOUT + TIMEOUT_PER_ROW.mul_f64(rows as f64), |timeout| timeout.0)
    }

    /// Marks the rows that the keys in `changed` reach.
    pub fn probe(&mut self, db: &Db, relation: &Relation, is_live: bool, store: &Store) -> Done {
        let Some(plan) = self.plan().filter(|plan| self.queue.is_none() && plan.reads.contains_key(relation)) else {
            return Ok(());
        };
        let query = Maintained { db, plan };
        let mut extent = Extent::Touched;
        if self.work.due != Some(Extent::Rebuild) {
            match db.attempt(self.time_limit(store), || query.probe(relation)) {
                Ok(()) => {}
                Err(trouble @ Trouble::Stage(_)) => return Err(trouble),
                // A join's condition fails on some row, so which rows are touched is not known.
                Err(_) => {
                    query.sign("")?;
                    extent = Extent::Rebuild;
                }
            }
        }
        self.work.add(extent, is_live);
        Ok(())
    }

    /// Does what is due, as far as the commit in hand has room.
    pub fn advance(&mut self, db: &Db, store: &mut Store) -> Done {
        if self.queue.is_some() {
            return self.fire(db, store);
        }
        if !self.work.has_outbox {
            self.settle(db, store)?;
        }
        self.send_outbox(db, store)
    }

    /// Rows were erased from its stream while it could not run. A rebuild brings back those that should be there.
    pub fn start_over(&mut self, db: &Db) -> Done {
        self.plan().map_or(Ok(()), |plan| Maintained { db, plan }.forget())?;
        self.work.has_outbox = false;
        self.work.add(Extent::Rebuild, true);
        Ok(())
    }

    fn settle(&mut self, db: &Db, store: &Store) -> Done {
        let (Some(plan), Some(signature), Some(extent)) = (self.plan(), &self.signature, self.work.due) else {
            return Ok(());
        };
        let (query, limit, began) = (Maintained { db, plan }, self.time_limit(store), Instant::now());
        let is_whole = extent > Extent::Touched || !matches!(plan.strategy, Strategy::Incremental(_));
        let outcome = db.attempt(limit, || {
            query.settle(extent, &store.pending)?;
            if extent == Extent::Rebuild { query.sign(signature) } else { Ok(()) }
        });
        let ran_away = matches!(outcome, Err(Trouble::Runaway));
        let failure = match outcome {
            Ok(()) => None,
            Err(trouble @ Trouble::Stage(_)) => return Err(trouble),
            Err(Trouble::DuplicateKey) => Some(plan.key_error.clone().into_error(&self.settings.sql)),
            Err(Trouble::Runaway) => Some(runaway(limit)),
            Err(Trouble::Query(cause)) => Some(
                Error::failed(cause)
                    .hint("It goes on once the row or the SQL is mended. `spoke query` helps to find the row."),
            ),
        };
        let work = &mut self.work;
        if is_whole || failure.is_some() {
            work.rests_until = Instant::now() + began.elapsed() * if ran_away { REST_AFTER_RUNAWAY } else { REST };
            work.refreshed_ms = Some(store.clocks.now_ms());
        }
        // Only a runaway may do better with the same rows, on a machine that is less busy.
        (work.ran_away, work.is_news) = (ran_away, ran_away);
        if failure.is_none() {
            (work.due, work.has_outbox) = (None, true);
        }
        let subject = format!("query \"{}\" failed, and keeps its last good result", self.compiled.name);
        work.failure = failure.map(|error| Error { kind: ErrorKind::Failed, ..error.during(subject) });
        Ok(())
    }

    fn send_outbox(&mut self, db: &Db, store: &mut Store) -> Done {
        let Some(plan) = self.plan().filter(|_| self.work.has_outbox) else { return Ok(()) };
        let name = self.name();
        let is_built = store.stream(name).is_some_and(|stream| stream.definition().built_by == Some(self.fingerprint));
        let sender = Sender { query: name, is_news: is_built && self.work.is_live, is_stale: self.work.due.is_some() };
        while !store.pending.is_full() && !store.ctx.stop.is_cancelled() {
            let rows = Maintained { db, plan }.take_outbox()?;
            if rows.is_empty() {
                store.finish_load(name, Some(self.fingerprint))?;
                self.work.is_live &= self.work.due.is_some();
                self.work.has_outbox = false;
                break;
            }
            sender.send(rows, store)?;
        }
        Ok(())
    }

    fn fire(&mut self, db: &Db, store: &mut Store) -> Done {
        let limit = self.time_limit(store);
        let (Ok(plan), Some(trigger), Some(queue)) = (&self.compiled.plan, &self.trigger, &mut self.queue) else {
            return Ok(());
        };
        store.finish_load(&self.compiled.name, Some(self.fingerprint))?;
        self.work.due = None;
        let began = Instant::now();
        while queue.is_ready() && !store.pending.is_overfull() && began.elapsed() < limit {
            let mut changes = queue.take(store)?;
            self.work.ran_away = false;
            while !self.work.ran_away
                && began.elapsed() < limit
                && let Some(change) = changes.pop_front()
            {
                self.work.ran_away = !trigger.fire(db, &plan.layout, &change, limit, store)?;
                if store.pending.is_overfull() {
                    break;
                }
            }
            queue.give_back(changes, store);
        }
        if self.work.ran_away {
            self.work.rests_until = Instant::now() + limit * REST_AFTER_RUNAWAY;
        }
        let subject = || format!("query \"{}\" set an event aside", self.compiled.name);
        self.work.failure = self.work.ran_away.then(|| runaway(limit).during(subject()));
        Ok(())
    }
}

fn runaway(limit: Duration) -> Error {
    Error::failed(format!("it ran for more than {:.1} s", limit.as_secs_f64()))
        .hint("Look for a join without an equality or a recursion without an end, or raise the query's `timeout`.")
}
