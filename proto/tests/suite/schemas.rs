use proptest::prelude::*;
use spoke_proto::ColumnType::{Number, Text};
use spoke_proto::schema::columns;
use spoke_proto::{ColumnType, Row, Schema, StreamKind, Value, codec};

use crate::arbitrary;

fn layout(table: &[(&str, ColumnType)]) -> Schema {
    Schema::new("deals", StreamKind::Model, columns(table.iter().copied()), &[0])
}

fn publish(public: &mut Schema, layout: &Schema, texts: &[&str]) -> String {
    let mut row = Row::new();
    for (at, text) in (Schema::FIRST_COLUMN..).zip(texts) {
        match Value::parse(layout.columns[at].ty, text) {
            Some(value) => row.set(at, value),
            None => row.keep_unparsed([(layout.columns[at].name.clone(), text.to_string())]),
        }
    }
    let row = public.evolve(layout).apply(row);
    assert!(public.fits(&row));
    codec::write_json_row(public, &row)
}

#[test]
fn a_retyped_property_gets_a_new_column_and_the_old_one_keeps_what_fits() {
    let (number, text) = (layout(&[("id", Text), ("size", Number)]), layout(&[("id", Text), ("size", Text)]));
    let mut public = number.clone();
    assert_eq!(publish(&mut public, &text, &["1", "12"]), r#"{"id":"1","size":12,"size__text":"12"}"#);
    assert_eq!(publish(&mut public, &text, &["1", "big"]), r#"{"id":"1","size__text":"big"}"#);
    assert_eq!(
        publish(&mut public, &number, &["1", "big"]),
        r#"{"_unparsed":{"size":"big"},"id":"1","size__text":"big"}"#
    );
    assert_eq!(public.columns.len(), 5);
}

#[test]
fn a_property_named_like_a_retyped_column_stays_apart_from_it() {
    let mut public = layout(&[("id", Text), ("size", Number)]);
    let both = layout(&[("id", Text), ("size", Text), ("size__text", Text)]);
    assert_eq!(
        publish(&mut public, &both, &["1", "big", "other"]),
        r#"{"id":"1","size__text":"big","size__text__text":"other"}"#
    );
}

proptest! {
    #![proptest_config(arbitrary::seeded())]

    #[test]
    fn evolving_only_appends_and_loses_no_value(
        mut public in arbitrary::schema(),
        (layout, row) in arbitrary::schema().prop_flat_map(|schema| (Just(schema.clone()), arbitrary::row(&schema))),
    ) {
        let old = public.columns.clone();
        let moved = public.evolve(&layout).apply(row.clone());
        prop_assert!(public.columns.starts_with(&old) && public.fits(&moved));
        prop_assert_eq!(public.key_of(&moved), layout.key_of(&row));
        for (at, value) in row.iter() {
            let name = &layout.columns[at].name;
            prop_assert!(moved.iter().any(|(to, found)| public.columns[to].source() == name && found == value));
        }
        let once = public.clone();
        public.evolve(&layout);
        prop_assert_eq!(public, once);
    }

    #[test]
    fn a_key_reads_back_from_its_text(
        (schema, row) in arbitrary::schema().prop_flat_map(|schema| (Just(schema.clone()), arbitrary::row(&schema))),
    ) {
        let key: Row = row.clone().into_iter().filter(|(at, _)| schema.key.contains(at)).collect();
        prop_assert_eq!(schema.key_row(&schema.key_of(&row)), Some(key));
    }
}
