//! Rate windows, the daily quota and their headers.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::tz::TimeZone;

use crate::clock::{self, Clock};
use crate::refusal::Refusal;
use crate::{Lane, Limits};

const TEN_SECONDS: Duration = Duration::from_secs(10);

/// The times of the calls admitted lately.
#[derive(Default)]
struct Window(VecDeque<Duration>);

impl Window {
    /// How long until a call fits, if it does not now.
    fn wait(&mut self, now: Duration, length: Duration, limit: u64) -> Option<Duration> {
        while self.0.pop_front_if(|at| *at + length <= now).is_some() {}
        (self.0.len() as u64 >= limit).then(|| self.0.front().map_or(length, |&first| first + length - now))
    }
}

pub(crate) struct Quota {
    pub limits: Limits,
    pub zone: TimeZone,
    general: Window,
    search: Window,
    associations: Window,
    /// Today's general calls, then its search and association calls.
    pub spent: [u64; 2],
    pub resets_at: i64,
}

pub(crate) fn too_many(policy: &str) -> Refusal {
    Refusal::bare(429, format!("You have reached your {} limit.", policy.to_lowercase()))
        .with("errorType", "RATE_LIMIT")
        .with("policyName", policy)
}

impl Quota {
    pub fn new(limits: Limits, zone: TimeZone) -> Self {
        let (general, search, associations) = Default::default();
        Self { limits, zone, general, search, associations, spent: [0; 2], resets_at: i64::MIN }
    }

    pub fn start_day(&mut self, now: i64) {
        if now >= self.resets_at {
            (self.spent, self.resets_at) = ([0; 2], clock::next_midnight(now, &self.zone));
        }
    }

    fn counter(lane: Lane, shared: bool) -> usize {
        usize::from(lane != Lane::General && !shared)
    }

    /// Counts a call, or refuses it and says how long to wait.
    pub fn admit(&mut self, lane: Lane, clock: &Clock, shared: bool) -> Result<(), (Refusal, Duration)> {
        let (counter, limits, now) = (Self::counter(lane, shared), self.limits, clock.uptime());
        if self.spent[counter] >= limits.daily {
            return Err((too_many("DAILY"), Duration::from_millis(self.resets_at.abs_diff(clock.now()))));
        }
        let rolling = "TEN_SECONDLY_ROLLING";
        let mut windows = match lane {
            Lane::Search => vec![(&mut self.search, Duration::from_secs(1), limits.searches_per_second, "SECONDLY")],
            Lane::Associations => {
                vec![(&mut self.associations, TEN_SECONDS, limits.associations_per_ten_seconds, rolling)]
            }
            Lane::General | Lane::OAuth => Vec::new(),
        };
        if counter == 0 {
            windows.push((&mut self.general, TEN_SECONDS, limits.per_ten_seconds, rolling));
        }
        for (window, length, limit, policy) in &mut windows {
            if let Some(wait) = window.wait(now, *length, *limit) {
                return Err((too_many(policy), wait));
            }
        }
        windows.into_iter().for_each(|(window, ..)| window.0.push_back(now));
        self.spent[counter] += 1;
        Ok(())
    }

    /// Spends general calls as another process with the same token would.
    pub fn spend_window(&mut self, calls: u64, clock: &Clock) {
        self.general.0.extend((0..calls).map(|_| clock.uptime()));
        self.spent[0] += calls;
    }

    pub fn headers(&self, lane: Lane, shared: bool, oauth: bool) -> Vec<(&'static str, String)> {
        let mut headers = Vec::new();
        let counter = Self::counter(lane, shared);
        if !oauth {
            headers.push(("x-hubspot-ratelimit-daily", self.limits.daily));
            headers
                .push(("x-hubspot-ratelimit-daily-remaining", self.limits.daily.saturating_sub(self.spent[counter])));
        }
        if counter == 0 && lane != Lane::Search {
            let most = self.limits.per_ten_seconds;
            headers.extend([
                ("x-hubspot-ratelimit-interval-milliseconds", 10_000),
                ("x-hubspot-ratelimit-max", most),
                ("x-hubspot-ratelimit-remaining", most.saturating_sub(self.general.0.len() as u64)),
                // Still sent, but not enforced.
                ("x-hubspot-ratelimit-secondly", most / 10),
                ("x-hubspot-ratelimit-secondly-remaining", (most / 10).saturating_sub(1)),
            ]);
        }
        headers.into_iter().map(|(name, value)| (name, value.to_string())).collect()
    }
}
