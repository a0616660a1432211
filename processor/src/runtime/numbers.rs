//! Functions of numbers, and conversions between types.

use rusqlite::functions::{Aggregate, Context, WindowAggregate};
use rusqlite::types::{Value as Cell, ValueRef};
use spoke_proto::{ColumnType, Value};

use super::exact::Rounding;
use super::{Arguments, Exact, Function, Outcome, Ty, failure, from_cell, to_cell};

pub(super) const FUNCTIONS: &[(&str, Function)] = &[
    ("number", |a| Ok(Exact::from(a.whole(0)?).into())),
    ("integer", |a| Ok(a.number(0)?.to_integer()?.into())),
    ("from_float", |a| Ok(Exact::from_float(a.0.get(0)?).into())),
    ("exact", |a| Ok(a.number(1)?.apply(a.text(0)?, a.number(2)?)?.into())),
    ("whole", whole),
    ("abs", |a| Ok(a.number(0)?.abs().into())),
    ("sign", |a| Ok(a.number(0)?.sign().into())),
    ("round", |a| round(a, Rounding::Nearest)),
    ("trunc", |a| round(a, Rounding::TowardZero)),
    ("floor", |a| round(a, Rounding::Down)),
    ("ceil", |a| round(a, Rounding::Up)),
    ("power", power),
    ("sqrt", |a| float(a.number(0)?.to_float().sqrt())),
    ("ln", |a| float(a.number(0)?.to_float().ln())),
    ("log10", |a| float(a.number(0)?.to_float().log10())),
    ("exp", |a| float(a.number(0)?.to_float().exp())),
    ("try_cast", |a| Ok(cast(a)?.unwrap_or(Cell::Null))),
    ("cast", |a| {
        let to = Ty::from(a.column_type(2)?);
        cast(a)?.ok_or_else(|| failure(format!("a value in a cast is not {to} (try_cast gives null for it)")))
    }),
];

fn whole(arguments: &Arguments) -> Outcome {
    let (left, right) = (arguments.whole(1)?, arguments.whole(2)?);
    let result = match arguments.text(0)? {
        "+" => left.checked_add(right),
        "-" => left.checked_sub(right),
        "*" => left.checked_mul(right),
        _ => return Ok(left.checked_rem(right).into()),
    };
    result.map(Cell::from).ok_or_else(|| failure("a whole number passes 64 bits (cast it to numeric first)"))
}

fn round(arguments: &Arguments, rounding: Rounding) -> Outcome {
    Ok(arguments.number(0)?.round(arguments.whole_or(1, 0)?, rounding).into())
}

/// Exact for a small whole exponent, as in compound interest.
fn power(arguments: &Arguments) -> Outcome {
    let (base, exponent) = (arguments.number(0)?, arguments.number(1)?);
    match exponent.to_integer() {
        Ok(times @ 0..=1000) if Exact::from(times) == exponent => Ok((0..times)
            .try_fold(Exact::from(1), |product, _| product.apply("*", base).map(Option::unwrap_or_default))?
            .into()),
        _ => float(base.to_float().powf(exponent.to_float())),
    }
}

/// Null where there is no answer, as for the root of a negative number.
fn float(result: f64) -> Outcome {
    if result.is_nan() || result == f64::NEG_INFINITY {
        return Ok(Cell::Null);
    }
    Exact::from_float(result).map(Cell::from).ok_or_else(|| failure("a number is too large"))
}

/// Through the canonical text. `None` if the value does not fit.
fn cast(arguments: &Arguments) -> Outcome<Option<Cell>> {
    let (from, to) = (arguments.column_type(1)?, arguments.column_type(2)?);
    let Ok(value) = from_cell(from, arguments.0.get_raw(0)) else { return Ok(None) };
    let text = value.map(|value| value.to_string()).unwrap_or_default();
    if to != ColumnType::Text && text.trim().is_empty() {
        return Ok(Some(Cell::Null));
    }
    Ok(Value::parse(to, &text).map(|value| to_cell(Some(&value))))
}

/// `sum` and `avg`.
pub struct Total {
    pub mean: bool,
}

/// How many numbers, and their sum.
type Running = (i64, Exact);

impl Total {
    fn add(context: &Context, (count, sum): &mut Running, times: i64) -> Outcome<()> {
        if context.get_raw(0) != ValueRef::Null {
            (*count, *sum) = (*count + times, sum.plus_times(Exact::from_cell(context.get_raw(0))?, times));
        }
        Ok(())
    }

    /// Null for no numbers.
    pub fn of(&self, count: i64, sum: Exact) -> Outcome {
        Ok(if self.mean { sum.apply("/", count.into())? } else { (count > 0).then_some(sum) }.into())
    }
}

impl Aggregate<Running, Cell> for Total {
    fn init(&self, _: &mut Context) -> Outcome<Running> {
        Ok(Running::default())
    }

    fn step(&self, context: &mut Context, running: &mut Running) -> Outcome<()> {
        Self::add(context, running, 1)
    }

    fn finalize(&self, _: &mut Context, mut running: Option<Running>) -> Outcome {
        self.value(running.as_mut())
    }
}

impl WindowAggregate<Running, Cell> for Total {
    fn value(&self, running: Option<&mut Running>) -> Outcome {
        running.map_or(Ok(Cell::Null), |(count, sum)| self.of(*count, *sum))
    }

    fn inverse(&self, context: &mut Context, running: &mut Running) -> Outcome<()> {
        Self::add(context, running, -1)
    }
}
