use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema_compatibility::SchemaCompatibility;
use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use proptest::prelude::*;
use spoke_proto::catalog::{AvroVersion, CatalogEntry};
use spoke_proto::codec::{Codec, DecodeError, EventFormat, avro_schema, single_object_prefix};
use spoke_proto::{Row, Schema, Value};

use crate::arbitrary;

const PREFIX: usize = 10;

fn codec(history: &[&Schema]) -> Codec {
    let version = |schema: &&Schema| AvroVersion {
        prefix: single_object_prefix(&avro_schema("crm", schema)).unwrap(),
        columns: schema.columns.len(),
    };
    let schema = history[history.len() - 1].clone();
    Codec::new(
        "crm",
        CatalogEntry {
            schema,
            avro_versions: history.iter().map(version).collect(),
            loaded: true,
            absent: Vec::new(),
            refilled_topic: None,
        },
    )
}

fn parsed(schema: &Schema) -> apache_avro::Schema {
    apache_avro::Schema::parse_str(&avro_schema("crm", schema)).unwrap()
}

/// A row as the Apache library should see it, built without our writer.
fn expected(schema: &Schema, row: &Option<Row>) -> Option<Vec<Avro>> {
    let value = |value: Option<&Value>| match value.cloned() {
        None => Avro::Null,
        Some(Value::Text(text) | Value::Json(text)) => Avro::String(text),
        Some(Value::Number(number)) => Avro::Decimal(apache_avro::Decimal::new(number.units().to_be_bytes()).unwrap()),
        Some(Value::Integer(long)) => Avro::Long(long),
        Some(Value::Bool(flag)) => Avro::Boolean(flag),
        Some(Value::Date(days)) => Avro::Date(days),
        Some(Value::Time(ms)) => Avro::TimestampMillis(ms),
    };
    row.as_ref().map(|row| (0..schema.columns.len()).map(|at| value(row.get(at))).collect())
}

fn branch(union: &Avro) -> &Avro {
    let Avro::Union(_, branch) = union else { panic!("not a union: {union:?}") };
    branch
}

fn found(envelope: &Avro, image: &str) -> Option<Vec<Avro>> {
    let Avro::Record(fields) = envelope else { panic!("not a record") };
    let Avro::Record(row) = branch(&fields.iter().find(|(name, _)| name == image).unwrap().1) else { return None };
    Some(row.iter().map(|(_, value)| branch(value).clone()).collect())
}

/// The Avro form is kept with the stored pipelines in `tests/fixtures`.
#[test]
fn a_json_event_of_format_1_is_read_and_a_newer_one_refused() {
    let stored = r#"{"op":"d","before":{"_version":5,"from_id":"1","to_id":"2","is_primary":true,"labels":["Primary"]},"after":null,"changed":[],"reason":"erased","source":{"format":1,"connector":"spoke","name":"crm","stream":"deals_to_companies","row_version":6,"ts_ms":7},"ts_ms":8}"#;
    let codec = codec(&[&Schema::link("deals", "companies")]);
    let event = codec.decode(stored.as_bytes()).unwrap();
    assert_eq!((event.version, codec.schema().key_of(event.before.as_ref().unwrap())), (6, r#"["1","2"]"#.into()));
    assert_eq!(codec.encode(EventFormat::Json, &event), stored.as_bytes());
    let newer = codec.decode(stored.replace(r#""format":1"#, r#""format":2"#).as_bytes());
    assert!(matches!(newer, Err(DecodeError::Invalid(error)) if error.message.contains("format 2")));
}

proptest! {
    #![proptest_config(arbitrary::seeded())]

    #[test]
    fn events_read_back_in_both_formats((schema, event) in arbitrary::schema_and_event()) {
        let codec = codec(&[&schema]);
        for format in [EventFormat::Avro, EventFormat::Json] {
            prop_assert_eq!(codec.decode(&codec.encode(format, &event)), Ok(event.clone()));
        }
    }

    #[test]
    fn the_apache_library_reads_our_bytes_and_we_read_its((schema, event) in arbitrary::schema_and_event()) {
        let (codec, avro) = (codec(&[&schema]), parsed(&schema));
        let ours = codec.encode(EventFormat::Avro, &event);
        let envelope = GenericDatumReader::builder(&avro).build().unwrap().read_value(&mut &ours[PREFIX..]).unwrap();
        prop_assert_eq!(found(&envelope, "before"), expected(&schema, &event.before));
        prop_assert_eq!(found(&envelope, "after"), expected(&schema, &event.after));
        let theirs = GenericDatumWriter::builder(&avro).build().unwrap().write_value_to_vec(envelope).unwrap();
        prop_assert_eq!(codec.decode(&[&ours[..PREFIX], &theirs].concat()), Ok(event));
    }

    #[test]
    fn every_evolution_is_fully_compatible((old, event) in arbitrary::schema_and_event(), next in arbitrary::schema()) {
        let mut new = old.clone();
        new.evolve(&next);
        prop_assert!(SchemaCompatibility::mutual_read(&parsed(&old), &parsed(&new)).is_ok());
        let (before, after) = (codec(&[&old]), codec(&[&old, &new]));
        prop_assert_eq!(after.decode(&before.encode(EventFormat::Avro, &event)), Ok(event.clone()));
        if new.columns.len() > old.columns.len() {
            prop_assert_eq!(before.decode(&after.encode(EventFormat::Avro, &event)), Err(DecodeError::UnknownSchema));
        }
    }

    #[test]
    fn a_damaged_event_is_an_error_or_still_fits(
        (schema, event) in arbitrary::schema_and_event(),
        json in any::<bool>(),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let codec = codec(&[&schema]);
        let mut bytes = codec.encode(if json { EventFormat::Json } else { EventFormat::Avro }, &event);
        prop_assert!(codec.decode(&bytes[..damage[0].0.index(bytes.len())]).is_err());
        damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        if let Ok(event) = codec.decode(&bytes) {
            prop_assert!([event.before, event.after].iter().flatten().all(|row| schema.fits(row)));
        }
    }
}
