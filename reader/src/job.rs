//! The reader's jobs, and what happens when one fails.
//!
//! A job's step does whatever is due and returns. A service repeats each job on its own, so none waits for another.
//! `run --once` takes each step once.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use spoke_proto::status::Phase;
use spoke_proto::{Error, ErrorKind, Result};
use tokio::sync::Notify;

use crate::follow::Follower;
use crate::object::Object;
use crate::services::{CLOCK_ERROR_MS, Moment};
use crate::state::records::subject;

/// How long a job sleeps at most, since HubSpot's clock and the budget may change at any time.
const LONGEST_NAP: Duration = Duration::from_secs(1);
/// How many poll intervals pass before a refused job is tried again, and one that was never allowed.
const REFUSED_POLLS: i64 = 5;
const FORBIDDEN_POLLS: i64 = 60;

#[derive(Clone)]
pub enum Work {
    Start,
    Poll,
    Audit,
    Sweep,
    Follow(Arc<Follower>),
}

/// Which of a stream's jobs are failing. The stream's problem is shown until none is.
pub type Health = Arc<Mutex<BTreeSet<&'static str>>>;

struct Failure {
    error: Error,
    at: Moment,
    retry_ms: i64,
}

pub struct Job {
    object: Arc<Object>,
    work: Work,
    health: Health,
    failure: Mutex<Option<Failure>>,
}

impl Job {
    pub fn new(object: &Arc<Object>, work: Work, health: &Health) -> Arc<Self> {
        Arc::new(Self { object: object.clone(), work, health: health.clone(), failure: Mutex::default() })
    }

    /// Takes turns until it fails in a way that must stop the reader.
    pub async fn repeat(&self) -> Result<()> {
        loop {
            self.turn().await?;
            if matches!(self.work, Work::Start) {
                if self.object.is_loaded() {
                    return Ok(());
                }
                if self.failure.lock().is_none() {
                    self.object.services.load_hours_begin().await?;
                }
            }
            // A timeout and a ring both mean that it is time to look.
            let _ = tokio::time::timeout(self.nap(), self.bell().notified()).await;
        }
    }

    /// Takes one step, unless it failed too recently. Only an error that concerns every stream is returned.
    pub async fn turn(&self) -> Result<()> {
        let services = &self.object.services;
        if self.failure.lock().as_ref().is_some_and(|failure| services.ms_since(failure.at) < failure.retry_ms) {
            return Ok(());
        }
        let stepped = match &self.work {
            Work::Start => Box::pin(self.object.start()).await,
            Work::Poll => Box::pin(self.object.poll()).await,
            Work::Audit => Box::pin(self.object.audit()).await,
            Work::Sweep => Box::pin(self.object.sweep()).await,
            Work::Follow(follower) => Box::pin(follower.follow()).await,
        };
        match stepped {
            Ok(()) => self.succeed(),
            Err(_) if services.ctx.stop.is_cancelled() => {}
            Err(error) if error.is(ErrorKind::Transient) || is_refusal(&error) => self.fail(error),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Its standing error, if that should fail a `run --once`.
    pub fn verdict(&self) -> Result<()> {
        match &*self.failure.lock() {
            Some(Failure { error, .. }) if self.is_named() || !self.is_excusable(error) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    fn succeed(&self) {
        if self.failure.lock().take().is_none() {
            return;
        }
        let mut failing = self.health.lock();
        if failing.remove(self.name()) && failing.is_empty() {
            let services = &self.object.services;
            services.ctx.board.healed(&subject(self.stream()));
            if self.was_loaded() {
                services.status(self.stream(), |status| status.phase = self.object.settled_phase());
            }
        }
    }

    fn fail(&self, error: Error) {
        let (services, stream) = (&self.object.services, self.stream());
        let error = error.during(format!("could not read {stream}"));
        // The default is all that the token may read, so what it never could is no problem.
        let is_expected = is_refusal(&error) && !self.is_named() && !self.was_loaded() && !self.has_rows();
        if is_expected {
            services.ctx.board.update(|status| status.sources.remove(stream));
            tracing::debug!(stream, "left out: {error}");
        } else {
            self.health.lock().insert(self.name());
            services.status(stream, |status| status.phase = Phase::Failing);
            services.ctx.board.problem(&subject(stream), &error);
        }
        let polls = match (is_expected, is_refusal(&error)) {
            (true, _) => FORBIDDEN_POLLS,
            (false, true) => REFUSED_POLLS,
            (false, false) => 1,
        };
        let retry_ms = polls * self.object.chosen.poll_interval.ms();
        *self.failure.lock() = Some(Failure { error, at: services.now(), retry_ms });
    }

    fn is_excusable(&self, error: &Error) -> bool {
        error.is(ErrorKind::Denied) || error.is(ErrorKind::Refused) && !self.was_loaded() && !self.has_rows()
    }

    fn nap(&self) -> Duration {
        let nap = LONGEST_NAP.min(self.object.chosen.poll_interval.0);
        match self.work {
            // Waking shortly before a poll is due would make it early.
            Work::Poll => match self.object.until_poll_ms() {
                Some(left_ms @ 1..) if left_ms <= nap.as_millis() as i64 + CLOCK_ERROR_MS => {
                    Duration::from_millis(left_ms as u64)
                }
                _ => nap,
            },
            _ => nap,
        }
    }

    fn bell(&self) -> &Notify {
        match &self.work {
            Work::Poll => &self.object.bells.poll,
            Work::Audit => &self.object.bells.audit,
            Work::Start | Work::Sweep => &self.object.bells.pass,
            Work::Follow(follower) => &follower.bell,
        }
    }

    fn name(&self) -> &'static str {
        match self.work {
            Work::Start => "start",
            Work::Poll => "poll",
            Work::Audit => "audit",
            Work::Sweep => "sweep",
            Work::Follow(_) => "follow",
        }
    }

    fn follower(&self) -> Option<&Follower> {
        if let Work::Follow(follower) = &self.work { Some(follower) } else { None }
    }

    fn stream(&self) -> &str {
        self.follower().map_or(self.object.name(), Follower::name)
    }

    fn is_named(&self) -> bool {
        self.follower().map_or(self.object.must_be_read(), Follower::is_named)
    }

    fn was_loaded(&self) -> bool {
        self.follower().map_or(self.object.summary().loaded, Follower::is_loaded)
    }

    fn has_rows(&self) -> bool {
        self.follower().is_none() && self.object.summary().live > 0
    }
}

/// One thing is forbidden, absent or not switched on, and the rest can go on.
pub fn is_refusal(error: &Error) -> bool {
    error.is(ErrorKind::Denied) || error.is(ErrorKind::Refused)
}
