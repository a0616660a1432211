//! The day's calls: what the pipeline may spend, and what it has. No I/O, and the time is passed in.

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use spoke_proto::Error;
use spoke_proto::status::BudgetStatus;
use spoke_proto::time::DAY_MS;

use crate::paths::LaneKind;
use crate::{Demand, HubSpotSettings, Pace, Purpose};

/// The smallest limit that any account has. With OAuth, HubSpot does not say.
const ASSUMED_DAILY_LIMIT: u64 = 250_000;
/// For this long after midnight HubSpot may still be counting the day before.
const RESET_GRACE_MS: i64 = 5 * 60_000;
pub(crate) const ACCOUNT_SPENT: &str = "HubSpot says that the account's daily calls are used up";

/// What the headers say of one of the account's daily counters.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Counter {
    pub limit: u64,
    pub remaining: u64,
}

/// No such call may be made before `until_ms`.
#[derive(Debug)]
pub(crate) struct Spent {
    pub until_ms: i64,
    pub error: Error,
}

pub(crate) struct Budget {
    share: f64,
    fixed: Option<u64>,
    account_limit: u64,
    /// `None` until the account is known.
    zone: Option<TimeZone>,
    day: String,
    span_ms: Range<i64>,
    /// By instance: its day, and its calls on that day.
    elsewhere: BTreeMap<String, (String, u64)>,
    /// The general counter, then the one for searches and associations.
    counters: [Option<Counter>; 2],
    /// HubSpot has answered a DAILY 429.
    refused: bool,
    /// When `counters` and `refused` stop holding.
    believed_until_ms: i64,
    demands: BTreeMap<&'static str, Demand>,
    answers: BTreeMap<(&'static str, Option<u16>), u64>,
    spent: BTreeMap<Purpose, u64>,
}

impl Budget {
    pub fn new(settings: &HubSpotSettings) -> Self {
        Self {
            share: settings.daily_share,
            fixed: settings.daily_calls,
            account_limit: ASSUMED_DAILY_LIMIT,
            zone: None,
            day: String::new(),
            span_ms: 0..0,
            elsewhere: BTreeMap::new(),
            counters: [None; 2],
            refused: false,
            believed_until_ms: 0,
            demands: BTreeMap::new(),
            answers: BTreeMap::new(),
            spent: BTreeMap::new(),
        }
    }

    /// The account's zone and HubSpot's clock are known now. What was spent to learn them still counts.
    pub fn set_zone(&mut self, zone: TimeZone, now_ms: i64) {
        self.zone = Some(zone);
        (self.day, self.span_ms) = day_at(now_ms, self.zone());
        self.believed_until_ms = self.horizon(now_ms);
    }

    pub fn hear(&mut self, instance: &str, status: &BudgetStatus) {
        self.elsewhere.insert(instance.to_owned(), (status.day.clone(), status.spent.values().sum()));
    }

    /// Why a call for this purpose must wait, if it must.
    pub fn check(&mut self, purpose: Purpose, now_ms: i64) -> Result<(), Spent> {
        self.roll(now_ms);
        let allowed = self.allowed();
        // Bulk work leaves polls enough to go on, slowly, until midnight.
        let kept = if purpose.is_urgent() { 0 } else { (allowed as f64 * 0.1 * self.days_left(now_ms)) as u64 };
        let others = "Nothing is lost. To avoid it, find which apps use the account's calls.";
        let (until_ms, why, hint) = if self.refused {
            (self.believed_until_ms, ACCOUNT_SPENT.to_owned(), others)
        } else if self.account_left() == 0 {
            let why = "the account is down to the last tenth of its daily calls, which Spoke leaves to other apps";
            (self.believed_until_ms, why.to_owned(), others)
        } else if self.share_left() <= kept {
            let rest = if kept > 0 { ", but for those kept for polls" } else { "" };
            let why = format!("this pipeline's {allowed} calls for today are used up{rest}");
            (self.span_ms.end, why, "Nothing is lost. To avoid it, raise hubspot.daily_share or daily_calls.")
        } else {
            return Ok(());
        };
        let until = zoned(until_ms, self.zone()).strftime("%F %R %Z");
        let detail = format!("calls can go on at {until}, once the account's midnight has passed");
        Err(Spent { until_ms, error: Error::transient(why).detail(detail).hint(hint) })
    }

    pub fn charge(&mut self, purpose: Purpose, lane: LaneKind) {
        *self.spent.entry(purpose).or_default() += 1;
        if let Some(counter) = self.counter(lane) {
            counter.remaining = counter.remaining.saturating_sub(1);
        }
    }

    /// `status` is `None` if no answer came.
    pub fn count_answer(&mut self, lane: LaneKind, status: Option<u16>) {
        *self.answers.entry((lane.name(), status)).or_default() += 1;
    }

    /// Takes a reply's daily headers. Replies overtake each other, so the lowest figure holds.
    pub fn report(&mut self, lane: LaneKind, mut reported: Counter, now_ms: i64) {
        self.roll(now_ms);
        if lane == LaneKind::General {
            self.account_limit = reported.limit;
        }
        let counter = self.counter(lane);
        if let Some(known) = counter.filter(|known| known.limit == reported.limit) {
            reported.remaining = reported.remaining.min(known.remaining);
        }
        *counter = Some(reported);
    }

    /// After a DAILY 429.
    pub fn refuse_today(&mut self, now_ms: i64) -> Spent {
        self.roll(now_ms);
        self.refused = true;
        self.check(Purpose::Poll, now_ms).expect_err("the day is refused")
    }

    pub fn pace(&mut self, scheduler: &'static str, demand: Demand, now_ms: i64) -> Pace {
        self.roll(now_ms);
        self.demands.insert(scheduler, demand);
        let left = self.share_left().min(self.account_left()) as f64;
        // The first fifth is spent freely, since a run may end long before the day does. A twentieth of the rest is
        // not planned, for the calls that no scheduler foresees.
        if left > self.allowed() as f64 * 0.8 {
            return Pace::FULL;
        }
        self.demands.values().copied().sum::<Demand>().pace(left * 0.95 / self.days_left(now_ms))
    }

    pub fn status(&mut self, now_ms: i64) -> BudgetStatus {
        self.roll(now_ms);
        let mut status = BudgetStatus {
            day: self.day.clone(),
            resets_ms: self.span_ms.end,
            allowed: self.allowed(),
            spent: self.spent.iter().map(|(purpose, calls)| (purpose.name().to_owned(), *calls)).collect(),
            spent_elsewhere: self.spent_elsewhere(),
            ..BudgetStatus::default()
        };
        for (&(lane, answer), &calls) in &self.answers {
            let answer = answer.map_or_else(|| "none".to_owned(), |code| code.to_string());
            status.calls.entry(lane.to_owned()).or_default().insert(answer, calls);
        }
        status
    }

    fn roll(&mut self, now_ms: i64) {
        // Only forwards, or a small correction of the clock at midnight would wipe the count.
        if now_ms >= self.span_ms.end {
            (self.day, self.span_ms) = day_at(now_ms, self.zone());
            if self.zone.is_some() {
                self.spent.clear();
            }
        }
        if now_ms >= self.believed_until_ms {
            (self.counters, self.refused, self.believed_until_ms) = ([None; 2], false, self.horizon(now_ms));
        }
    }

    fn zone(&self) -> TimeZone {
        self.zone.clone().unwrap_or(TimeZone::UTC)
    }

    fn horizon(&self, now_ms: i64) -> i64 {
        Some(self.span_ms.start + RESET_GRACE_MS).filter(|grace| now_ms < *grace).unwrap_or(self.span_ms.end)
    }

    fn counter(&mut self, lane: LaneKind) -> &mut Option<Counter> {
        &mut self.counters[usize::from(lane != LaneKind::General)]
    }

    fn allowed(&self) -> u64 {
        self.fixed.unwrap_or((self.account_limit as f64 * self.share).ceil() as u64)
    }

    fn spent_elsewhere(&self) -> u64 {
        self.elsewhere.values().filter(|(day, _)| *day == self.day).map(|(_, calls)| calls).sum()
    }

    fn share_left(&self) -> u64 {
        self.allowed().saturating_sub(self.spent.values().sum::<u64>() + self.spent_elsewhere())
    }

    fn account_left(&self) -> u64 {
        let above_last_tenth = |counter: &Counter| counter.remaining.saturating_sub(counter.limit.div_ceil(10));
        self.counters.iter().flatten().map(above_last_tenth).min().unwrap_or(u64::MAX)
    }

    fn days_left(&self, now_ms: i64) -> f64 {
        (self.span_ms.end - now_ms) as f64 / DAY_MS as f64
    }
}

fn zoned(ms: i64, zone: TimeZone) -> ZonedDateTime {
    Timestamp::from_millisecond(ms).unwrap_or_default().to_zoned_datetime(zone)
}

/// The date, and its span, which is not always 24 hours.
fn day_at(now_ms: i64, zone: TimeZone) -> (String, Range<i64>) {
    let date = zoned(now_ms, zone.clone()).date();
    let start =
        |date: jiff::civil::Date| date.to_zoned_datetime(zone.clone()).ok().map(|at| at.timestamp().as_millisecond());
    let end = date.tomorrow().ok().and_then(start);
    (date.to_string(), start(date).unwrap_or(now_ms)..end.unwrap_or(now_ms + DAY_MS))
}

#[cfg(test)]
mod tests {
    use spoke_proto::time::parse_time;

    use super::*;

    fn at(time: &str) -> i64 {
        parse_time(&format!("2027-01-{time}-05:00")).unwrap()
    }

    fn in_new_york(daily_calls: Option<u64>, now_ms: i64) -> Budget {
        let mut budget = Budget::new(&HubSpotSettings { daily_calls, ..HubSpotSettings::default() });
        budget.set_zone(TimeZone::get("America/New_York").unwrap(), now_ms);
        budget
    }

    fn spend_all(budget: &mut Budget, purpose: Purpose, now_ms: i64) -> (u64, i64) {
        let mut calls = 0;
        loop {
            match budget.check(purpose, now_ms) {
                Ok(()) => budget.charge(purpose, LaneKind::General),
                Err(spent) => return (calls, spent.until_ms),
            }
            calls += 1;
        }
    }

    #[test]
    fn a_load_leaves_polls_some_and_all_returns_at_the_accounts_midnight() {
        let (noon, midnight) = (at("02T12:00"), at("03T00:00"));
        let mut budget = in_new_york(Some(1000), noon);
        assert_eq!(spend_all(&mut budget, Purpose::Load, noon), (950, midnight));
        assert_eq!(spend_all(&mut budget, Purpose::Poll, noon), (50, midnight));
        assert_eq!(spend_all(&mut budget, Purpose::Poll, midnight).0, 1000);
    }

    #[test]
    fn other_processes_count_once_and_only_today() {
        let noon = at("02T12:00");
        let (mut budget, mut writer, mut old) =
            (in_new_york(Some(100), noon), in_new_york(Some(40), noon), in_new_york(Some(9), noon - DAY_MS));
        spend_all(&mut writer, Purpose::Poll, noon);
        spend_all(&mut old, Purpose::Poll, noon - DAY_MS);
        budget.hear("writer", &writer.status(noon));
        budget.hear("writer", &writer.status(noon));
        budget.hear("old", &old.status(noon - DAY_MS));
        assert_eq!(spend_all(&mut budget, Purpose::Poll, noon).0, 60);
    }

    #[test]
    fn the_share_follows_the_limit_and_the_last_tenth_is_left() {
        let noon = at("02T12:00");
        let mut budget = in_new_york(None, noon);
        assert_eq!(budget.status(noon).allowed, 62_500);
        budget.report(LaneKind::General, Counter { limit: 1_000_000, remaining: 100_020 }, noon);
        budget.report(LaneKind::General, Counter { limit: 1_000_000, remaining: 100_025 }, noon);
        assert_eq!(budget.status(noon).allowed, 250_000);
        assert_eq!(spend_all(&mut budget, Purpose::Poll, noon), (20, at("03T00:00")));
    }

    #[test]
    fn a_late_reset_costs_minutes_and_not_a_day() {
        let mut budget = in_new_york(None, at("02T23:00"));
        budget.refuse_today(at("02T23:00"));
        assert_eq!(budget.check(Purpose::Poll, at("02T23:30")).unwrap_err().until_ms, at("03T00:00"));
        budget.refuse_today(at("03T00:00"));
        assert_eq!(budget.check(Purpose::Poll, at("03T00:00")).unwrap_err().until_ms, at("03T00:05"));
        assert!(budget.check(Purpose::Poll, at("03T00:05")).is_ok());
    }

    #[test]
    fn schedulers_share_what_is_left_of_the_day() {
        let noon = at("02T12:00");
        let mut budget = in_new_york(Some(1000), noon);
        assert_eq!(budget.pace("objects", Demand { busy: 1e6, ..Demand::default() }, noon), Pace::FULL);
        (0..500).for_each(|_| budget.charge(Purpose::Load, LaneKind::General));
        let sweeps = Demand { sweeps: 950.0, ..Demand::default() };
        assert_eq!(budget.pace("objects", sweeps, noon).sweeps, 1.0);
        assert_eq!(budget.pace("listings", sweeps, noon).sweeps, 2.0);
    }
}
