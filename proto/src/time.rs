//! Times as milliseconds and dates as days, both since 1970 in UTC, within the years 1 to 9999.

use std::fmt;
use std::ops::RangeInclusive;

use jiff::civil::{Date, DateTime};
use jiff::fmt::temporal::Pieces;
use jiff::{SignedDuration, Timestamp};

pub const DAY_MS: i64 = 86_400_000;
const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
/// 0001-01-01 to the end of 9999-12-31.
pub const TIME_RANGE: RangeInclusive<i64> = -62_135_596_800_000..=253_402_300_799_999;

/// The local clock.
pub fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

/// Reads epoch milliseconds or ISO 8601. Without an offset it is UTC, and without a time, midnight.
pub fn parse_time(text: &str) -> Option<i64> {
    let text = text.trim();
    let ms = if text.as_bytes().get(4) == Some(&b'-') {
        let (civil, offset_ms) = parse_iso(text)?;
        i64::try_from(civil.duration_since(EPOCH).as_nanos().div_euclid(1_000_000)).ok()? - offset_ms
    } else {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        fraction.bytes().all(|byte| byte.is_ascii_digit()).then_some(())?;
        whole.parse().ok()?
    };
    TIME_RANGE.contains(&ms).then_some(ms)
}

fn parse_iso(text: &str) -> Option<(DateTime, i64)> {
    let pieces = Pieces::parse(text).ok()?;
    let offset_ms = pieces.to_numeric_offset().map_or(0, |offset| i64::from(offset.seconds()) * 1000);
    Some((pieces.date().to_datetime(pieces.time().unwrap_or_default()), offset_ms))
}

/// The UTC day on which a time falls.
pub fn day_of(ms: i64) -> i32 {
    ms.div_euclid(DAY_MS) as i32
}

pub fn midnight_of(days: i32) -> i64 {
    i64::from(days) * DAY_MS
}

/// The calendar time in UTC.
pub fn civil(ms: i64) -> DateTime {
    EPOCH.saturating_add(SignedDuration::from_millis(ms))
}

pub fn civil_date(days: i32) -> Date {
    civil(midnight_of(days)).date()
}

/// `2026-01-05T09:00:00.120Z`. The width is fixed, so the texts sort as the times do.
pub fn iso(ms: i64) -> impl fmt::Display {
    fmt::from_fn(move |f| write!(f, "{:.3}Z", civil(ms)))
}
