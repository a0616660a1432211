//! HubSpot's clock, from the `Date` header of its replies. The local clock may be minutes off.

use std::time::{Duration, Instant};

use spoke_proto::time;
use tokio::sync::watch;

/// The header leaves out fractions of a second.
const RESOLUTION_MS: i64 = 1000;

#[derive(Clone, Copy)]
struct Reading {
    ms: i64,
    at: Instant,
    from_hubspot: bool,
}

impl Reading {
    fn ms_at(&self, instant: Instant) -> i64 {
        self.ms + instant.saturating_duration_since(self.at).as_millis() as i64
    }
}

/// It errs on the early side, by up to a second and one reply's travel, which is the safe side for a cursor.
pub(crate) struct Clock(watch::Sender<Reading>);

impl Clock {
    pub fn new() -> Self {
        Self(watch::Sender::new(Reading { ms: time::now_ms(), at: Instant::now(), from_hubspot: false }))
    }

    pub fn now_ms(&self) -> i64 {
        self.0.borrow().ms_at(Instant::now())
    }

    /// Takes the date of a reply that has just arrived. Returns how far the clock leapt ahead.
    pub fn observe(&self, date_ms: i64, sent: Instant) -> Duration {
        let (now, mut leap) = (Instant::now(), 0);
        self.0.send_if_modified(|reading| {
            let behind = date_ms - reading.ms_at(now);
            // A call sent before the last reading was taken says nothing against it.
            let ahead = sent >= reading.at && reading.ms_at(sent) >= date_ms + RESOLUTION_MS;
            let correct = behind > 0 || ahead || !reading.from_hubspot;
            if correct {
                leap = if reading.from_hubspot { behind.max(0) } else { 0 };
                *reading = Reading { ms: date_ms, at: now, from_hubspot: true };
            }
            correct
        });
        Duration::from_millis(leap as u64)
    }

    pub async fn sleep_until(&self, ms: i64) {
        let mut corrections = self.0.subscribe();
        while let Ok(left @ 1..) = u64::try_from(ms.saturating_sub(self.now_ms())) {
            let _ = tokio::time::timeout(Duration::from_millis(left), corrections.changed()).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_jumps_both_ways_and_ignores_a_slow_reply() {
        let (clock, early) = (Clock::new(), Instant::now());
        let near = |ms: i64| (ms..ms + 60_000).contains(&clock.now_ms());
        assert_eq!(clock.observe(1_000_000, Instant::now()), Duration::ZERO);
        assert!(near(1_000_000));
        assert!(clock.observe(9_000_000, Instant::now()) > Duration::from_secs(7_000));
        clock.observe(1_000_000, early);
        assert!(near(9_000_000));
        clock.observe(5_000_000, Instant::now());
        assert!(near(5_000_000));
    }
}
