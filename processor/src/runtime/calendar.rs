//! Functions of times in zones.

use std::sync::Arc;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use serde_json::json;
use spoke_proto::time::{DAY_MS, TIME_RANGE, civil};

use super::{Arguments, Function, Outcome, failure};

pub const PARTS: [&str; 12] =
    ["year", "isoyear", "quarter", "month", "week", "day", "doy", "dow", "isodow", "hour", "minute", "second"];
/// Windows are counted from 2001-01-01, which begins a year and is a Monday.
const ORIGIN_MS: i64 = 11_323 * DAY_MS;

pub(super) const FUNCTIONS: &[(&str, Function)] = &[
    ("to_local", |a| Ok(to_local(time(a, 0)?, &*zone_at(a)?)?.into())),
    ("from_local", |a| Ok(from_local(time(a, 0)?, &*zone_at(a)?)?.into())),
    ("local_date", |a| Ok((to_local(time(a, 0)?, &*zone_at(a)?)?.div_euclid(DAY_MS) * DAY_MS).into())),
    ("add_months", |a| Ok(shift(time(a, 0)?, size(a, 1)?, 1)?.into())),
    ("tumble", |a| Ok(window_start(time(a, 0)?, size(a, 2)?, &*zone_at(a)?)?.into())),
    ("hop", hop),
    ("date_part", part),
    ("date_diff", difference),
];

/// Months, then milliseconds.
type Size = (i64, i64);

pub fn out_of_range() -> rusqlite::Error {
    failure("a time is outside the years 1 to 9999")
}

pub fn zone(name: &str) -> Option<TimeZone> {
    TimeZone::get(name).ok()
}

pub fn unit_size(unit: &str) -> Option<Size> {
    Some(match unit.to_lowercase().trim_end_matches('s') {
        "year" => (12, 0),
        "quarter" => (3, 0),
        "month" => (1, 0),
        "week" => (0, 7 * DAY_MS),
        "day" => (0, DAY_MS),
        "hour" => (0, 3_600_000),
        "minute" => (0, 60_000),
        "second" => (0, 1000),
        "millisecond" => (0, 1),
        _ => return None,
    })
}

fn time(arguments: &Arguments, at: usize) -> Outcome<i64> {
    Some(arguments.whole(at)?).filter(|ms| TIME_RANGE.contains(ms)).ok_or_else(out_of_range)
}

fn size(arguments: &Arguments, at: usize) -> Outcome<Size> {
    Ok((arguments.whole(at)?, arguments.whole(at + 1)?))
}

/// The second argument.
fn zone_at(arguments: &Arguments) -> Outcome<Arc<TimeZone>> {
    arguments.0.get_or_create_aux(1, |name| name.as_str().ok().and_then(zone).ok_or("a time zone is not known"))
}

/// A wall clock is held as the milliseconds that it would be in UTC.
fn wall_ms(clock: DateTime) -> i64 {
    clock.duration_since(civil(0)).as_millis() as i64
}

fn to_local(ms: i64, zone: &TimeZone) -> Outcome<i64> {
    // jiff's instants end a day before its calendar, and 9999-12-31 is a common way to say "never".
    let instant =
        Timestamp::from_millisecond(ms.min(Timestamp::MAX.as_millisecond() - 1000)).map_err(|_| out_of_range())?;
    Ok(ms + i64::from(zone.to_offset(instant).seconds()) * 1000)
}

fn from_local(wall: i64, zone: &TimeZone) -> Outcome<i64> {
    let near = wall.min(TIME_RANGE.end() - 3 * DAY_MS);
    Ok(zone.to_timestamp(civil(near)).map_err(|_| out_of_range())?.as_millisecond() + (wall - near))
}

/// Moves a wall clock. The 31st plus a month is the end of a shorter month.
fn shift(wall: i64, (months, ms): Size, times: i64) -> Outcome<i64> {
    let moved = Span::new().try_months(months * times).and_then(|months| civil(wall).checked_add(months));
    Ok(wall_ms(moved.map_err(|_| out_of_range())?) + ms * times)
}

fn is_calendar((_, ms): Size) -> bool {
    ms % DAY_MS == 0
}

fn floor_wall(wall: i64, (months, ms): Size) -> Outcome<i64> {
    if months == 0 {
        return Ok(wall - (wall - ORIGIN_MS).rem_euclid(ms));
    }
    let clock = civil(wall);
    let elapsed = (i64::from(clock.year()) - 2001) * 12 + i64::from(clock.month()) - 1;
    shift(ORIGIN_MS, (months, 0), elapsed.div_euclid(months))
}

fn window_start(ms: i64, size: Size, zone: &TimeZone) -> Outcome<i64> {
    let wall = to_local(ms, zone)?;
    let start = floor_wall(wall, size)?;
    let same_offset = ms - (wall - start);
    // When the clocks go back, the repeated hour is two windows. A day is one, however long it lasts.
    if !is_calendar(size) && to_local(same_offset, zone)? == start {
        return Ok(same_offset);
    }
    Ok(from_local(start, zone)?.min(ms))
}

fn hop(arguments: &Arguments) -> Outcome {
    let (ms, zone, slide, length) =
        (time(arguments, 0)?, zone_at(arguments)?, size(arguments, 2)?, size(arguments, 4)?);
    let mut windows = Vec::new();
    let mut start = window_start(ms, slide, &zone)?;
    loop {
        let end = if is_calendar(length) {
            from_local(shift(to_local(start, &zone)?, length, 1)?, &zone)?
        } else {
            start + length.1
        };
        if end <= ms {
            return Ok(json!(windows).to_string().into());
        }
        windows.push([start, end]);
        start = window_start(start - 1, slide, &zone)?;
    }
}

fn part(arguments: &Arguments) -> Outcome {
    let clock = civil(to_local(time(arguments, 0)?, &*zone_at(arguments)?)?);
    let part: i16 = match arguments.text(2)? {
        "year" => clock.year(),
        "isoyear" => clock.iso_week_date().year(),
        "doy" => clock.day_of_year(),
        "quarter" => ((clock.month() + 2) / 3).into(),
        "month" => clock.month().into(),
        "week" => clock.iso_week_date().week().into(),
        "day" => clock.day().into(),
        "dow" => clock.weekday().to_sunday_zero_offset().into(),
        "isodow" => clock.weekday().to_monday_one_offset().into(),
        "hour" => clock.hour().into(),
        "minute" => clock.minute().into(),
        _ => clock.second().into(),
    };
    Ok(part.into())
}

/// The whole units that have passed from the first time to the second.
fn difference(arguments: &Arguments) -> Outcome {
    let (from, to, (months, ms)) = (time(arguments, 0)?, time(arguments, 1)?, size(arguments, 2)?);
    if months == 0 {
        return Ok(((to - from) / ms).into());
    }
    let passed = civil(from).until((jiff::Unit::Month, civil(to))).map_err(|_| out_of_range())?;
    Ok((i64::from(passed.get_months()) / months).into())
}
