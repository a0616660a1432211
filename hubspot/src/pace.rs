//! How much periodic work must slow for the day's calls to last until midnight.

use std::time::Duration;

/// Slowing beyond this makes no difference within a day.
const SLOWEST: f64 = 100_000.0;

/// The calls that a day would take at the configured intervals.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Demand {
    /// Link sweeps, full sweeps and listings that are read whole.
    pub sweeps: f64,
    /// Polls of what has not changed lately.
    pub quiet: f64,
    /// Polls of what has, with the reads that follow them.
    pub busy: f64,
}

/// What to multiply each kind's interval by: 1 while the budget is enough. It changes, so ask again at every turn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    pub sweeps: f64,
    pub quiet: f64,
    pub busy: f64,
}

impl Pace {
    pub const FULL: Self = Self { sweeps: 1.0, quiet: 1.0, busy: 1.0 };
}

impl Demand {
    /// The calls in a day of something that takes `calls` each time.
    pub fn daily(calls: f64, every: Duration) -> f64 {
        calls * 86_400.0 / every.as_secs_f64().max(0.001)
    }

    /// Sweeps slow first, to an eighth, then quiet polls, then busy ones. Each keeps a part, so that the copy converges.
    pub fn pace(self, calls_a_day: f64) -> Pace {
        let least_sweeps = (self.sweeps / 8.0).min(calls_a_day * 0.2);
        let least_quiet = self.quiet.min(calls_a_day * 0.2);
        let busy = self.busy.min(calls_a_day - least_sweeps - least_quiet);
        let quiet = self.quiet.min(calls_a_day - least_sweeps - busy);
        let sweeps = self.sweeps.min(calls_a_day - busy - quiet);
        let factor = |wanted: f64, given: f64| if given + 0.5 >= wanted { 1.0 } else { (wanted / given).min(SLOWEST) };
        Pace { sweeps: factor(self.sweeps, sweeps), quiet: factor(self.quiet, quiet), busy: factor(self.busy, busy) }
    }
}

impl std::iter::Sum for Demand {
    fn sum<I: Iterator<Item = Self>>(demands: I) -> Self {
        demands.fold(Self::default(), |a, b| Self {
            sweeps: a.sweeps + b.sweeps,
            quiet: a.quiet + b.quiet,
            busy: a.busy + b.busy,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sweeps_slow_first_then_quiet_then_busy() {
        let demand = Demand { sweeps: 30_000.0, quiet: 50_000.0, busy: 10_000.0 };
        assert_eq!(demand.pace(90_000.0), Pace { sweeps: 1.0, quiet: 1.0, busy: 1.0 });
        assert_eq!(demand.pace(75_000.0), Pace { sweeps: 2.0, quiet: 1.0, busy: 1.0 });
        assert_eq!(demand.pace(26_250.0), Pace { sweeps: 8.0, quiet: 4.0, busy: 1.0 });
        assert_eq!(demand.pace(10_000.0), Pace { sweeps: 15.0, quiet: 25.0, busy: 10.0 / 6.0 });
        assert_eq!(demand.pace(0.0), Pace { sweeps: SLOWEST, quiet: SLOWEST, busy: SLOWEST });
    }
}
