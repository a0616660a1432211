//! Between Arrow's arrays and Spoke's values.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{
    Array, ArrayRef, BooleanArray, Date32Array, Decimal128Array, Int64Array, RecordBatch, StringArray,
    TimestampMicrosecondArray, downcast_dictionary_array, downcast_integer_array,
};
use arrow_schema::{DataType, Field, IntervalUnit, TimeUnit};
use serde_json::Value as Json;
use spoke_proto::time::{DAY_MS, TIME_RANGE, civil, day_of, midnight_of};
use spoke_proto::{Column, ColumnType, Decimal, Error, Result, Value};

use crate::source::{Cell, Output, hex_of};

const SCALE: i8 = 9;

/// A column of values, all of the type `ty`.
pub fn array_of<'a>(ty: ColumnType, values: impl Iterator<Item = Option<&'a Value>>) -> ArrayRef {
    macro_rules! collect {
        ($array:ty, $pattern:pat => $value:expr) => {
            <$array>::from_iter(values.map(|value| if let Some($pattern) = value { Some($value) } else { None }))
        };
    }
    match ty {
        ColumnType::Text | ColumnType::Json => Arc::new(StringArray::from_iter(values.map(|value| value?.as_str()))),
        ColumnType::Number => Arc::new(
            collect!(Decimal128Array, Value::Number(number) => number.units())
                .with_data_type(DataType::Decimal128(38, SCALE)),
        ),
        ColumnType::Integer => Arc::new(collect!(Int64Array, Value::Integer(integer) => *integer)),
        ColumnType::Bool => Arc::new(collect!(BooleanArray, Value::Bool(flag) => *flag)),
        ColumnType::Date => Arc::new(collect!(Date32Array, Value::Date(days) => *days)),
        ColumnType::Time => {
            Arc::new(collect!(TimestampMicrosecondArray, Value::Time(ms) => ms * 1000).with_timezone("UTC"))
        }
    }
}

pub(crate) fn column_of(field: &Field) -> Result<Column> {
    let ty = type_of(field.data_type()).ok_or_else(|| {
        Error::settings(format!("the column \"{}\" has a type that Spoke cannot read", field.name()))
            .detail(field.data_type())
            .hint("Cast it to text in the model's `sql`, or leave it out.")
    })?;
    Ok(Column::new(field.name(), ty))
}

fn type_of(ty: &DataType) -> Option<ColumnType> {
    use DataType::*;
    Some(match ty {
        Boolean => ColumnType::Bool,
        Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 => ColumnType::Integer,
        UInt64 | Float32 | Float64 | Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) => {
            ColumnType::Number
        }
        Date32 | Date64 => ColumnType::Date,
        Timestamp(..) => ColumnType::Time,
        Null | Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => ColumnType::Text,
        Time32(_) | Time64(_) | Interval(IntervalUnit::MonthDayNano) => ColumnType::Text,
        Dictionary(_, values) => type_of(values)?,
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => {
            type_of(item.data_type()).and(Some(ColumnType::Json))?
        }
        Struct(fields) if fields.iter().all(|field| type_of(field.data_type()).is_some()) => ColumnType::Json,
        _ => return None,
    })
}

pub(crate) fn send(batch: &RecordBatch, output: &mut Output) -> Result<()> {
    (0..batch.num_rows()).try_for_each(|row| output.row(|at, _| Ok(cell(batch.column(at), row))))
}

/// A value as text, and null as none.
pub fn text(array: &dyn Array, row: usize) -> String {
    match cell(array, row) {
        Cell::Null => String::new(),
        Cell::Typed(value) => value.to_string(),
        Cell::Text(text) | Cell::Unparsed(text) => text,
    }
}

pub(crate) fn cell(array: &dyn Array, row: usize) -> Cell {
    use DataType::*;
    use TimeUnit::*;
    macro_rules! get {
        ($ty:ty) => {
            array.as_primitive::<$ty>().value(row)
        };
    }
    if array.is_null(row) {
        return Cell::Null;
    }
    match array.data_type() {
        Null => Cell::Null,
        Boolean => Cell::Typed(Value::Bool(array.as_boolean().value(row))),
        Utf8 => Cell::Text(array.as_string::<i32>().value(row).to_owned()),
        LargeUtf8 => Cell::Text(array.as_string::<i64>().value(row).to_owned()),
        Utf8View => Cell::Text(array.as_string_view().value(row).to_owned()),
        Binary => Cell::Text(hex_of(array.as_binary::<i32>().value(row))),
        LargeBinary => Cell::Text(hex_of(array.as_binary::<i64>().value(row))),
        BinaryView => Cell::Text(hex_of(array.as_binary_view().value(row))),
        FixedSizeBinary(_) => Cell::Text(hex_of(array.as_fixed_size_binary().value(row))),
        UInt64 => decimal(get!(UInt64Type).into(), 0),
        Float32 => Cell::Text(get!(Float32Type).to_string()),
        Float64 => Cell::Text(get!(Float64Type).to_string()),
        Decimal32(_, scale) => decimal(get!(Decimal32Type).into(), *scale),
        Decimal64(_, scale) => decimal(get!(Decimal64Type).into(), *scale),
        Decimal128(_, scale) => decimal(get!(Decimal128Type), *scale),
        Decimal256(..) => Cell::Text(array.as_primitive::<Decimal256Type>().value_as_string(row)),
        Date32 => moment(midnight_of(get!(Date32Type)), |ms| Value::Date(day_of(ms))),
        Date64 => moment(get!(Date64Type), |ms| Value::Date(day_of(ms))),
        Timestamp(Second, _) => moment(get!(TimestampSecondType).saturating_mul(1000), Value::Time),
        Timestamp(Millisecond, _) => moment(get!(TimestampMillisecondType), Value::Time),
        Timestamp(Microsecond, _) => moment(get!(TimestampMicrosecondType).div_euclid(1000), Value::Time),
        Timestamp(Nanosecond, _) => moment(get!(TimestampNanosecondType).div_euclid(1_000_000), Value::Time),
        Time32(Second) => time_of_day(i64::from(get!(Time32SecondType)) * 1000),
        Time32(_) => time_of_day(get!(Time32MillisecondType).into()),
        Time64(Microsecond) => time_of_day(get!(Time64MicrosecondType) / 1000),
        Time64(_) => time_of_day(get!(Time64NanosecondType) / 1_000_000),
        Interval(IntervalUnit::MonthDayNano) => {
            let span = get!(IntervalMonthDayNanoType);
            Cell::Text(format!("P{}M{}DT{}S", span.months, span.days, span.nanoseconds as f64 / 1e9))
        }
        List(_) | LargeList(_) | FixedSizeList(..) | Map(..) | Struct(_) => {
            Cell::Typed(Value::Json(json(array, row).to_string()))
        }
        Dictionary(..) => downcast_dictionary_array!(
            array => array.key(row).map_or(Cell::Null, |key| cell(array.values(), key)),
            other => Cell::Unparsed(other.to_string())
        ),
        _ => downcast_integer_array!(
            array => Cell::Typed(Value::Integer(i128::from(array.value(row)) as i64)),
            other => Cell::Unparsed(other.to_string())
        ),
    }
}

fn decimal(digits: i128, scale: i8) -> Cell {
    let units = (0..=SCALE).contains(&scale).then(|| digits.checked_mul(10i128.pow((SCALE - scale) as u32)));
    match units.flatten().and_then(Decimal::from_units) {
        Some(number) => Cell::Typed(Value::Number(number)),
        None => Cell::Text(Decimal128Type::format_decimal(digits, u8::MAX, scale)),
    }
}

/// Outside the years 1 to 9999, the milliseconds since 1970 are kept.
fn moment(ms: i64, value: fn(i64) -> Value) -> Cell {
    if TIME_RANGE.contains(&ms) { Cell::Typed(value(ms)) } else { Cell::Unparsed(ms.to_string()) }
}

fn time_of_day(ms: i64) -> Cell {
    Cell::Text(civil(ms.rem_euclid(DAY_MS)).time().to_string())
}

pub(crate) fn json(array: &dyn Array, row: usize) -> Json {
    let items = |items: ArrayRef| (0..items.len()).map(|at| json(&items, at)).collect();
    match array.data_type() {
        _ if array.is_null(row) => Json::Null,
        DataType::List(_) => items(array.as_list::<i32>().value(row)),
        DataType::LargeList(_) => items(array.as_list::<i64>().value(row)),
        DataType::FixedSizeList(..) => items(array.as_fixed_size_list().value(row)),
        DataType::Struct(fields) => {
            let columns = fields.iter().zip(array.as_struct().columns());
            columns.map(|(field, column)| (field.name(), json(column, row))).collect()
        }
        DataType::Map(..) => {
            let entries = array.as_map().value(row);
            (0..entries.len()).map(|at| (text(entries.column(0), at), json(entries.column(1), at))).collect()
        }
        ty => match cell(array, row) {
            Cell::Null => Json::Null,
            Cell::Typed(Value::Bool(flag)) => flag.into(),
            Cell::Typed(Value::Integer(integer)) => integer.into(),
            Cell::Typed(Value::Number(number)) if let Some(whole) = number.to_i64() => whole.into(),
            Cell::Typed(Value::Number(number)) if let Some(float) = number.to_exact_f64() => float.into(),
            Cell::Typed(value) => value.to_string().into(),
            Cell::Text(text) if ty.is_floating() => text.parse().unwrap_or(Json::String(text)),
            Cell::Text(text) | Cell::Unparsed(text) => text.into(),
        },
    }
}
