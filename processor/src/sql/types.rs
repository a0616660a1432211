//! Which types meet, and how one becomes another. Nothing is converted that could change an answer unasked.

use spoke_proto::time::{DAY_MS, parse_time};
use spoke_proto::{ColumnType, Value};
use sqlparser::ast::{DataType, ExactNumberInfo};
use sqlparser::tokenizer::Span;

use super::error::{Checked, fault, unsupported};
use super::term::{Node, Term};
use crate::runtime::{Exact, Ty};

/// Gives a term the type that its place needs.
pub fn coerce(term: Term, to: Ty) -> Checked<Term> {
    match (&term.node, term.ty, to) {
        (_, from, _) if from == to => Ok(term),
        (Node::Quoted(text), _, _) => literal(text, to, term.span),
        (Node::Whole(value), Ty::Integer, Ty::Number) => Ok(Term::new(to, Node::Exact((*value).into()), term.span)),
        (Node::Whole(0 | 1), Ty::Integer, Ty::Bool) => Ok(Term { ty: to, ..term }),
        (_, Ty::Integer, Ty::Number) => Ok(Term::call(to, "spoke_number", [term])),
        (_, Ty::Null, _) | (_, Ty::Date, Ty::Time) | (_, Ty::Json, Ty::Text) => Ok(term.retyped(to)),
        (_, from, _) => {
            Err(fault(term.span, format!("this is {from}, and {to} is needed here")).hint(advice(from, to)))
        }
    }
}

fn advice(from: Ty, to: Ty) -> &'static str {
    match (from, to) {
        (_, Ty::Bool) => "Write a condition, such as `x is not null` or `x = 'true'`.",
        (Ty::Months, _) | (_, Ty::Months) => "Months differ in length, so they can only be added to a time. Use days.",
        (Ty::Integer | Ty::Number, Ty::Text) | (Ty::Text, Ty::Integer | Ty::Number) => {
            "Ids and options are text, so quote a constant, as in '123'. Otherwise use cast(x as numeric) or cast(x as text)."
        }
        (Ty::Integer | Ty::Number, Ty::Time | Ty::Date | Ty::Interval) => {
            "Write a time as '2027-01-31' and a length of time as interval '30 days'."
        }
        _ => "Convert it with cast(x as type).",
    }
}

/// Reads quoted text as a constant of another type.
pub fn literal(text: &str, to: Ty, span: Span) -> Checked<Term> {
    let trimmed = text.trim();
    let node = match to {
        Ty::Text | Ty::Null => return Ok(Term::new(Ty::Text, Node::Quoted(text.to_owned()), span)),
        Ty::Time if trimmed.eq_ignore_ascii_case("now") => return Ok(Term { span, ..now() }),
        Ty::Interval | Ty::Months => return interval(text, span).and_then(|term| coerce(term, to)),
        Ty::Json if Value::parse(ColumnType::Json, text).is_some() => return Ok(Term::text(text).retyped(to)),
        Ty::Json => None,
        Ty::Number => Exact::parse(trimmed).map(Node::Exact),
        Ty::Integer => trimmed.parse().ok().map(Node::Whole),
        Ty::Bool => Value::parse(ColumnType::Bool, text).map(|flag| Node::Whole((flag == Value::Bool(true)).into())),
        Ty::Time => time_literal(trimmed).map(Node::Whole),
        Ty::Date => time_literal(trimmed).map(|ms| Node::Whole(ms - ms.rem_euclid(DAY_MS))),
    };
    node.map(|node| Term::new(to, node, span)).ok_or_else(|| {
        let fault = fault(span, format!("'{text}' is not {to}"));
        if to.is_time() { fault.hint("Write '2027-01-31' or '2027-01-31T09:00:00Z'.") } else { fault }
    })
}

/// Unlike a value from HubSpot, `'2027'` is not milliseconds.
fn time_literal(text: &str) -> Option<i64> {
    parse_time(text).filter(|_| text.as_bytes().get(4) == Some(&b'-'))
}

pub fn now() -> Term {
    Term::call(Ty::Time, "spoke_now", [])
}

/// `30 days`, `1 year 6 months`, `-90 minutes`.
pub fn interval(text: &str, span: Span) -> Checked<Term> {
    let read = || {
        let (sign, rest) = text.trim().strip_prefix('-').map_or((1, text.trim()), |rest| (-1, rest));
        let parsed: jiff::Span = rest.trim_start_matches('+').to_lowercase().parse().ok()?;
        let months = i64::from(parsed.get_years()) * 12 + i64::from(parsed.get_months());
        let fixed = parsed.years(0).months(0).to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?;
        Some((sign * months, sign * i64::try_from(fixed.as_millis()).ok()?))
    };
    // PostgreSQL takes the sign of '-1 day 2 hours' for the first part only, and the standard for all.
    if text.trim().starts_with('-')
        && text.split(|c: char| c.is_alphabetic()).filter(|part| part.contains(|c: char| c.is_ascii_digit())).count()
            > 1
    {
        return Err(fault(span, format!("it is unclear how much of '{text}' is negative"))
            .hint("Put the sign before the whole, as in -interval '1 day 2 hours'."));
    }
    match read() {
        Some((0, ms)) => Ok(Term::new(Ty::Interval, Node::Whole(ms), span)),
        Some((months, ms)) => Ok(Term::new(Ty::Months, Node::Months { months, ms }, span)),
        None => Err(fault(span, format!("'{text}' is not a length of time")).hint("Write it as interval '30 days'.")),
    }
}

/// Brings terms that are compared, or that stand in for each other, to one type.
pub fn unify(terms: Vec<Term>) -> Checked<(Ty, Vec<Term>)> {
    let mut ty = Ty::Null;
    for term in terms.iter().filter(|term| term.quoted().is_none()) {
        ty = match (ty, term.ty) {
            (Ty::Null, next) | (Ty::Integer, next @ (Ty::Number | Ty::Bool)) => next,
            (Ty::Date, next @ Ty::Time) | (Ty::Json, next @ Ty::Text) => next,
            _ => ty,
        };
    }
    for text in terms.iter().filter_map(Term::quoted) {
        ty = match ty {
            Ty::Null => Ty::Text,
            Ty::Json if Value::parse(ColumnType::Json, text).is_none() => Ty::Text,
            Ty::Integer if text.trim().parse::<i64>().is_err() => Ty::Number,
            Ty::Date if time_literal(text.trim()).is_none_or(|ms| ms % DAY_MS != 0) => Ty::Time,
            _ => ty,
        };
    }
    let terms = terms.into_iter().map(|term| coerce(storable(term)?, ty));
    Ok((ty, terms.collect::<Checked<_>>()?))
}

/// Refuses an interval of months, which SQLite has no value for.
pub fn storable(term: Term) -> Checked<Term> {
    if term.ty == Ty::Months { coerce(term, Ty::Interval) } else { Ok(term) }
}

/// Any value in its canonical text.
pub fn as_text(term: Term) -> Checked<Term> {
    convert(term, Ty::Text, true)
}

/// CAST. Where a value does not fit, a strict one fails and any other gives null.
pub fn convert(term: Term, to: Ty, strict: bool) -> Checked<Term> {
    let from = term.ty;
    match (from, to) {
        _ if strict && term.quoted().is_some() => coerce(term, to),
        (Ty::Null, _) | (Ty::Integer, Ty::Number) | (Ty::Date, Ty::Time) | (Ty::Json, Ty::Text) => coerce(term, to),
        _ if from == to => Ok(term),
        (Ty::Bool, Ty::Integer) => Ok(term.retyped(to)),
        (Ty::Bool, Ty::Number) => coerce(term.retyped(Ty::Integer), to),
        (Ty::Integer, Ty::Bool) => Ok(Term::form(to, "({} <> 0)", [term])),
        (Ty::Number, Ty::Integer) => Ok(Term::call(to, "spoke_integer", [term])),
        (Ty::Time, Ty::Date) => Ok(Term::call(to, "spoke_local_date", [term, Term::text("UTC")])),
        (Ty::Text | Ty::Json, _) | (_, Ty::Text) if from.column_type().is_some() && to.column_type().is_some() => {
            let function = if strict && to != Ty::Text { "spoke_cast" } else { "spoke_try_cast" };
            Ok(Term::call(to, function, [term, from.code(), to.code()]))
        }
        _ => Err(fault(term.span, format!("{from} cannot be converted to {to}"))
            .hint("For times, use epoch_ms(t), from_epoch_ms(n), date_diff('day', a, b) or extract(epoch from x).")),
    }
}

/// A type's name in CAST, and the decimal places that it rounds to.
pub fn named(data_type: &DataType, span: Span) -> Checked<(Ty, Option<i64>)> {
    let name = data_type.to_string().to_lowercase();
    let ty = match name.split(['(', ' ']).next().unwrap_or_default() {
        "text" | "varchar" | "string" if !name.contains('(') => Ty::Text,
        "numeric" | "decimal" | "number" | "real" | "float" | "float8" | "double" => Ty::Number,
        "integer" | "int" | "bigint" | "int8" | "smallint" => Ty::Integer,
        "boolean" | "bool" => Ty::Bool,
        "date" => Ty::Date,
        "timestamp" | "timestamptz" | "datetime" => Ty::Time,
        "json" | "jsonb" => Ty::Json,
        "interval" => Ty::Interval,
        _ => {
            return Err(unsupported(span, &format!("the type {name}"))
                .hint("Use text, numeric, integer, boolean, date, timestamp or json."));
        }
    };
    let places = match data_type {
        DataType::Numeric(digits) | DataType::Decimal(digits) => match digits {
            ExactNumberInfo::PrecisionAndScale(_, scale) => Some(*scale),
            ExactNumberInfo::Precision(_) => Some(0),
            ExactNumberInfo::None => None,
        },
        _ => None,
    };
    Ok((ty, places))
}

impl Ty {
    /// The argument by which a function learns the type of another.
    pub fn code(self) -> Term {
        Term::whole(Ty::Integer, self as i64)
    }
}
