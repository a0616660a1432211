//! Functions of dates, times and zones.

use spoke_proto::names::did_you_mean;
use spoke_proto::time::DAY_MS;
use sqlparser::tokenizer::Span;

use super::error::{Checked, fault};
use super::functions::wrong_count;
use super::operators::arithmetic;
use super::term::{Node, Term};
use super::types::{as_text, coerce, convert, interval, literal, now};
use crate::runtime::Ty::{Date, Integer, Interval, Number, Text, Time};
use crate::runtime::calendar::{PARTS, unit_size, zone};

pub const NAMES: [&str; 15] = [
    "now",
    "current_timestamp",
    "current_date",
    "today",
    "date",
    "datetime",
    "strftime",
    "julianday",
    "unixepoch",
    "date_trunc",
    "date_part",
    "date_diff",
    "tumble",
    "to_local",
    "from_local",
];
const MAX_HOPS: i64 = 1000;

pub fn call(name: &str, arguments: Vec<Term>, span: Span) -> Checked<Term> {
    let names_zone = |term: &Term| term.quoted().is_none_or(|name| zone(name).is_some());
    let time = |term: &Term| coerce(term.clone(), Time);
    Ok(match (name, arguments.as_slice()) {
        ("now" | "current_timestamp", []) => now(),
        ("current_date" | "today", rest @ ([] | [_])) => Term::call(Date, "spoke_local_date", [now(), zone_in(rest)?]),
        ("date", [at, rest @ ..]) if rest.len() < 2 && rest.iter().all(names_zone) => {
            let at = as_time(at)?;
            if at.ty == Date { at } else { Term::call(Date, "spoke_local_date", [at, zone_in(rest)?]) }
        }
        ("date", [at, modifiers @ ..]) => convert(modified(at, modifiers)?, Date, true)?,
        ("datetime", [at, modifiers @ ..]) => modified(at, modifiers)?,
        ("strftime", [format, at, modifiers @ ..]) => {
            check_in_sqlite("select strftime(?1, '2027-01-31')", format, "a format of strftime")?;
            Term::call(Text, "strftime", [format.clone(), as_text(modified(at, modifiers)?)?])
        }
        ("unixepoch", [at, modifiers @ ..]) => {
            Term::form(Integer, "unixepoch({})", [as_text(modified(at, modifiers)?)?])
        }
        ("julianday", [at, modifiers @ ..]) => {
            let days = arithmetic(modified(at, modifiers)?.retyped(Integer), '/', Term::whole(Integer, DAY_MS))?;
            arithmetic(days, '+', literal("2440587.5", Number, span)?)?
        }
        ("date_trunc", [unit, at, rest @ ..]) if rest.len() < 2 => window_start(at, unit_of(unit)?, rest)?,
        ("tumble", [at, size, rest @ ..]) if rest.len() < 2 => window_start(at, size_of(size)?, rest)?,
        ("date_part", [field, at, rest @ ..]) if rest.len() < 2 => part(field.clone(), at.clone(), zone_in(rest)?)?,
        ("date_diff", [unit, from, to]) => {
            let [months, ms] = constants(unit_of(unit)?);
            Term::call(Integer, "spoke_date_diff", [time(from)?, time(to)?, months, ms])
        }
        ("to_local" | "from_local", [at, rest @ ..]) if rest.len() == 1 => {
            Term::call(Time, &format!("spoke_{name}"), [time(at)?, zone_in(rest)?])
        }
        _ => return Err(wrong_count(name, span)),
    })
}

/// A time or a date, read from text if need be.
fn as_time(term: &Term) -> Checked<Term> {
    match term.ty {
        Date => Ok(term.clone()),
        Text => convert(term.clone(), Time, true),
        _ => coerce(term.clone(), Time),
    }
}

/// A time after SQLite's modifiers, such as `'-30 days'` and `'start of month'`.
fn modified(at: &Term, modifiers: &[Term]) -> Checked<Term> {
    let at = as_time(at)?.retyped(Time);
    if modifiers.is_empty() {
        return Ok(at);
    }
    for modifier in modifiers {
        check_in_sqlite(
            "select date('2027-01-31', ?1) where lower(?1) not in ('localtime', 'utc')",
            modifier,
            "a time zone or a modifier",
        )?;
    }
    let arguments = [vec![Term::text("%Y-%m-%dT%H:%M:%fZ"), as_text(at)?], modifiers.to_vec()].concat();
    convert(Term::call(Text, "strftime", arguments), Time, true)
}

/// SQLite answers a format or modifier that it does not know with null, on every row and without a word.
fn check_in_sqlite(probe: &str, term: &Term, what: &str) -> Checked<()> {
    let works = term.quoted().is_some_and(|text| {
        let db = rusqlite::Connection::open_in_memory();
        db.and_then(|db| db.query_row(probe, [text], |row| row.get::<_, String>(0))).is_ok()
    });
    let error = || {
        fault(term.span, format!("this is not {what} in quotes"))
            .hint("For local times, use to_local(t, 'Europe/Paris').")
    };
    works.then_some(()).ok_or_else(error)
}

/// The optional last argument.
fn zone_in(rest: &[Term]) -> Checked<Term> {
    let Some(term) = rest.first() else { return Ok(Term::text("UTC")) };
    if let Some(name) = term.quoted().filter(|name| zone(name).is_none()) {
        let known: Vec<String> = jiff::tz::db().available().map(|name| name.to_string()).collect();
        let suggestion = did_you_mean(name, known.iter().map(String::as_str));
        return Err(fault(term.span, format!("there is no time zone called '{name}'{suggestion}"))
            .hint("Use an IANA name, such as 'Europe/Paris'."));
    }
    coerce(term.clone(), Text)
}

/// Months and milliseconds, of which one is zero.
type Size = (i64, i64);

fn constants((months, ms): Size) -> [Term; 2] {
    [months, ms].map(|count| Term::whole(Integer, count))
}

fn unit_of(unit: &Term) -> Checked<Size> {
    unit.quoted().and_then(unit_size).ok_or_else(|| {
        fault(unit.span, "this is not a unit of time")
            .hint("Use 'year', 'quarter', 'month', 'week', 'day', 'hour', 'minute' or 'second'.")
    })
}

fn size_of(size: &Term) -> Checked<Size> {
    let size = size.quoted().map_or_else(|| Ok(size.clone()), |text| interval(text, size.span))?;
    match (&size.node, size.ty) {
        (Node::Whole(ms @ 1..), Interval) => Ok((0, *ms)),
        (Node::Months { months: months @ 1.., ms: 0 }, _) => Ok((*months, 0)),
        _ => {
            Err(fault(size.span, "a window's size must be a constant length of time")
                .hint("Write '7 days' or '1 month'."))
        }
    }
}

fn window_start(at: &Term, size: Size, rest: &[Term]) -> Checked<Term> {
    let (at, zone) = (as_time(at)?, zone_in(rest)?);
    // A date is a day on the calendar and not an instant, so no zone moves it.
    let (ty, zone) = if at.ty == Date && size.1 % DAY_MS == 0 { (Date, Term::text("UTC")) } else { (Time, zone) };
    let [months, ms] = constants(size);
    Ok(Term::call(ty, "spoke_tumble", [at, zone, months, ms]))
}

/// A JSON array of the windows that hold a time.
pub fn hop(arguments: Vec<Term>, span: Span) -> Checked<Term> {
    let [at, size, slide, rest @ ..] = arguments.as_slice() else { return Err(wrong_count("hop", span)) };
    let (size, slide) = (size_of(size)?, size_of(slide)?);
    let rough = |(months, ms): Size| months * 31 * DAY_MS + ms;
    if rest.len() > 1 || rough(size) / rough(slide) > MAX_HOPS {
        return Err(fault(span, format!("hop takes a time, a size of at most {MAX_HOPS} slides, a slide and a zone")));
    }
    let (at, zone) = (as_time(at)?, zone_in(rest)?);
    let zone = if at.ty == Date { Term::text("UTC") } else { zone };
    Ok(Term::call(Text, "spoke_hop", [[at, zone], constants(slide), constants(size)].concat()))
}

/// EXTRACT.
pub fn part(field: Term, of: Term, zone: Term) -> Checked<Term> {
    let name = field.quoted().unwrap_or_default().to_lowercase();
    let name = name.trim_end_matches('s');
    match (name, of.ty) {
        ("epoch", Interval) => arithmetic(of.retyped(Integer), '/', Term::whole(Integer, 1000)),
        ("day", Interval) => Ok(Term::form(Integer, format!("({{}} / {DAY_MS})"), [of])),
        ("epoch", _) => arithmetic(as_time(&of)?.retyped(Integer), '/', Term::whole(Integer, 1000)),
        _ if PARTS.contains(&name) => {
            let zone = if of.ty == Date { Term::text("UTC") } else { zone };
            Ok(Term::call(Integer, "spoke_date_part", [as_time(&of)?, zone, Term::text(name)]))
        }
        _ => Err(fault(field.span, "this is not a part of a time").hint(format!("Use epoch, {}.", PARTS.join(", ")))),
    }
}
