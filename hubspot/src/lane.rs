//! A lane queues the calls that share one of HubSpot's short limits.
//!
//! A window guards the limit and lets a short job go out as one burst. Alone it would make a long job a row of
//! bursts, each followed by seconds in which polls and other apps find no room. So once bulk work has filled the
//! window, governor spaces it evenly. Governor could not do both, since its burst adds to its rate.

mod window;

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use governor::clock::Clock;
use governor::{Quota, RateLimiter};
use parking_lot::Mutex;
use tokio::sync::Notify;
use window::{Ticket, Window};

use crate::Purpose;

pub(crate) struct Lane {
    gate: Mutex<Gate>,
    changed: Notify,
    /// A call queues behind those of its purpose, then behind one call at most of each other purpose.
    by_purpose: [tokio::sync::Mutex<()>; Purpose::COUNT],
    urgent: tokio::sync::Mutex<()>,
    bulk: tokio::sync::Mutex<()>,
}

/// A call's place in the window. Drop it when the reply begins, or when the call is given up.
pub(crate) struct Permit<'a> {
    lane: &'a Lane,
    ticket: Ticket,
}

impl Lane {
    pub fn new(limit: usize, span: Duration) -> Self {
        Self {
            gate: Mutex::new(Gate::new(Window::new(limit, span), Default::default())),
            changed: Notify::new(),
            by_purpose: Default::default(),
            urgent: Default::default(),
            bulk: Default::default(),
        }
    }

    /// `side` marks a call that has passed through a lane of its own before this one.
    pub async fn enter(&self, purpose: Purpose, side: bool) -> Permit<'_> {
        let urgent = purpose.is_urgent();
        let _first_of_purpose = self.by_purpose[purpose as usize].lock().await;
        let _first = if urgent { &self.urgent } else { &self.bulk }.lock().await;
        loop {
            let changed = self.changed.notified();
            let admission = self.gate.lock().admit(urgent, side, Instant::now());
            match admission {
                Ok(ticket) => return Permit { lane: self, ticket },
                Err(until) => drop(tokio::time::timeout_at(until.into(), changed).await),
            }
        }
    }

    pub fn set_limit(&self, limit: usize, span: Duration) {
        self.change(|gate| gate.set_limit(limit, span));
    }

    /// After a 429: nothing goes for a while, and then bulk work is spaced.
    pub fn pause(&self, pause: Duration) {
        self.change(|gate| gate.pause(Instant::now() + pause));
    }

    /// HubSpot's clock has leapt, as after this machine slept, and its windows with it.
    pub fn forget(&self) {
        self.change(Gate::forget);
    }

    fn change(&self, change: impl FnOnce(&mut Gate)) {
        change(&mut self.gate.lock());
        self.changed.notify_waiters();
    }
}

impl Permit<'_> {
    /// What the reply's headers say has been used, by anyone.
    pub fn report(&self, used: usize) {
        self.lane.change(|gate| gate.window.report(self.ticket, used, Instant::now()));
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.lane.change(|gate| gate.window.answer(self.ticket, Instant::now()));
    }
}

type Spacer<C> = RateLimiter<
    governor::state::NotKeyed,
    governor::state::InMemoryState,
    C,
    governor::middleware::NoOpMiddleware<<C as Clock>::Instant>,
>;

/// The lane's decisions. Tests give governor a clock of their own.
struct Gate<C: Clock = governor::clock::DefaultClock> {
    window: Window,
    clock: C,
    spacer: Spacer<C>,
    spaced_until: Option<Instant>,
    paused_until: Option<Instant>,
}

impl<C: Clock + Clone> Gate<C> {
    fn new(window: Window, clock: C) -> Self {
        Self { spacer: spacer(&window, &clock), window, clock, spaced_until: None, paused_until: None }
    }

    /// A ticket, or when to ask again.
    fn admit(&mut self, urgent: bool, side: bool, now: Instant) -> Result<Ticket, Instant> {
        if let Some(until) = self.paused_until.filter(|until| *until > now) {
            return Err(until);
        }
        let mut wait = self.window.full_until(urgent, now);
        if !urgent {
            if wait.is_none() && self.spaced_until.is_some_and(|until| until > now) && !side {
                wait = self.spacer.check().err().map(|later| now + later.wait_time_from(self.clock.now()));
            }
            if let Some(until) = wait {
                self.spaced_until = Some(until + self.window.span);
            }
        }
        wait.map_or_else(|| Ok(self.window.admit(side)), Err)
    }

    fn set_limit(&mut self, limit: usize, span: Duration) {
        if (limit, span) != (self.window.limit, self.window.span) {
            (self.window.limit, self.window.span) = (limit, span);
            self.spacer = spacer(&self.window, &self.clock);
        }
    }

    fn pause(&mut self, until: Instant) {
        self.paused_until = self.paused_until.max(Some(until));
        self.spaced_until = Some(until + self.window.span);
    }

    fn forget(&mut self) {
        self.window.forget();
        (self.spaced_until, self.paused_until) = (None, None);
    }
}

fn spacer<C: Clock + Clone>(window: &Window, clock: &C) -> Spacer<C> {
    let calls = u32::try_from(window.bulk_limit()).unwrap_or(u32::MAX);
    let period = (window.span / calls).max(Duration::from_nanos(1));
    let burst = NonZeroU32::MIN.saturating_add(calls / 20);
    let quota = Quota::with_period(period).expect("the period is not zero").allow_burst(burst);
    RateLimiter::direct_with_clock(quota, clock.clone())
}

#[cfg(test)]
mod tests;
