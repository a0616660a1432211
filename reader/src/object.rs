//! Reading one CRM object type.
//!
//! Search is a hint and a direct read is the truth. The poll, the audit and the passes each find ids that may have
//! changed, and [`fetch`] alone decides what became of them.

mod audit;
mod bisect;
mod fetch;
mod pass;
mod poll;
mod prepare;
mod walk;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use spoke_hubspot::{Pace, Purpose};
use spoke_proto::status::Phase;
use spoke_proto::{Result, time};
use tokio::sync::Notify;

use crate::select::ChosenObject;
use crate::services::{Moment, Services};
use crate::shape::Shape;
use crate::state::records::{Applied, Dependents, Records, Summary};
use crate::state::{Ledger, Ticket};
use crate::{Mode, cost};

/// How far each poll reaches back behind its cursor, for what the index shows late.
pub const OVERLAP_MS: i64 = 5 * 60_000;
/// An object counts as busy for this long after a change.
const BUSY_MS: i64 = 30 * 60_000;

/// Why records are being read.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub purpose: Purpose,
    /// Send every row, whatever is held.
    pub resend: bool,
}

impl From<Purpose> for Reading {
    fn from(purpose: Purpose) -> Self {
        Self { purpose, resend: false }
    }
}

/// Each rouses one job before its next look at the clock.
#[derive(Default)]
pub struct Bells {
    pub poll: Notify,
    pub audit: Notify,
    pub pass: Notify,
}

/// What one process has learnt about an object. Nothing here needs to outlast it.
#[derive(Default)]
struct Memory {
    summary: Summary,
    summarized: Ticket,
    started: bool,
    polled: Option<Moment>,
    changed_ms: i64,
    audit_due: bool,
    audit_passed_over: bool,
    defined: Option<Moment>,
    /// When a change of its properties last asked for every record to be read.
    backfill_asked: Option<Moment>,
    search_refused: Option<Moment>,
    bin_unlistable: bool,
    url_too_long: bool,
    too_wide: bool,
}

pub struct Object {
    pub chosen: ChosenObject,
    pub services: Arc<Services>,
    pub bells: Bells,
    dependents: Arc<Dependents>,
    /// The bells of the jobs that read its dependents.
    followers: Vec<Arc<Notify>>,
    shape: OnceLock<Mutex<Arc<Shape>>>,
    /// Held while its definitions are fetched and stored.
    defining: tokio::sync::Mutex<()>,
    /// `--sweep` was given, and no pass has been made since.
    sweep_now: AtomicBool,
    memory: Mutex<Memory>,
}

impl Object {
    pub fn new(
        chosen: ChosenObject,
        services: Arc<Services>,
        dependents: Dependents,
        followers: Vec<Arc<Notify>>,
    ) -> Self {
        Self {
            sweep_now: AtomicBool::new(services.ctx.sweep),
            chosen,
            services,
            bells: Bells::default(),
            dependents: Arc::new(dependents),
            followers,
            shape: OnceLock::new(),
            defining: tokio::sync::Mutex::default(),
            memory: Mutex::default(),
        }
    }

    pub fn name(&self) -> &str {
        self.chosen.name()
    }

    pub fn summary(&self) -> Summary {
        self.memory.lock().summary
    }

    /// Whether a refusal to read it is an error, even before its first load.
    pub fn must_be_read(&self) -> bool {
        self.chosen.named || self.memory.lock().too_wide
    }

    pub fn is_prepared(&self) -> bool {
        self.shape.get().is_some()
    }

    pub fn is_loaded(&self) -> bool {
        self.memory.lock().started
    }

    /// Take it afresh for each request, so that a backfill is never followed by a reply in the old shape.
    pub fn shape(&self) -> Arc<Shape> {
        self.shape.get().expect("jobs wait until the object is prepared").lock().clone()
    }

    /// Prepares the object and makes its first load. The other jobs do nothing before that.
    pub async fn start(&self) -> Result<()> {
        if self.memory.lock().started {
            return Ok(());
        }
        self.prepare().await?;
        match self.summary() {
            Summary { loaded: true, .. } => {}
            Summary { since_ms: None, .. } => self.make_passes().await?,
            Summary { since_ms: Some(_), .. } => self.load_by_search().await?,
        }
        if self.summary().loaded {
            self.memory.lock().started = true;
            self.show_settled();
            self.bells.poll.notify_one();
            self.bells.pass.notify_one();
            self.rouse_followers();
        }
        Ok(())
    }

    /// Whether it goes on reading after its load.
    pub fn follows_changes(&self) -> bool {
        self.chosen.mode != Mode::Initial
    }

    pub fn settled_phase(&self) -> Phase {
        if self.follows_changes() { Phase::Live } else { Phase::Done }
    }

    fn show_settled(&self) {
        let Summary { live, .. } = self.summary();
        self.services.status(self.name(), |status| {
            (status.phase, status.loaded, status.expected) = (self.settled_phase(), live, Some(live));
        });
    }

    fn show_polled(&self) {
        self.services.status(self.name(), |status| status.last_poll_ms = Some(time::now_ms()));
    }

    fn now_ms(&self) -> i64 {
        self.services.client.now_ms()
    }

    fn size(&self) -> cost::Size {
        let Summary { live, archived, .. } = self.summary();
        cost::Size { live, archived, wide: !self.fits_in_url(&self.shape()) }
    }

    fn fits_in_url(&self, shape: &Shape) -> bool {
        !self.memory.lock().url_too_long && spoke_hubspot::fits_in_url(&shape.names)
    }

    /// The budget's pace, and the factor of it that applies to this object's polls.
    fn pace(&self) -> (Pace, f64) {
        let busy = self.now_ms() - self.memory.lock().changed_ms < BUSY_MS;
        let followers = self.dependents.links_from.len() + usize::from(self.dependents.history.is_some());
        let demand = cost::of_object(&self.chosen, self.size(), f64::from(u8::from(busy)), followers);
        let pace = self.services.pace(self.name(), demand);
        (pace, if busy { pace.busy } else { pace.quiet })
    }

    fn rouse_followers(&self) {
        self.followers.iter().for_each(|bell| bell.notify_one());
    }

    /// Runs `work` on this object's part of the ledger.
    async fn records<T, F>(&self, work: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&mut Records) -> Result<T> + Send + 'static,
    {
        Ok(self.change_records(work).await?.0)
    }

    async fn change_records<T, F>(&self, work: F) -> Result<(T, Applied)>
    where
        T: Send + 'static,
        F: FnOnce(&mut Records) -> Result<T> + Send + 'static,
    {
        let (stream, dependents, now_ms) = (self.name().to_owned(), self.dependents.clone(), self.now_ms());
        let in_ledger = move |ledger: &mut Ledger| {
            let mut records = Records::open(ledger, &stream, &dependents, now_ms)?;
            let result = work(&mut records)?;
            let (summary, applied) = (records.summary, records.close());
            Ok((result, summary, applied, ledger.stamp()))
        };
        let (result, summary, applied, stamp) = self.services.store.with(in_ledger).await?;
        self.remember(summary, stamp);
        if applied.changed + applied.unparsed > 0 {
            self.services.status(self.name(), |status| {
                status.unparsed += applied.unparsed;
                status.rejected = summary.rejected;
            });
            if summary.loaded {
                self.rouse_followers();
            }
        }
        Ok((result, applied))
    }

    /// Jobs hear from the ledger in any order, and the latest summary must win.
    fn remember(&self, summary: Summary, stamp: Ticket) {
        let mut memory = self.memory.lock();
        if stamp > memory.summarized {
            (memory.summary, memory.summarized) = (summary, stamp);
        }
    }

    fn take_sweep_now(&self) -> bool {
        self.sweep_now.swap(false, Ordering::Relaxed)
    }
}
