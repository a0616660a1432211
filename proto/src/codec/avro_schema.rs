//! A stream's Avro schema, and the bytes that name it at the start of a message.

use apache_avro::rabin::Rabin;
use serde_json::{Value as Json, json};

use crate::{Column, ColumnType, Context, Decimal, Result, Schema, names};

/// The envelope as JSON text. Every column is nullable with a default, so appending one is fully compatible.
pub fn avro_schema(pipeline: &str, schema: &Schema) -> String {
    let nullable = |name: &str, ty: Json| json!({ "name": name, "type": ["null", ty], "default": null });
    let field = |column: &Column| nullable(&avro_name(&column.name), avro_type(column.ty));
    let row = json!({ "type": "record", "name": "Value", "fields": Json::from_iter(schema.columns.iter().map(field)) });
    let source = json!({ "type": "record", "name": "Source", "fields": [
        { "name": "format", "type": "int" },
        { "name": "connector", "type": "string" },
        { "name": "name", "type": "string" },
        { "name": "stream", "type": "string" },
        { "name": "row_version", "type": "long" },
        { "name": "ts_ms", "type": "long" },
    ]});
    json!({
        "type": "record",
        "name": "Envelope",
        "namespace": format!("{}.{}", avro_name(pipeline), avro_name(&schema.stream)),
        "fields": [
            { "name": "source", "type": source },
            { "name": "op", "type": "string" },
            { "name": "ts_ms", "type": "long" },
            nullable("before", row),
            nullable("after", "Value".into()),
            { "name": "changed", "type": { "type": "array", "items": "string" }, "default": [] },
            nullable("reason", "string".into()),
        ],
    })
    .to_string()
}

fn avro_type(ty: ColumnType) -> Json {
    match ty {
        ColumnType::Text | ColumnType::Json => "string".into(),
        ColumnType::Integer => "long".into(),
        ColumnType::Bool => "boolean".into(),
        ColumnType::Date => json!({ "type": "int", "logicalType": "date" }),
        ColumnType::Time => json!({ "type": "long", "logicalType": "timestamp-millis" }),
        ColumnType::Number => {
            json!({ "type": "bytes", "logicalType": "decimal", "precision": Decimal::PRECISION, "scale": Decimal::SCALE })
        }
    }
}

/// Avro allows only ASCII letters, digits and underscores, and no digit first.
fn avro_name(name: &str) -> String {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let lead = if name.starts_with(|c: char| allowed(c) && !c.is_ascii_digit()) { "" } else { "_" };
    if lead.is_empty() && name.chars().all(allowed) {
        return name.to_owned();
    }
    format!("{lead}{}_{}", name.replace(|c| !allowed(c), "_"), names::suffix(name))
}

pub fn confluent_prefix(schema_id: u32) -> Vec<u8> {
    [&[0][..], &schema_id.to_be_bytes()].concat()
}

/// The marker of Avro's single-object encoding, then the schema's fingerprint.
pub fn single_object_prefix(avro_schema: &str) -> Result<Vec<u8>> {
    let mut plain: Json = serde_json::from_str(avro_schema).or_failed("the Avro schema is not JSON")?;
    drop_logical_types(&mut plain);
    let schema = apache_avro::Schema::parse_str(&plain.to_string()).or_failed("the Avro schema is not valid")?;
    Ok([&[0xC3, 0x01][..], &schema.fingerprint::<Rabin>().bytes].concat())
}

/// The specification's canonical form, and Java's, reduce a logical type to its primitive, such as `"long"`.
/// apache-avro leaves `{"type":"long"}`, which gives a fingerprint that no other library would find.
fn drop_logical_types(schema: &mut Json) {
    match schema {
        Json::Object(members) if members.contains_key("logicalType") => *schema = schema["type"].take(),
        Json::Object(members) => members.values_mut().for_each(drop_logical_types),
        Json::Array(items) => items.iter_mut().for_each(drop_logical_types),
        _ => {}
    }
}
