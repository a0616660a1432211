//! Raw entries for a small CRM.

use spoke_proto::ColumnType::{Bool, Date, Json, Number, Text, Time};
use spoke_proto::raw::{Entry, Origin};
use spoke_proto::schema::columns;
use spoke_proto::{Schema, StreamKind, Value};

pub fn deals() -> Schema {
    let properties = [
        ("dealname", Text),
        ("stage", Text),
        ("amount", Number),
        ("closedate", Time),
        ("renewal", Date),
        ("owner", Text),
        ("won", Bool),
        ("tags", Text),
        ("extra", Json),
    ];
    Schema::object("deals", columns(properties))
}

pub fn companies() -> Schema {
    Schema::object("companies", columns([("name", Text), ("region", Text), ("parent", Text), ("size", Number)]))
}

pub fn links() -> Schema {
    Schema::link("deals", "companies")
}

pub fn quotas() -> Schema {
    Schema::new("quotas", StreamKind::Model, columns([("owner", Text), ("quota", Number)]), &[0])
}

pub fn all() -> [Schema; 4] {
    [deals(), companies(), links(), quotas()]
}

/// `values` is `name=text` pairs between commas.
pub fn row(schema: &Schema, values: &str, origin: Origin) -> Entry {
    let value = |pair: &str| {
        let (name, text) = pair.trim().split_once('=').unwrap();
        let at = schema.position(name).unwrap_or_else(|| panic!("no column {name}"));
        (!text.is_empty()).then(|| (at, Value::parse(schema.columns[at].ty, text).unwrap()))
    };
    Entry::Put { stream: schema.stream.clone(), row: values.split(", ").filter_map(value).collect(), origin }
}

pub fn put(schema: &Schema, values: &str) -> Entry {
    row(schema, values, Origin::Change)
}

pub fn deal(values: &str) -> Entry {
    put(&deals(), values)
}

/// A whole load.
pub fn load(schema: &Schema, rows: &[&str]) -> Vec<Entry> {
    let stream = || schema.stream.clone();
    let rows = rows.iter().map(|values| row(schema, values, Origin::Load));
    [Entry::Layout(schema.clone()), Entry::Loading { stream: stream() }]
        .into_iter()
        .chain(rows)
        .chain([Entry::Loaded { stream: stream() }])
        .collect()
}

pub fn merge(stream: &str, survivor: &str, losers: &[&str]) -> Entry {
    Entry::Merge {
        stream: stream.into(),
        survivor: survivor.into(),
        losers: losers.iter().map(|&id| id.into()).collect(),
    }
}

pub fn erase(stream: &str, id: &str) -> Entry {
    Entry::Erase { stream: stream.into(), id: id.into() }
}

pub fn unlink(from: &str, to: &str) -> Entry {
    Entry::Remove { stream: links().stream, key: format!("[\"{from}\",\"{to}\"]") }
}
