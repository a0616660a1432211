//! The account's clock, and times as HubSpot writes them. A time is epoch milliseconds.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::tz::TimeZone;

pub(crate) const DAY: i64 = 86_400_000;

pub(crate) struct Clock {
    reading: i64,
    running_since: Option<Instant>,
    started: Instant,
    skipped: Duration,
}

impl Clock {
    pub fn new(start: Option<i64>, frozen: bool) -> Self {
        let started = Instant::now();
        let reading = start.unwrap_or_else(|| Timestamp::now().as_millisecond());
        Self { reading, running_since: (!frozen).then_some(started), started, skipped: Duration::ZERO }
    }

    pub fn now(&self) -> i64 {
        self.reading + self.running_since.map_or(0, |since| since.elapsed().as_millis() as i64)
    }

    /// Real time plus every advance. Rate windows slide on this, so that a frozen clock does not block calls for ever.
    pub fn uptime(&self) -> Duration {
        self.started.elapsed() + self.skipped
    }

    pub fn advance(&mut self, by: Duration) {
        self.reading += by.as_millis() as i64;
        self.skipped += by;
    }

    pub fn set_frozen(&mut self, frozen: bool) {
        self.reading = self.now();
        self.running_since = (!frozen).then(Instant::now);
    }
}

pub(crate) fn timestamp(time: i64) -> Timestamp {
    Timestamp::from_millisecond(time).unwrap_or(Timestamp::MAX)
}

/// `2026-01-05T09:00:00.120Z`. HubSpot's times have milliseconds.
pub(crate) fn iso(time: i64) -> String {
    let Ok(date) = Timestamp::from_millisecond(time).map(|time| TimeZone::UTC.to_datetime(time).date()) else {
        return time.to_string();
    };
    let of_day = time.rem_euclid(DAY);
    let (year, month, day) = (date.year(), date.month(), date.day());
    let (hour, minute, second, milli) = (of_day / 3_600_000, of_day / 60_000 % 60, of_day / 1000 % 60, of_day % 1000);
    format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{milli:03}Z")
}

/// A date property's value.
pub(crate) fn date(time: i64, as_epoch: bool) -> String {
    let midnight = time - time.rem_euclid(DAY);
    if as_epoch { midnight.to_string() } else { iso(midnight).chars().take(10).collect() }
}

/// Reads epoch milliseconds, an ISO time or a date.
pub(crate) fn parse(text: &str) -> Option<i64> {
    if let Ok(time) = text.parse() {
        return Some(time);
    }
    let full = if text.len() == 10 { format!("{text}T00:00:00Z") } else { text.into() };
    full.parse::<Timestamp>().ok().map(|time| time.as_millisecond())
}

pub(crate) fn next_midnight(now: i64, zone: &TimeZone) -> i64 {
    let midnight = timestamp(now).to_zoned_datetime(zone.clone()).tomorrow().and_then(|day| day.start_of_day());
    midnight.map_or(i64::MAX, |midnight| midnight.timestamp().as_millisecond())
}
