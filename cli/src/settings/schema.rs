//! The JSON Schema of the settings: the stages' own types, and the keys that the loader adds to them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};
use spoke_hubspot::HubSpotSettings;
use spoke_log::kafka::KafkaSettings;
use spoke_processor::QuerySettings;
use spoke_reader::ReaderSettings;
use spoke_reader::model::ModelSettings;
use spoke_warehouse::ConnectionSettings;
use spoke_writer::TargetSettings;
use spoke_writer::sync::SyncSettings;

use super::shape::{FILE_FORM, REQUIRED_SECRET};

/// The settings of one Spoke pipeline.
#[derive(JsonSchema)]
#[schemars(title = "spoke.toml", deny_unknown_fields)]
#[expect(dead_code, reason = "it gives the schema; sections are read one by one")]
struct File {
    /// The prefix of topics and consumer groups. The default is `"hubspot"`. Changing it starts a new pipeline.
    name: Option<String>,
    /// The account, and how much of its API quota Spoke may use.
    hubspot: Option<HubSpotSettings>,
    /// Leave this section out to use the embedded log in `.spoke`, beside the settings file.
    kafka: Option<KafkaSettings>,
    /// What to read from HubSpot. Without this section Spoke reads all that the token may, unless there are syncs:
    /// then only what they and the queries need.
    reader: Option<ReaderSettings>,
    /// Continuous queries. Each result is a stream of the query's name.
    queries: Option<BTreeMap<String, QuerySettings>>,
    /// Where streams are delivered. With no target, no Kafka and no sync, the target is `sqlite:hubspot.db`.
    targets: Option<BTreeMap<String, TargetSettings>>,
    /// Connections that several targets and models share, through `connection = "NAME"`.
    connections: Option<BTreeMap<String, ConnectionSettings>>,
    /// Warehouse queries, each read as a stream of the model's name.
    models: Option<BTreeMap<String, ModelSettings>>,
    /// Streams that are written into HubSpot.
    syncs: Option<BTreeMap<String, SyncSettings>>,
}

pub fn json_schema() -> Value {
    let generator = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true).into_generator();
    let mut schema = generator.into_root_schema_for::<File>().to_value();
    add_file_forms(&mut schema);
    for section in ["targets", "models"] {
        schema["properties"][section]["additionalProperties"]["properties"]["connection"] = json!({
            "type": "string",
            "description": "In place of `url`: the name of a `[connections.NAME]` section, whose keys apply here.",
        });
    }
    schema
}

fn add_file_forms(schema: &mut Value) {
    let properties = schema["properties"].as_object().into_iter().flatten();
    let secrets: Vec<String> =
        properties.filter(|(_, key)| key["writeOnly"] == true).map(|(name, _)| name.clone()).collect();
    match schema {
        Value::Object(table) => table.values_mut().for_each(add_file_forms),
        Value::Array(items) => items.iter_mut().for_each(add_file_forms),
        _ => {}
    }
    for secret in secrets {
        let form = &mut schema["properties"][format!("{secret}_file")];
        if form.is_null() {
            *form =
                json!({ "type": "string", "description": format!("A file that holds `{secret}`."), FILE_FORM: true });
        }
        if let Some(Value::Array(required)) = schema.get_mut("required")
            && required.extract_if(.., |name| *name == secret).count() > 0
        {
            schema["properties"][secret][REQUIRED_SECRET] = true.into();
        }
    }
}
