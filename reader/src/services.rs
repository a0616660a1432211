//! What all of the reader's jobs share.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use spoke_hubspot::{AllowedHours, Client, Demand, Pace, Purpose};
use spoke_log::StageContext;
use spoke_proto::raw::Entry;
use spoke_proto::settings::Interval;
use spoke_proto::status::{Phase, SourceStatus};
use spoke_proto::{Result, time};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::spans::CURSORS_SHORT;
use crate::state::{Ledger, Store};

/// Pages in flight, over all objects. A page of 400 properties is 1.3 MB of JSON.
const BULK_PAGES: usize = CURSORS_SHORT;
const URGENT_PAGES: usize = 6;
/// A page with more properties than this counts as several.
const PROPERTIES_PER_PAGE: usize = 700;
/// Queries hear of HubSpot's clock when it has moved this far.
const CLOCK_STEP_MS: i64 = 30_000;
/// How well HubSpot's clock is known.
pub const CLOCK_ERROR_MS: i64 = 1500;

pub struct Services {
    pub ctx: StageContext,
    pub client: Client,
    pub store: Store,
    load_hours: Option<AllowedHours>,
    /// Polls have their own room, so that no load or sweep holds one up.
    bulk: Semaphore,
    urgent: Semaphore,
    demands: Mutex<BTreeMap<String, Demand>>,
    clock_sent_ms: AtomicI64,
}

/// A moment by both clocks. HubSpot's may leap or stand still, and is heard only in replies.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    hubspot_ms: i64,
    local: Instant,
}

impl Services {
    pub fn new(ctx: StageContext, client: Client, store: Store, load_hours: Option<AllowedHours>) -> Self {
        Self {
            ctx,
            client,
            store,
            load_hours,
            bulk: Semaphore::new(BULK_PAGES),
            urgent: Semaphore::new(URGENT_PAGES),
            demands: Mutex::default(),
            clock_sent_ms: AtomicI64::new(0),
        }
    }

    /// Hold it from before a request until the reply's rows are in the ledger.
    pub async fn room(&self, purpose: Purpose, properties: usize) -> SemaphorePermit<'_> {
        let pages = if matches!(purpose, Purpose::Poll | Purpose::Audit) { &self.urgent } else { &self.bulk };
        let weight = properties.div_ceil(PROPERTIES_PER_PAGE).clamp(1, URGENT_PAGES);
        pages.acquire_many(weight as u32).await.expect("the semaphore is never closed")
    }

    /// Notes what a stream would spend in a day, and says how far the budget slows it.
    pub fn pace(&self, stream: &str, demand: Demand) -> Pace {
        let mut demands = self.demands.lock();
        demands.insert(stream.to_owned(), demand);
        self.client.pace("objects", demands.values().copied().sum())
    }

    /// Whether a stream may load now. If not, its status says so.
    pub fn may_load(&self, stream: &str) -> bool {
        let opens_ms = self.load_hours.as_ref().and_then(|hours| self.client.closed_until(hours));
        let phase = if opens_ms.is_some() { Phase::Waiting } else { Phase::Loading };
        let before = self.status(stream, |status| std::mem::replace(&mut status.phase, phase));
        if let Some(opens_ms) = opens_ms.filter(|_| before != phase) {
            tracing::warn!(stream, "the load waits for `load_hours`, until {}", time::iso(opens_ms));
        }
        opens_ms.is_none()
    }

    /// Returns when loads may go on. It keeps an eye on HubSpot's clock, which no reply may be bringing.
    pub async fn load_hours_begin(&self) -> Result<()> {
        match self.load_hours.as_ref().and_then(|hours| self.client.closed_until(hours)) {
            Some(opens_ms) => self.client.wait_until(opens_ms).await,
            None => Ok(()),
        }
    }

    pub fn status<T>(&self, stream: &str, change: impl FnOnce(&mut SourceStatus) -> T) -> T {
        self.ctx.board.update(|status| change(status.source(stream)))
    }

    pub fn now(&self) -> Moment {
        Moment { hubspot_ms: self.client.now_ms(), local: Instant::now() }
    }

    pub fn ms_since(&self, then: Moment) -> i64 {
        (self.client.now_ms() - then.hubspot_ms).max(then.local.elapsed().as_millis() as i64)
    }

    pub async fn share_clock(&self) -> Result<()> {
        let now_ms = self.client.now_ms();
        let step = |sent_ms| (now_ms - sent_ms >= CLOCK_STEP_MS).then_some(now_ms);
        if self.clock_sent_ms.try_update(Ordering::Relaxed, Ordering::Relaxed, step).is_err() {
            return Ok(());
        }
        let send = move |ledger: &mut Ledger| {
            ledger.send(&Entry::Clock { now_ms });
            Ok(())
        };
        self.store.with(send).await
    }
}

/// An interval in milliseconds, slowed by a factor of the [`Pace`].
pub fn slowed(interval: Interval, factor: f64) -> i64 {
    (interval.ms() as f64 * factor).min(1e15) as i64
}

/// Whether an interval has passed. Nearly is enough, or a job that is asked once in each interval would miss turns.
pub fn has_passed(elapsed_ms: i64, interval_ms: i64) -> bool {
    elapsed_ms >= interval_ms - (interval_ms / 30).min(CLOCK_ERROR_MS)
}

/// How long after its last turn periodic work is due. Cron starts a `run --once` a little early or late, and one that
/// fell a moment short would leave the work to the next run, a whole interval on.
pub fn due_after(ctx: &StageContext, interval_ms: i64) -> i64 {
    if ctx.once { interval_ms - interval_ms / 20 } else { interval_ms }
}
