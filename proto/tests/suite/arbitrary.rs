//! Seeded generators of schemas, rows and events.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use spoke_proto::time::{TIME_RANGE, day_of};
use spoke_proto::{Column, ColumnType, Decimal, Event, Op, Reason, Row, Schema, StreamKind, Value};

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a longer or another run.
pub fn seeded() -> ProptestConfig {
    let config = ProptestConfig::default();
    let rng_seed = if config.rng_seed == RngSeed::Random { RngSeed::Fixed(7) } else { config.rng_seed };
    ProptestConfig { rng_seed, failure_persistence: None, ..config }
}

pub fn column_type() -> impl Strategy<Value = ColumnType> {
    use ColumnType::*;
    prop::sample::select(vec![Text, Number, Integer, Bool, Date, Time, Json])
}

pub fn decimal() -> impl Strategy<Value = Decimal> {
    (any::<i128>(), 0..127u32).prop_filter_map("38 digits", |(units, shift)| Decimal::from_units(units >> shift))
}

pub fn value(ty: ColumnType) -> BoxedStrategy<Value> {
    match ty {
        ColumnType::Text => "(?s).{1,12}".prop_map(Value::Text).boxed(),
        ColumnType::Number => decimal().prop_map(Value::Number).boxed(),
        ColumnType::Integer => any::<i64>().prop_map(Value::Integer).boxed(),
        ColumnType::Bool => any::<bool>().prop_map(Value::Bool).boxed(),
        ColumnType::Date => TIME_RANGE.prop_map(|ms| Value::Date(day_of(ms))).boxed(),
        ColumnType::Time => TIME_RANGE.prop_map(Value::Time).boxed(),
        ColumnType::Json => ".{0,6}".prop_map(|text| Value::Json(serde_json::json!([text, 1]).to_string())).boxed(),
    }
}

pub fn schema() -> impl Strategy<Value = Schema> {
    prop::collection::btree_map("[a-c0-1 é.-]{1,4}", column_type(), 1..12).prop_map(|columns| {
        let key: Vec<usize> = (0..columns.len() % 3).collect();
        Schema::new("a-stream", StreamKind::Model, columns.into_iter().map(|(name, ty)| Column::new(name, ty)), &key)
    })
}

pub fn row(schema: &Schema) -> impl Strategy<Value = Row> + use<> {
    let values: Vec<_> = schema.columns.iter().map(|column| prop::option::of(value(column.ty))).collect();
    values.prop_map(|values| values.into_iter().enumerate().filter_map(|(at, value)| Some((at, value?))).collect())
}

pub fn schema_and_event() -> impl Strategy<Value = (Schema, Event)> {
    schema().prop_flat_map(|schema| {
        let rows = (prop::option::of(row(&schema)), prop::option::of(row(&schema)));
        let kinds = (prop::sample::select(&Op::ALL), prop::option::of(prop::sample::select(&Reason::ALL)));
        let event = (rows, kinds, any::<[i64; 3]>()).prop_map(|((before, after), (op, reason), numbers)| {
            let changed = after.as_ref().zip(before.as_ref()).map(|(a, b)| a.changed_from(b)).unwrap_or_default();
            Event { op, before, after, changed, reason, version: numbers[0], source_ms: numbers[1], ts_ms: numbers[2] }
        });
        (Just(schema), event)
    })
}
