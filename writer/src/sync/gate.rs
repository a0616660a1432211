//! Decides whether waiting changes are too many to send without a person's word.

use serde::{Deserialize, Serialize};

use super::settings::{Limit, Percent};

/// A model commits its removals in larger batches than this, so the first batch of a mass removal is always held.
const MANY_REMOVALS: u64 = 10_000;
const WINDOW_MS: i64 = 3_600_000;

impl Limit {
    pub(super) fn is_passed_by(&self, changes: u64, records: u64) -> bool {
        match self {
            Self::Rows(rows) => changes > *rows,
            Self::Share(Percent(percent)) => changes as f64 * 100.0 > records as f64 * percent,
        }
    }
}

/// Removals sent lately without approval, so that a mass removal that arrives slowly still adds up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecentRemovals {
    since_ms: i64,
    count: u64,
}

impl RecentRemovals {
    fn within_window(self, now_ms: i64) -> Self {
        if now_ms - self.since_ms < WINDOW_MS { self } else { Self { since_ms: now_ms, count: 0 } }
    }

    pub fn add(&mut self, removals: u64, now_ms: i64) {
        *self = self.within_window(now_ms);
        self.count += removals;
    }

    /// `records` still counts those that are waiting to be removed.
    pub fn holds(self, limit: Option<&Limit>, waiting: u64, records: u64, now_ms: i64) -> bool {
        let recent = self.within_window(now_ms).count;
        let (removals, records) = (waiting + recent, records + recent);
        waiting > 0
            && match limit {
                Some(limit) => limit.is_passed_by(removals, records),
                None => {
                    removals > MANY_REMOVALS
                        || (removals > 10 && removals * 10 > records)
                        || (removals > 1 && removals * 2 > records)
                }
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_holds_an_unusual_share() {
        let holds = |waiting, records| RecentRemovals::default().holds(None, waiting, records, WINDOW_MS);
        for (waiting, records) in [(3, 3), (9, 10), (11, 100), (10_001, 5_000_000)] {
            assert!(holds(waiting, records), "{waiting} of {records}");
        }
        for (waiting, records) in [(0, 0), (1, 3), (10, 40), (100, 1000)] {
            assert!(!holds(waiting, records), "{waiting} of {records}");
        }
    }

    #[test]
    fn slow_removals_add_up_for_an_hour() {
        let mut recent = RecentRemovals::default();
        recent.add(90, WINDOW_MS);
        assert!(recent.holds(None, 20, 910, WINDOW_MS + 1000));
        assert!(!recent.holds(None, 20, 910, 2 * WINDOW_MS));
        assert!(!recent.holds(Some(&Limit::Share(Percent(50.0))), 20, 910, WINDOW_MS + 1000));
    }
}
