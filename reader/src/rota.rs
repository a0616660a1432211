//! Spreading a sweep's calls evenly over its interval, by HubSpot's clock. No I/O.

use serde::{Deserialize, Serialize};

/// As many calls as the sweep takes.
pub const ALL: u64 = u64::MAX;

/// One round of a sweep.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Rota {
    started_ms: i64,
    worked_ms: i64,
    done: u64,
}

impl Rota {
    pub fn starting(started_ms: i64) -> Self {
        Self { started_ms, worked_ms: started_ms, done: 0 }
    }

    /// How many calls are due now, of about `calls` in the round.
    pub fn due(&self, now_ms: i64, interval_ms: i64, calls: u64) -> u64 {
        let elapsed = (now_ms - self.started_ms).max(0);
        if elapsed >= interval_ms {
            return ALL;
        }
        ((i128::from(calls) * i128::from(elapsed) / i128::from(interval_ms)) as u64).saturating_sub(self.done)
    }

    #[must_use]
    pub fn after(self, calls: u64, now_ms: i64) -> Self {
        if calls == 0 { self } else { Self { worked_ms: now_ms, done: self.done + calls, ..self } }
    }

    /// The round that follows, when this one was ended by work that began at `now_ms`.
    #[must_use]
    pub fn next(self, now_ms: i64, interval_ms: i64) -> Self {
        Self::starting(if self.done == 0 {
            now_ms
        } else if now_ms - self.worked_ms >= interval_ms {
            // What this round read before the pause is already overdue.
            now_ms - interval_ms
        } else {
            now_ms.min(self.started_ms + interval_ms)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_spread_over_the_interval() {
        let rota = Rota::starting(1000);
        assert_eq!([1009, 1010, 1055, 1100].map(|now| rota.due(now, 100, 10)), [0, 1, 5, ALL]);
        assert_eq!(rota.after(5, 1055).due(1070, 100, 10), 2);
    }

    #[test]
    fn a_pause_of_a_whole_interval_is_followed_by_one_whole_round() {
        let half_done = Rota::starting(0).after(5, 50);
        let again = half_done.next(900, 100);
        assert_eq!(again.due(900, 100, 10), ALL);
        assert_eq!(again.next(900, 100).due(900, 100, 10), 0);
    }
}
