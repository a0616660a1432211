//! Streams that are read by the ids of an object's records: its links and its property history.
//!
//! Each has a durable queue of ids, filled in the commits that change those records, and a pass over all held ids for
//! its load and sweeps. One job does both by turns, so two replies about a record never overtake each other.

mod batch;
pub mod history;
pub mod links;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use spoke_hubspot::{HISTORY_PAGE, LINK_BATCH, Purpose};
use spoke_proto::raw::Entry;
use spoke_proto::{Result, Schema, time};
use tokio::sync::Notify;

use self::batch::{Batch, gather, without};
use self::links::Links;
use crate::cost;
use crate::object::{Object, Reading};
use crate::rota::{ALL, Rota};
use crate::services::{due_after, slowed};
use crate::state::keys::{Note, Table};
use crate::state::records::{ALL_IDS, dequeue, unlisted};
use crate::state::{Ledger, Store, Ticket, pairs};

/// Calls in flight in one round of a pass.
const ROUND: u64 = 24;
/// Links have a rate limit of their own, so once an object's first load has this many records they load beside it.
const ALONGSIDE_FROM: u64 = 12_000;

/// What to do in the ledger with a reply.
type Update = Box<dyn FnOnce(&mut Ledger) -> Result<()> + Send>;

pub enum Subject {
    Links(Box<Links>),
    History,
}

#[derive(Clone, Serialize, Deserialize)]
struct Pass {
    /// A load rather than a sweep.
    loading: bool,
    /// An earlier load was completed.
    loaded: bool,
    /// The ids that it has yet to read.
    todo: Vec<Range<u64>>,
    rota: Rota,
    /// Of the settings that a load depends on.
    fingerprint: u64,
}

pub struct Follower {
    pub object: Arc<Object>,
    pub bell: Arc<Notify>,
    layout: Arc<Schema>,
    subject: Subject,
    sweep_now: AtomicBool,
    loaded: AtomicBool,
}

impl Follower {
    pub fn new(object: Arc<Object>, layout: Arc<Schema>, subject: Subject, bell: Arc<Notify>) -> Self {
        let sweep_now = AtomicBool::new(object.services.ctx.sweep);
        Self { object, bell, layout, subject, sweep_now, loaded: AtomicBool::new(false) }
    }

    pub fn name(&self) -> &str {
        &self.layout.stream
    }

    pub fn is_named(&self) -> bool {
        match &self.subject {
            Subject::Links(links) => links.chosen.named,
            Subject::History => true,
        }
    }

    pub fn is_loaded(&self) -> bool {
        self.loaded.load(Ordering::Relaxed)
    }

    fn store(&self) -> &Store {
        &self.object.services.store
    }

    pub async fn resync(&self) -> Result<()> {
        self.store().put(Note::Requested.key(self.name()), ()).await?;
        self.bell.notify_one();
        Ok(())
    }

    pub async fn is_reloading(&self) -> Result<bool> {
        let requested = self.store().get::<()>(Note::Requested.key(self.name())).await?;
        let pass = self.store().get::<Pass>(Note::Pass.key(self.name())).await?;
        Ok(requested.is_some() || pass.is_none_or(|pass| pass.loading))
    }

    /// Reads what is queued, and as much of the load or the sweep as is due.
    pub async fn follow(&self) -> Result<()> {
        let is_loaded = self.object.is_loaded();
        let is_links = matches!(self.subject, Subject::Links(_));
        let alongside = is_links && self.object.is_prepared() && self.object.summary().live >= ALONGSIDE_FROM;
        if !is_loaded && !alongside {
            return Ok(());
        }
        let (services, now_ms) = (&self.object.services, self.object.services.client.now_ms());
        let mut pass = self.current(now_ms).await?;
        self.loaded.store(pass.loaded, Ordering::Relaxed);
        let (interval_ms, mut due) = self.due(&pass, now_ms);
        let mut rota = pass.rota;
        self.read_queue().await?;
        while due > 0 && (!pass.loading || services.may_load(self.name())) {
            let round = self.round(&pass, due.min(ROUND), is_loaded);
            let Some((calls @ 1.., todo)) = self.unless_stuck(round).await? else { break };
            if todo.is_empty() {
                rota = if pass.loading {
                    Rota::starting(services.client.now_ms())
                } else {
                    rota.next(now_ms, interval_ms)
                };
                pass = self.finish(pass, rota).await?;
                due = if rota.due(now_ms, interval_ms, 0) == ALL { ALL } else { 0 };
            } else {
                pass = Pass { todo, rota: pass.rota.after(calls, now_ms), ..pass };
                self.store().put(Note::Pass.key(self.name()), pass.clone()).await?;
                due -= calls;
            }
            self.read_queue().await?;
        }
        if !pass.loading {
            let (phase, live) = (self.object.settled_phase(), self.object.summary().live);
            services.status(self.name(), |status| {
                (status.phase, status.loaded, status.expected) = (phase, live, Some(live));
                status.last_poll_ms = Some(time::now_ms());
            });
        }
        Ok(())
    }

    /// The pass to work on, once any request has been taken up.
    async fn current(&self, now_ms: i64) -> Result<Pass> {
        let fingerprint = match self.subject {
            Subject::Links(_) => 0,
            Subject::History => history::fingerprint(&self.object.shape()),
        };
        let (stream, sweep_now) = (self.name().to_owned(), self.sweep_now.swap(false, Ordering::Relaxed));
        let sweeps = matches!(self.subject, Subject::Links(_));
        let choose = move |ledger: &mut Ledger| {
            let stored = ledger.get::<Pass>(&Note::Pass.key(&stream))?;
            let requested = ledger.get::<()>(&Note::Requested.key(&stream))?.is_some();
            let loaded = stored.as_ref().is_some_and(|pass| pass.loaded);
            let pass = match stored.filter(|pass| !requested && pass.fingerprint == fingerprint) {
                Some(pass) if pass.loading || !(sweep_now && sweeps) => return Ok(pass),
                Some(pass) => Pass { todo: vec![ALL_IDS], rota: Rota::starting(0), ..pass },
                None => {
                    ledger.delete(Note::Requested.key(&stream));
                    // History that HubSpot has since forgotten must stay, so its loads do not claim to be complete.
                    if sweeps {
                        ledger.put(Note::Unannounced.key(&stream), &());
                    }

                    Pass { loading: true, loaded, todo: vec![ALL_IDS], rota: Rota::starting(now_ms), fingerprint }
                }
            };
            ledger.put(Note::Pass.key(&stream), &pass);
            Ok(pass)
        };
        self.store().with(choose).await
    }

    /// The sweep's interval, and how many calls are due.
    fn due(&self, pass: &Pass, now_ms: i64) -> (i64, u64) {
        let (interval_ms, calls) = match &self.subject {
            Subject::Links(links) if self.object.follows_changes() => {
                let live = self.object.summary().live;
                let pace = self.object.services.pace(self.name(), cost::of_link(&links.chosen, live));
                (
                    due_after(&self.object.services.ctx, slowed(links.chosen.sweep, pace.sweeps)),
                    cost::link_batches(live),
                )
            }
            // Only a sweep that was asked for, which starts from 1970, is ever this old.
            _ => (now_ms / 2, 0),
        };
        (interval_ms, if pass.loading { ALL } else { pass.rota.due(now_ms, interval_ms, calls) })
    }

    fn batch_size(&self) -> usize {
        match self.subject {
            Subject::Links(_) => LINK_BATCH,
            Subject::History => HISTORY_PAGE,
        }
    }

    /// Makes up to `calls` calls at once. Returns how many it made, and the ids that are then left.
    async fn round(&self, pass: &Pass, calls: u64, is_loaded: bool) -> Result<(u64, Vec<Range<u64>>)> {
        let (size, object, todo) = (self.batch_size(), self.object.name().to_owned(), pass.todo.clone());
        let next = move |ledger: &mut Ledger| {
            let unlisted = if is_loaded { Vec::new() } else { unlisted(ledger, &object)? };
            gather(ledger, &object, without(&todo, &unlisted), size, calls as usize)
        };
        let mut batches = self.store().with(next).await?;
        batches.retain(|batch| is_loaded || batch.ids.len() == size);
        let (made, read) = (batches.len() as u64, batches.iter().map(|batch| batch.ids.len() as u64).sum::<u64>());
        let todo = without(&pass.todo, batches.iter().flat_map(|batch| &batch.ranges));
        let reading =
            Reading { purpose: if pass.loading { Purpose::Load } else { Purpose::Links }, resend: pass.loading };
        try_join_all(batches.into_iter().map(|batch| self.read(batch, reading))).await?;
        if pass.loading {
            let expected = self.object.services.status(self.object.name(), |status| status.expected);
            self.object.services.status(self.name(), |status| {
                status.loaded = if pass.todo == [ALL_IDS] { read } else { status.loaded + read };
                status.expected = expected;
            });
        }
        Ok((made, todo))
    }

    /// A round may wait until midnight for the budget, while what is queued can still be read. Then it gives way.
    async fn unless_stuck<T>(&self, round: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        let stuck = async {
            self.bell.notified().await;
            while self.object.services.client.trouble().is_none() {
                self.bell.notified().await;
            }
            self.bell.notify_one();
        };
        tokio::select! {
            biased;
            done = round => done.map(Some),
            () = stuck => Ok(None),
        }
    }

    async fn finish(&self, pass: Pass, rota: Rota) -> Result<Pass> {
        let (next, stream) =
            (Pass { loading: false, loaded: true, todo: vec![ALL_IDS], rota, ..pass }, self.name().to_owned());
        let stored = next.clone();
        let finish = move |ledger: &mut Ledger| {
            ledger.put(Note::Pass.key(&stream), &stored);
            if pass.loading {
                ledger.send(&Entry::Loaded { stream });
            }
            Ok(())
        };
        self.store().with(finish).await?;
        self.loaded.store(true, Ordering::Relaxed);
        Ok(next)
    }

    async fn read_queue(&self) -> Result<()> {
        while self.store().catch_up(self.name(), Box::pin(self.pass_over_queue())).await? {
            self.store().flush().await?;
        }
        Ok(())
    }

    /// Goes through the queued ids once, so that it ends however fast they come. Returns whether there were any.
    async fn pass_over_queue(&self) -> Result<bool> {
        if let Subject::Links(links) = &self.subject {
            let (queue, mut left) = (pairs::reverse_queue(self.name()), ALL_IDS);
            while let Some((ids, asked)) = self.queued(&queue, &mut left).await? {
                let update = links.find_sources(&self.object.services.client, &ids).await?;
                self.store().with(update).await?;
                self.dequeue(&queue, ids, asked).await?;
            }
        }
        let mut left = ALL_IDS;
        while let Some((ids, asked)) = self.queued(self.name(), &mut left).await? {
            let batches: Vec<_> = ids.chunks(self.batch_size()).map(Batch::of).collect();
            try_join_all(batches.into_iter().map(|batch| self.read(batch, Purpose::Poll.into()))).await?;
            self.dequeue(self.name(), ids, asked).await?;
        }
        Ok(left != ALL_IDS)
    }

    /// The next ids on a queue, if there are any, and the moment at which they were on it. `left` moves past them.
    async fn queued(&self, queue: &str, left: &mut Range<u64>) -> Result<Option<(Vec<u64>, Ticket)>> {
        let (queue, range, limit) = (queue.to_owned(), left.clone(), 4 * self.batch_size());
        let look = move |ledger: &mut Ledger| {
            let entries = ledger.entries::<1, Ticket>(Table::Queue, &queue, range, limit)?;
            Ok((Vec::from_iter(entries.iter().map(|([id], _)| *id)), ledger.stamp()))
        };
        let (ids, asked) = self.store().with(look).await?;
        let Some(last) = ids.last() else { return Ok(None) };
        left.start = last + 1;
        Ok(Some((ids, asked)))
    }

    async fn dequeue(&self, queue: &str, ids: Vec<u64>, asked: Ticket) -> Result<()> {
        let queue = queue.to_owned();
        self.store().with(move |ledger| dequeue(ledger, &queue, &ids, asked)).await
    }

    #[tracing::instrument(name = "reader.page", skip_all, fields(stream = self.name()))]
    async fn read(&self, batch: Batch, reading: Reading) -> Result<()> {
        let update = match &self.subject {
            Subject::Links(links) => links.read(&self.object.services.client, batch, reading).await?,
            Subject::History => history::read(&self.object, self.name(), batch, reading).await?,
        };
        let layout = self.layout.clone();
        let announce_and_update = move |ledger: &mut Ledger| {
            ledger.declare(&layout);
            let unannounced = Note::Unannounced.key(&layout.stream);
            if ledger.get::<()>(&unannounced)?.is_some() {
                ledger.delete(unannounced);
                ledger.send(&Entry::Loading { stream: layout.stream.clone() });
            }
            update(ledger)
        };
        self.store().with(announce_and_update).await
    }
}
