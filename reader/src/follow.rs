//! Streams that are read by the ids of an object's records: its links and its property history.
//!
//! Each has a durable queue of ids, filled in the commits that change those records, and a pass over all held ids for
//! its load and sweeps. One job does both by turns, so two replies about a record never overtake each other.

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

use self::links::Links;
use crate::cost;
use crate::object::{Object, Reading};
use crate::rota::{ALL, Rota};
use crate::services::slowed;
use crate::state::keys::{Note, Table};
use crate::state::records::{ALL_IDS, dequeue, live_ids};
use crate::state::{Ledger, Store, Ticket, pairs};

/// Calls in flight in one round of a pass.
const ROUND: u64 = 24;

/// What to do in the ledger with a reply.
type Update = Box<dyn FnOnce(&mut Ledger) -> Result<()> + Send>;

pub enum Subject {
    Links(Box<Links>),
    History,
}

/// The records of one call.
struct Batch {
    ids: Vec<u64>,
    /// The ranges of ids that the call speaks for. What is held there for a record that is not live is left over.
    ranges: Vec<Range<u64>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Pass {
    /// A load rather than a sweep.
    loading: bool,
    /// An earlier load was completed.
    loaded: bool,
    next_id: u64,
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
        if !self.object.is_loaded() {
            return Ok(());
        }
        let (services, now_ms) = (&self.object.services, self.object.services.client.now_ms());
        let mut pass = self.current(now_ms).await?;
        self.loaded.store(pass.loaded, Ordering::Relaxed);
        let (interval_ms, mut due) = self.due(&pass, now_ms);
        let mut rota = pass.rota;
        self.read_queue().await?;
        while due > 0 && (!pass.loading || services.may_load(self.name())) {
            let Some((calls, next_id)) = self.unless_stuck(self.round(pass, due.min(ROUND))).await? else { break };
            if next_id == ALL_IDS.end {
                rota = if pass.loading {
                    Rota::starting(services.client.now_ms())
                } else {
                    rota.next(now_ms, interval_ms)
                };
                pass = self.finish(pass, rota).await?;
                due = if rota.due(now_ms, interval_ms, 0) == ALL { ALL } else { 0 };
            } else {
                pass = Pass { next_id, rota: pass.rota.after(calls, now_ms), ..pass };
                self.store().put(Note::Pass.key(self.name()), pass).await?;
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
            let pass = match stored.filter(|pass| !requested && pass.fingerprint == fingerprint) {
                Some(pass) if pass.loading || !(sweep_now && sweeps) => return Ok(pass),
                Some(pass) => Pass { next_id: 0, rota: Rota::starting(0), ..pass },
                None => {
                    ledger.delete(Note::Requested.key(&stream));
                    // History that HubSpot has since forgotten must stay, so its loads do not claim to be complete.
                    if sweeps {
                        ledger.put(Note::Unannounced.key(&stream), &());
                    }
                    let loaded = stored.is_some_and(|pass| pass.loaded);
                    Pass { loading: true, loaded, next_id: 0, rota: Rota::starting(now_ms), fingerprint }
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
                (slowed(links.chosen.sweep, pace.sweeps), cost::link_batches(live))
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

    /// Makes up to `calls` calls at once. Returns how many it made, and the id at which the pass goes on.
    async fn round(&self, pass: Pass, calls: u64) -> Result<(u64, u64)> {
        let (size, object) = (self.batch_size(), self.object.name().to_owned());
        let limit = calls as usize * size;
        // One more than is needed tells whether this is the end.
        let next = move |ledger: &mut Ledger| live_ids(ledger, &object, pass.next_id..ALL_IDS.end, limit + 1);
        let ids = self.store().with(next).await?;
        let start_of = |call: usize| ids.get(call * size).copied().unwrap_or(ALL_IDS.end);
        let made = ids.len().div_ceil(size).clamp(1, calls as usize);
        let batches = (0..made).map(|call| Batch {
            ids: ids.iter().skip(call * size).take(size).copied().collect(),
            ranges: std::iter::once(if call == 0 { pass.next_id } else { start_of(call) }..start_of(call + 1))
                .collect(),
        });
        let reading =
            Reading { purpose: if pass.loading { Purpose::Load } else { Purpose::Links }, resend: pass.loading };
        try_join_all(batches.map(|batch| self.read(batch, reading))).await?;
        if pass.loading {
            let (read, live) = (ids.len().min(limit) as u64, self.object.summary().live);
            self.object.services.status(self.name(), |status| {
                status.loaded = if pass.next_id == 0 { read } else { status.loaded + read };
                status.expected = Some(live);
            });
        }
        Ok((made as u64, start_of(made)))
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
        let (next, stream) = (Pass { loading: false, loaded: true, next_id: 0, rota, ..pass }, self.name().to_owned());
        let finish = move |ledger: &mut Ledger| {
            ledger.put(Note::Pass.key(&stream), &next);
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
        let mut any = false;
        if let Subject::Links(links) = &self.subject {
            let queue = pairs::reverse_queue(self.name());
            while let Some((ids, asked)) = self.queued(&queue).await? {
                let update = links.find_sources(&self.object.services.client, &ids).await?;
                self.store().with(update).await?;
                self.dequeue(&queue, ids, asked).await?;
            }
        }
        while let Some((ids, asked)) = self.queued(self.name()).await? {
            let batch =
                |ids: &[u64]| Batch { ids: ids.to_vec(), ranges: ids.iter().copied().map(pairs::only).collect() };
            let batches: Vec<_> = ids.chunks(self.batch_size()).map(batch).collect();
            try_join_all(batches.into_iter().map(|batch| self.read(batch, Purpose::Poll.into()))).await?;
            self.dequeue(self.name(), ids, asked).await?;
            any = true;
        }
        if any { self.store().flush().await } else { Ok(()) }
    }

    /// The next ids on a queue, if there are any, and the moment at which they were on it.
    async fn queued(&self, queue: &str) -> Result<Option<(Vec<u64>, Ticket)>> {
        let (queue, limit) = (queue.to_owned(), 4 * self.batch_size());
        let look = move |ledger: &mut Ledger| {
            let entries = ledger.entries::<1, Ticket>(Table::Queue, &queue, ALL_IDS, limit)?;
            Ok((!entries.is_empty()).then(|| (entries.iter().map(|([id], _)| *id).collect(), ledger.stamp())))
        };
        self.store().with(look).await
    }

    async fn dequeue(&self, queue: &str, ids: Vec<u64>, asked: Ticket) -> Result<()> {
        let queue = queue.to_owned();
        self.store().with(move |ledger| dequeue(ledger, &queue, &ids, asked)).await
    }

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
