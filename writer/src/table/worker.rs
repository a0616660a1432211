//! One connection's work: following the target's streams, each of which fails and heals by itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use spoke_log::{Inbox, Membership, Partition, Positions, StageContext, crash_point, read};
use spoke_proto::codec::Codec;
use spoke_proto::command::{Action, Command};
use spoke_proto::reject::Reject;
use spoke_proto::status::Phase;
use spoke_proto::time::now_ms;
use spoke_proto::{Error, ErrorKind, Result};

use super::Target;
use super::store::{Access, Lock, Store, transaction};
use super::stream::{Order, StreamTables, Survey};
use crate::follow::{Batch, Change, Follower, Unreadable, of_topic};
use crate::retry::{self, Health};

/// How often a refill looks whether the other writers have read their share.
const REFILL_LOOK: Duration = Duration::from_secs(2);

struct Slot {
    codec: Arc<Codec>,
    /// `None` until it is prepared, and after a failure.
    tables: Option<StreamTables>,
    /// When to prepare it again.
    due: Instant,
    /// In a row. The first is usually healed by preparing again, so it is not shown.
    failures: u32,
    error: Option<Error>,
    /// The failure came from a write, so only a write that works shows it to be over.
    write_failed: bool,
}

impl Slot {
    fn problem(&self) -> Option<&Error> {
        self.error.as_ref().filter(|_| self.failures > 1)
    }
}

struct Worker<'a> {
    ctx: &'a StageContext,
    target: &'a Target,
    subject: String,
    store: Box<dyn Store>,
    follower: Follower,
    inbox: Inbox,
    orders: Vec<Order>,
    /// The ids of the orders whose outcome is yet to be told.
    unanswered: BTreeSet<String>,
    membership: Option<Box<dyn Membership>>,
    /// `None` is every partition.
    assigned: Option<BTreeSet<Partition>>,
    slots: BTreeMap<String, Slot>,
    is_draining: bool,
}

/// Runs until the stage stops or has drained. The outer error is the connection's, and the inner one that of a stream
/// which still fails at the end of a drain.
pub fn run(ctx: &StageContext, target: &Target, health: &mut Health) -> Result<Result<()>> {
    // Claims record the commands that were obeyed, so the topic is read from its start and none is lost or repeated.
    let commands = read::starts(&*ctx.log, &[ctx.topics.commands().name])?;
    let mut worker = Worker {
        ctx,
        target,
        subject: retry::subject(&target.name),
        store: target.open(Access::Write)?,
        follower: Follower::new(ctx)?,
        inbox: Inbox::open(ctx.log.clone(), &ctx.topics, &commands)?,
        orders: Vec::new(),
        unanswered: BTreeSet::new(),
        membership: None,
        assigned: None,
        slots: BTreeMap::new(),
        is_draining: false,
    };
    let dialect = worker.store.dialect();
    let linger = target.settings.batch_interval.map_or(dialect.batch_interval, |interval| interval.0);
    while !ctx.stop.is_cancelled() {
        worker.look_around()?;
        let done = worker.follower.drained()? && worker.slots.values().all(is_settled);
        if !done {
            let batch = worker.follower.next_at_most(dialect.batch_rows, dialect.batch_bytes, linger);
            match batch {
                Ok(batch) => worker.deliver(batch)?,
                Err(error) if error.is(ErrorKind::OutOfRange) => {
                    worker.follower.follow(Positions::new())?;
                    worker.prepare_all_again();
                }
                Err(error) => return Err(error),
            }
        }
        health.worked(ctx, &target.name);
        worker.report(done)?;
        if done {
            return Ok(worker.slots.values().find_map(Slot::problem).map_or(Ok(()), |error| Err(error.clone())));
        }
    }
    Ok(Ok(()))
}

/// Whether there is nothing more to do for a stream whose messages have all been read.
fn is_settled(slot: &Slot) -> bool {
    slot.tables.as_ref().map_or(slot.problem().is_some(), |tables| !tables.has_reached_goal())
}

impl Worker<'_> {
    /// Takes in new streams, commands and partitions, and prepares the tables that are due.
    fn look_around(&mut self) -> Result<()> {
        let mut rejoin = false;
        for codec in self.follower.streams()?.into_iter().filter(|codec| self.target.settings.takes(codec.schema())) {
            let due = Instant::now();
            match self.slots.get_mut(&codec.schema().stream) {
                Some(slot) if Arc::ptr_eq(&slot.codec, &codec) => {}
                Some(slot) => (slot.codec, slot.due) = (codec, due),
                None => {
                    let slot = Slot { codec, tables: None, due, failures: 0, error: None, write_failed: false };
                    self.slots.insert(slot.codec.schema().stream.clone(), slot);
                    rejoin = true;
                }
            }
        }
        // The processor may have made a lost topic anew since the last look, and the run must not end without it.
        if !self.is_draining && self.ctx.drain.is_cancelled() {
            self.is_draining = true;
            self.prepare_all_again();
        }
        for command in self.inbox.poll(Duration::ZERO)? {
            self.hear(command);
        }
        self.share_partitions(rejoin)?;
        let now = Instant::now();
        let is_due = |slot: &Slot| slot.due <= now || slot.tables.as_ref().is_some_and(StreamTables::has_reached_goal);
        for stream in Vec::from_iter(self.slots.iter().filter(|(_, slot)| is_due(slot)).map(|(name, _)| name.clone())) {
            self.prepare(&stream, &BTreeSet::new())?;
        }
        self.follower.follow(self.positions()).map(drop)
    }

    fn positions(&self) -> Positions {
        self.slots.values().filter_map(|slot| slot.tables.as_ref()).flat_map(StreamTables::positions).collect()
    }

    fn prepare_all_again(&mut self) {
        self.slots.values_mut().for_each(|slot| slot.due = Instant::now());
    }

    fn hear(&mut self, command: Command) {
        let (streams, only_refused) = match command.action {
            Action::RefillTarget { target, streams } if target == self.target.name => (streams, false),
            Action::RetryRejects { source } if source.as_ref().is_none_or(|source| *source == self.subject) => {
                (vec![], true)
            }
            _ => return,
        };
        self.unanswered.insert(command.id.clone());
        self.orders.push(Order { id: command.id, issued_ms: command.issued_ms, streams, only_refused });
        self.prepare_all_again();
    }

    fn share_partitions(&mut self, rejoin: bool) -> Result<()> {
        // A run that ends by itself has no partners to wait for.
        let alone = self.ctx.once || self.ctx.drain.is_cancelled();
        if rejoin && !alone {
            let topics = Vec::from_iter(self.slots.keys().map(|stream| self.ctx.topics.prefixed(stream)));
            self.membership = None;
            self.membership = Some(self.ctx.log.join(&self.ctx.topics.prefixed(&self.subject), &topics)?);
        }
        let assigned = match &self.membership {
            // Each writer has a file of its own, and is in the group only for the sake of lag tools.
            Some(membership) if !alone && !self.target.endpoint.system.is_file() => {
                // While the group settles, go on as before: the stored positions make any overlap safe.
                membership.assigned().or_else(|| self.assigned.clone()).or_else(|| Some(BTreeSet::new()))
            }
            _ => None,
        };
        if assigned != self.assigned {
            self.assigned = assigned;
            self.prepare_all_again();
        }
        Ok(())
    }

    fn slot(&mut self, stream: &str) -> &mut Slot {
        self.slots.get_mut(stream).expect("only streams with a slot are followed")
    }

    fn prepare(&mut self, stream: &str, with_data: &BTreeSet<usize>) -> Result<()> {
        let (codec, before) = (self.slot(stream).codec.clone(), self.slot(stream).tables.take());
        let (ctx, target, orders, assigned) = (self.ctx, self.target, &self.orders, self.assigned.as_ref());
        let survey = Survey { ctx, target, codec: &codec, orders, assigned, with_data };
        match transaction(&mut *self.store, Lock::Exclusive, |store| survey.prepare(store, before)) {
            Ok(tables) => {
                let dialect = self.store.dialect();
                let wait =
                    if tables.is_refilling() { REFILL_LOOK + dialect.batch_interval } else { dialect.audit_interval };
                let slot = self.slot(stream);
                (slot.tables, slot.due) = (Some(tables), Instant::now() + wait);
                if !slot.write_failed {
                    self.heal(stream);
                }
                Ok(())
            }
            Err(error) => self.fail(stream, error),
        }
    }

    fn heal(&mut self, stream: &str) {
        let slot = self.slot(stream);
        (slot.failures, slot.error, slot.write_failed) = (0, None, false);
        self.ctx.board.healed(&format!("{}.{stream}", self.subject));
    }

    /// An outage is the whole connection's. Anything else holds up this stream alone.
    fn fail(&mut self, stream: &str, error: Error) -> Result<()> {
        let (board, subject, target) = (&self.ctx.board, format!("{}.{stream}", self.subject), &self.target.name);
        let slot = self.slots.get_mut(stream).expect("only streams with a slot are followed");
        slot.tables = None;
        match error.kind {
            ErrorKind::Transient => return Err(error),
            ErrorKind::Fenced => slot.due = Instant::now() + retry::delay(1),
            _ => {
                slot.due =
                    Instant::now() + if slot.failures == 0 { Duration::ZERO } else { retry::delay(slot.failures) };
                slot.failures += 1;
                slot.error = Some(error.during(format!("could not write \"{stream}\" to target \"{target}\"")));
                slot.problem().inspect(|error| board.problem(&subject, error));
            }
        }
        Ok(())
    }

    fn deliver(&mut self, batch: Batch) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        let _span = batch.span(&self.target.name).entered();
        self.set_aside(batch.unreadable)?;
        let mut changes = BTreeMap::new();
        for stream in batch.streams {
            let name = stream.codec.schema().stream.clone();
            self.slot(&name).codec = stream.codec;
            changes.insert(name, stream.changes);
        }
        for stream in Vec::from_iter(self.slots.keys().cloned()) {
            let to: Positions = of_topic(&batch.positions, &self.ctx.topics.prefixed(&stream)).collect();
            if !to.is_empty() {
                self.write(&stream, changes.remove(&stream).unwrap_or_default(), &to)?;
            }
        }
        if let Some(membership) = &self.membership {
            membership.report(&self.positions());
        }
        Ok(())
    }

    fn set_aside(&self, unreadable: Vec<Unreadable>) -> Result<()> {
        let count = unreadable.len() as u64;
        let reject = |Unreadable { place, error }| {
            tracing::error!(to = self.target.name, "passed over the message at {place}: {error}");
            let (source, code) = (self.subject.clone(), "unreadable".to_owned());
            Reject { source, key: place, code, reason: error.to_string(), ..Reject::default() }.into_entry()
        };
        crate::rejects::send(self.ctx, unreadable.into_iter().map(reject))?;
        self.ctx.board.update(|status| status.target(&self.target.name).rejected += count);
        Ok(())
    }

    /// Changes that are not written are read again, since the follower is sent back to the stored positions.
    fn write(&mut self, stream: &str, changes: Vec<Change>, to: &Positions) -> Result<()> {
        let slot = self.slot(stream);
        let Some(tables) = &slot.tables else { return Ok(()) };
        let (from, lacking) = (tables.positions(), tables.lacking(&changes));
        if !lacking.is_empty() || !Arc::ptr_eq(tables.codec(), &slot.codec) {
            let rows = changes.iter().filter_map(|change| change.event.as_ref()?.after.as_ref());
            self.prepare(stream, &rows.flat_map(|row| row.iter().map(|(at, _)| at)).collect())?;
        }
        let slot = self.slots.get_mut(stream).expect("only streams with a slot are followed");
        let Some(tables) = slot.tables.as_mut().filter(|tables| tables.positions() == from) else { return Ok(()) };
        let events = changes.iter().filter_map(|change| change.event.as_ref());
        let changed_ms = events.filter(|event| !event.is_history()).map(|event| event.source_ms).max();
        let is_live = !tables.is_refilling();
        let origin = (self.ctx, self.subject.as_str());
        let written =
            match transaction(&mut *self.store, Lock::Shared, |store| tables.write(store, origin, changes, to)) {
                Ok(written) => written,
                Err(error) => {
                    slot.write_failed = !error.is(ErrorKind::Fenced);
                    return self.fail(stream, error);
                }
            };
        crash_point("writer.after_commit_before_ack");
        self.heal(stream);
        self.ctx.board.update(|status| {
            let status = status.target(&self.target.name);
            status.written += written.accepted;
            status.rejected += written.refused;
            status.latency_ms = changed_ms.filter(|_| is_live).map(|ms| (now_ms() - ms).max(0)).or(status.latency_ms);
        });
        Ok(())
    }

    fn report(&mut self, done: bool) -> Result<()> {
        let lag = self.follower.lag()?;
        let is_loading =
            |slot: &Slot| !slot.codec.entry().loaded || slot.tables.as_ref().is_some_and(StreamTables::is_refilling);
        let phase = match () {
            () if self.slots.values().any(|slot| slot.problem().is_some()) => Phase::Failing,
            () if done => Phase::Done,
            () if lag > 0 && self.slots.values().any(is_loading) => Phase::Loading,
            () => Phase::Live,
        };
        self.ctx.board.update(|status| {
            for order in &self.orders {
                if self.unanswered.contains(&order.id)
                    && let Some(outcome) = outcome(order, &self.slots)
                {
                    self.unanswered.remove(&order.id);
                    status.finish_command(&order.id, outcome.err());
                }
            }
            let status = status.target(&self.target.name);
            (status.phase, status.lag, status.streams) = (phase, lag, self.slots.keys().cloned().collect());
        });
        Ok(())
    }
}

/// `None` while a refill that the order began is still going.
fn outcome(order: &Order, slots: &BTreeMap<String, Slot>) -> Option<Result<()>> {
    let mut covered = slots.iter().filter(|(stream, _)| order.covers(stream)).map(|(_, slot)| slot);
    if let Some(error) = covered.clone().filter(|slot| slot.tables.is_none()).find_map(Slot::problem) {
        return Some(Err(error.clone()));
    }
    let is_done = |tables: &StreamTables| tables.has_obeyed(order) && !tables.is_refilling();
    covered.all(|slot| slot.tables.as_ref().is_some_and(is_done)).then_some(Ok(()))
}
