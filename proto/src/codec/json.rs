//! Events as JSON. A null column is left out, and a number keeps all of its digits.

use std::collections::BTreeMap;

use serde::ser::Error as _;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use super::{CONNECTOR, Codec, DecodeError, EVENT_FORMAT, malformed};
use crate::stored::check_format;
use crate::{ColumnType, Event, Op, Reason, Row, Schema, Value};

#[derive(Serialize, Deserialize)]
struct Envelope<R, S> {
    op: S,
    before: Option<R>,
    after: Option<R>,
    changed: Vec<S>,
    reason: Option<S>,
    source: Source<S>,
    ts_ms: i64,
}

#[derive(Serialize, Deserialize)]
struct Source<S> {
    format: u64,
    connector: S,
    name: S,
    stream: S,
    row_version: i64,
    ts_ms: i64,
}

struct NamedRow<'a>(&'a Schema, &'a Row);

impl Serialize for NamedRow<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.1.iter().map(|(at, value)| (&self.0.columns[at].name, Plain(value))))
    }
}

struct Plain<'a>(&'a Value);

impl Serialize for Plain<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Text(text) => serializer.serialize_str(text),
            Value::Integer(integer) => serializer.serialize_i64(*integer),
            Value::Bool(flag) => serializer.serialize_bool(*flag),
            Value::Date(_) | Value::Time(_) => serializer.collect_str(self.0),
            // A line break in JSON is only ever white space, and an event must fit on one line.
            Value::Number(_) | Value::Json(_) => RawValue::from_string(self.0.to_string().replace(['\n', '\r'], " "))
                .map_err(S::Error::custom)?
                .serialize(serializer),
        }
    }
}

fn to_string(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a JSON value is valid by construction")
}

/// One row as a JSON object.
pub fn write_row(schema: &Schema, row: &Row) -> String {
    to_string(&NamedRow(schema, row))
}

pub fn write(codec: &Codec, event: &Event) -> Vec<u8> {
    let schema = codec.schema();
    to_string(&Envelope {
        op: event.op.code(),
        before: event.before.as_ref().map(|row| NamedRow(schema, row)),
        after: event.after.as_ref().map(|row| NamedRow(schema, row)),
        changed: event.changed.iter().map(|&at| schema.columns[at].name.as_str()).collect(),
        reason: event.reason.map(Reason::name),
        source: Source {
            format: EVENT_FORMAT as u64,
            connector: CONNECTOR,
            name: &codec.pipeline,
            stream: &schema.stream,
            row_version: event.version,
            ts_ms: event.source_ms,
        },
        ts_ms: event.ts_ms,
    })
    .into_bytes()
}

type RawRow<'a> = BTreeMap<String, &'a RawValue>;

pub fn read(codec: &Codec, bytes: &[u8]) -> Result<Event, DecodeError> {
    let envelope: Envelope<RawRow, String> = serde_json::from_slice(bytes).map_err(|_| malformed())?;
    check_format("an event", envelope.source.format, EVENT_FORMAT as u64)?;
    let position = |name: &String| codec.position(name).ok_or(DecodeError::UnknownSchema);
    let row = |raw: RawRow| -> Result<Row, DecodeError> {
        let value = |(name, json)| {
            let at = position(&name)?;
            Ok((at, read_value(codec.schema().columns[at].ty, json).ok_or_else(malformed)?))
        };
        raw.into_iter().map(value).collect()
    };
    Ok(Event {
        op: Op::from_code(&envelope.op).ok_or_else(malformed)?,
        before: envelope.before.map(row).transpose()?,
        after: envelope.after.map(row).transpose()?,
        changed: envelope.changed.iter().map(position).collect::<Result<_, _>>()?,
        reason: envelope.reason.map(|name| Reason::from_name(&name).ok_or_else(malformed)).transpose()?,
        version: envelope.source.row_version,
        source_ms: envelope.source.ts_ms,
        ts_ms: envelope.ts_ms,
    })
}

fn read_value(ty: ColumnType, json: &RawValue) -> Option<Value> {
    match ty {
        ColumnType::Text => serde_json::from_str(json.get()).ok().map(Value::Text),
        ColumnType::Date | ColumnType::Time => Value::parse(ty, serde_json::from_str(json.get()).ok()?),
        _ => Value::parse(ty, json.get()),
    }
}
