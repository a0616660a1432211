//! How values are held in SQLite, and the functions that compiled queries call.
//!
//! | Type | In SQLite |
//! |---|---|
//! | number | A blob that sorts as the number does. SQLite compares and groups it, and never computes with it |
//! | integer, bool | An integer |
//! | time, date, interval | Milliseconds, so a date is its midnight in UTC |
//! | text, json | Text |

pub mod calendar;
mod exact;
mod numbers;
mod text;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

pub use exact::Exact;
pub use numbers::Total;
use rusqlite::Connection;
use rusqlite::functions::{Aggregate, Context, FunctionFlags};
use rusqlite::types::{Value as Cell, ValueRef};
use spoke_proto::time::{TIME_RANGE, day_of, midnight_of};
use spoke_proto::{ColumnType, Value};
pub use text::{MAX_TEXT_BYTES, regex};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ty {
    Text,
    Number,
    Integer,
    Bool,
    Date,
    Time,
    Json,
    Interval,
    Months,
    /// The constant NULL, which fits anywhere.
    Null,
}

const COLUMN_TYPES: [(Ty, ColumnType); 7] = [
    (Ty::Text, ColumnType::Text),
    (Ty::Number, ColumnType::Number),
    (Ty::Integer, ColumnType::Integer),
    (Ty::Bool, ColumnType::Bool),
    (Ty::Date, ColumnType::Date),
    (Ty::Time, ColumnType::Time),
    (Ty::Json, ColumnType::Json),
];

impl Ty {
    pub fn is_time(self) -> bool {
        matches!(self, Self::Date | Self::Time)
    }

    pub fn column_type(self) -> Option<ColumnType> {
        COLUMN_TYPES.into_iter().find_map(|(ty, column)| (ty == self).then_some(column))
    }
}

impl From<ColumnType> for Ty {
    fn from(wanted: ColumnType) -> Self {
        COLUMN_TYPES.into_iter().find_map(|(ty, column)| (column == wanted).then_some(ty)).unwrap_or(Self::Text)
    }
}

impl fmt::Display for Ty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Text => "text",
            Self::Number => "a number",
            Self::Integer => "a whole number",
            Self::Bool => "a boolean",
            Self::Date => "a date",
            Self::Time => "a time",
            Self::Json => "JSON",
            Self::Interval => "an interval",
            Self::Months => "an interval of months",
            Self::Null => "null",
        })
    }
}

pub type Outcome<T = Cell> = rusqlite::Result<T>;

/// Ends the statement. The message reaches logs and status, so it never quotes a value.
pub fn failure(message: impl Into<String>) -> rusqlite::Error {
    rusqlite::Error::UserFunctionError(message.into().into())
}

pub fn to_cell(value: Option<&Value>) -> Cell {
    match value {
        None => Cell::Null,
        Some(Value::Text(text) | Value::Json(text)) => text.clone().into(),
        Some(Value::Number(number)) => Exact::from(*number).into(),
        Some(Value::Integer(whole) | Value::Time(whole)) => (*whole).into(),
        Some(Value::Bool(flag)) => (*flag).into(),
        Some(Value::Date(days)) => midnight_of(*days).into(),
    }
}

pub fn from_cell(ty: ColumnType, cell: ValueRef) -> Outcome<Option<Value>> {
    let time = || cell.as_i64().ok().filter(|ms| TIME_RANGE.contains(ms)).ok_or_else(calendar::out_of_range);
    Ok(Some(match ty {
        _ if cell == ValueRef::Null => return Ok(None),
        ColumnType::Text => Value::Text(cell.as_str()?.to_owned()),
        ColumnType::Json => Value::parse(ty, cell.as_str()?).ok_or_else(|| failure("a value is not valid JSON"))?,
        ColumnType::Number => Value::Number(Exact::from_cell(cell)?.to_decimal()?),
        ColumnType::Integer => Value::Integer(cell.as_i64()?),
        ColumnType::Bool => Value::Bool(cell.as_i64()? != 0),
        ColumnType::Date => Value::Date(day_of(time()?)),
        ColumnType::Time => Value::Time(time()?),
    }))
}

/// A function's arguments.
struct Arguments<'a>(&'a Context<'a>);

impl Arguments<'_> {
    fn text(&self, at: usize) -> Outcome<&str> {
        Ok(self.0.get_raw(at).as_str()?)
    }

    fn whole(&self, at: usize) -> Outcome<i64> {
        self.0.get(at)
    }

    fn whole_or(&self, at: usize, absent: i64) -> Outcome<i64> {
        if at < self.0.len() { self.whole(at) } else { Ok(absent) }
    }

    fn number(&self, at: usize) -> Outcome<Exact> {
        Exact::from_cell(self.0.get_raw(at))
    }

    /// The type that [`Ty::code`] wrote.
    fn column_type(&self, at: usize) -> Outcome<ColumnType> {
        let code = self.whole(at)?;
        Ok(COLUMN_TYPES.into_iter().find(|(ty, _)| *ty as i64 == code).map_or(ColumnType::Text, |(_, column)| column))
    }

    fn all(&self) -> impl Iterator<Item = ValueRef<'_>> {
        (0..self.0.len()).map(|at| self.0.get_raw(at))
    }
}

const FLAGS: FunctionFlags = FunctionFlags::SQLITE_UTF8.union(FunctionFlags::SQLITE_DETERMINISTIC);

type Function = fn(&Arguments) -> Outcome;

/// Adds every function to a connection. `now_ms` is what `now()` gives.
pub fn install(db: &Connection, now_ms: Arc<AtomicI64>) -> Outcome<()> {
    for &(name, function) in [numbers::FUNCTIONS, text::FUNCTIONS, calendar::FUNCTIONS].concat().iter() {
        db.create_scalar_function(format!("spoke_{name}").as_str(), -1, FLAGS, move |context| {
            let arguments = Arguments(context);
            if arguments.all().any(|cell| cell == ValueRef::Null) { Ok(Cell::Null) } else { function(&arguments) }
        })?;
    }
    for (name, wanted) in [("spoke_greatest", std::cmp::Ordering::Greater), ("spoke_least", std::cmp::Ordering::Less)] {
        db.create_scalar_function(name, -1, FLAGS, move |context| {
            let order = |at| {
                let cell = context.get_raw(at);
                (cell.as_i64().ok(), cell.as_bytes().ok())
            };
            let set = (0..context.len()).filter(|&at| context.get_raw(at) != ValueRef::Null);
            context.get::<Cell>(
                set.reduce(|best, at| if order(at).cmp(&order(best)) == wanted { at } else { best }).unwrap_or(0),
            )
        })?;
    }
    db.create_scalar_function("spoke_now", 0, FLAGS, move |_| Ok(now_ms.load(Ordering::Relaxed)))?;
    db.create_window_function("spoke_sum", 1, FLAGS, numbers::Total { mean: false })?;
    db.create_window_function("spoke_avg", 1, FLAGS, numbers::Total { mean: true })?;
    db.create_aggregate_function("spoke_only", 1, FLAGS, Only)?;
    db.pragma_update(None, "case_sensitive_like", true)
}

/// The value of a subquery that must have at most one row.
struct Only;

impl Aggregate<Option<Cell>, Cell> for Only {
    fn init(&self, _: &mut Context) -> Outcome<Option<Cell>> {
        Ok(None)
    }

    fn step(&self, context: &mut Context, found: &mut Option<Cell>) -> Outcome<()> {
        let earlier = found.replace(context.get(0)?);
        earlier.map_or(Ok(()), |_| Err(failure("a subquery that stands for one value gave several rows")))
    }

    fn finalize(&self, _: &mut Context, found: Option<Option<Cell>>) -> Outcome {
        Ok(found.flatten().unwrap_or(Cell::Null))
    }
}
