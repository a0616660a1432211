//! `scripts/fuzz` runs each target of this binary under libFuzzer.

#![no_main]

use std::sync::LazyLock;

use spoke_proto::catalog::{AvroVersion, CatalogEntry};
use spoke_proto::codec::{Codec, EventFormat, avro_schema, single_object_prefix};
use spoke_proto::raw::{RawCommit, RawMessage};
use spoke_proto::{Column, ColumnType, Event, Op, Schema, StreamKind, Value, names, stored};

const TYPES: [ColumnType; 7] = {
    use ColumnType::*;
    [Text, Number, Integer, Bool, Date, Time, Json]
};

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("SPOKE_FUZZ").as_deref() {
    Ok("values") => values,
    Ok("names") => names,
    Ok("avro") => |bytes| event(EventFormat::Avro, bytes),
    Ok("json") => |bytes| event(EventFormat::Json, bytes),
    Ok("raw") => raw,
    _ => panic!("set SPOKE_FUZZ to values, names, avro, json or raw"),
});

static CODEC: LazyLock<Codec> = LazyLock::new(|| {
    let schema = Schema::new("s", StreamKind::Model, TYPES.map(|ty| Column::new(ty.name(), ty)), &[0, 1]);
    let avro_versions = vec![AvroVersion { prefix: vec![0], columns: schema.columns.len() }];
    Codec::new("p", CatalogEntry { schema, avro_versions, loaded: true, absent: Vec::new(), refilled_topic: None })
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));

fn values(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    for value in TYPES.into_iter().filter_map(|ty| Value::parse(ty, &text)) {
        assert_eq!(Value::parse(value.ty(), &value.to_string()), Some(value));
    }
    assert!(CODEC.schema().key_row(&text).is_none_or(|row| CODEC.schema().fits(&row)));
}

/// Any distinct names give a valid Avro schema, and distinct names that fit a database.
fn names(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let mut schema = Schema::new(&*text, StreamKind::Model, [], &[]);
    let mut taken = Vec::new();
    for (name, ty) in text.split(',').zip(TYPES.into_iter().cycle()) {
        schema.evolve(&Schema::new("s", StreamKind::Model, [Column::new(name, ty)], &[]));
        let fitted = names::fitted(name, 63, |name| taken.iter().any(|other| other == name));
        assert!((1..=63).contains(&fitted.len()) && !fitted.contains('\0') && !taken.contains(&fitted));
        taken.push(fitted);
    }
    single_object_prefix(&avro_schema("p", &schema)).unwrap();
}

/// The input is tried as a message, and as a patch on a valid one, which is how the fuzzer gets past the envelope.
fn event(format: EventFormat, bytes: &[u8]) {
    let samples = ["a", "-1.5", "7", "true", "2027-01-02", "1", "[]"];
    let row =
        (Schema::FIRST_COLUMN..).zip(TYPES.into_iter().zip(samples).filter_map(|(ty, text)| Value::parse(ty, text)));
    let valid = Event {
        op: Op::Create,
        before: None,
        after: Some(row.collect()),
        changed: vec![2],
        reason: None,
        version: 1,
        source_ms: 1,
        ts_ms: 1,
    };
    let mut patched = CODEC.encode(format, &valid);
    if let [at, length, patch @ ..] = bytes {
        let start = usize::from(*at) * patched.len() / 256;
        patched.splice(start..patched.len().min(start + usize::from(*length)), patch.iter().copied());
    }
    for event in [bytes, &patched].into_iter().filter_map(|bytes| CODEC.decode(bytes).ok()) {
        assert!([&event.before, &event.after].into_iter().flatten().all(|row| CODEC.schema().fits(row)));
        assert_eq!(CODEC.decode(&CODEC.encode(EventFormat::Avro, &event)).as_ref(), Ok(&event));
        assert!(CODEC.decode(&CODEC.encode(EventFormat::Json, &event)).is_ok());
    }
}

fn raw(bytes: &[u8]) {
    let _ = stored::from_json::<CatalogEntry>(bytes);
    for entry in RawMessage::parse(bytes).into_iter().flatten().flatten() {
        let mut commit = RawCommit::new("fuzz");
        commit.push(&entry);
        assert_eq!(RawMessage::parse(&commit.take_messages()[0]).unwrap().next(), Some(Ok(entry)));
    }
}
