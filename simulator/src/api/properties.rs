//! Property definitions and custom object schemas.

use serde_json::{Value, json};

use super::call::{array, inputs, required, text};
use super::{Call, Reply};
use crate::crm::Object;
use crate::crm::property::External;
use crate::crm::table::Table;
use crate::refusal::{Refusal, Result};
use crate::world::World;
use crate::{Kind, Property, Sensitivity};

const DEFINED_AT: &str = "2024-01-15T09:00:00.000Z";
const MOST_UNIQUE: usize = 10;

fn definition(property: &Property) -> Value {
    let yes_no = [("true".to_owned(), "Yes".to_owned()), ("false".to_owned(), "No".to_owned())];
    let options = if property.kind == Kind::Bool { &yes_no } else { property.options.as_slice() };
    let option = |(order, (value, label)): (usize, &(String, String))| json!({ "label": label, "value": value, "description": "", "displayOrder": order, "hidden": false });
    let mut definition = json!({
        "name": property.name,
        "label": property.label,
        "type": property.kind.type_name(),
        "fieldType": property.field_type(),
        "description": format!("{}, as recorded in the simulated account.", property.label),
        "groupName": property.group,
        "options": options.iter().enumerate().map(option).collect::<Value>(),
        "displayOrder": -1,
        "calculated": false,
        "externalOptions": property.external.is_some(),
        "hasUniqueValue": property.unique,
        "hidden": false,
        "formField": !property.read_only,
        "dataSensitivity": property.sensitivity.name(),
        "createdAt": DEFINED_AT,
        "updatedAt": DEFINED_AT,
        "modificationMetadata": {
            "archivable": !property.built_in,
            "readOnlyDefinition": property.built_in,
            "readOnlyValue": property.read_only,
        },
    });
    if property.built_in {
        definition["hubspotDefined"] = true.into();
    } else {
        definition["archived"] = property.removed.into();
    }
    if property.external == Some(External::Owners) {
        definition["referencedObjectType"] = "OWNER".into();
    }
    definition
}

/// The object in the path. Either its schema scope or its records' scope lets the caller see its properties.
fn viewable(world: &World, call: &Call) -> Result<Object> {
    let object = world.crm.object_in_path(call.route.object.unwrap_or_default())?;
    let (table, kind) = (&world.crm.tables[object], &world.crm.tables[object].kind);
    let by_schema = call.require(world, &format!("crm.schemas.{}.read", kind.scope));
    if table.subscribed && (by_schema.is_ok() || call.object(world, "read").is_ok()) {
        return Ok(object);
    }
    let (name, scope) = (kind.singular.to_uppercase(), kind.scope);
    Err(Refusal::bare(
        403,
        format!("You do not have permissions to view object type {name} (requires one of [{scope}-read])"),
    ))
}

fn changeable(world: &World, call: &Call) -> Result<Object> {
    let object = viewable(world, call)?;
    call.require(world, &format!("crm.schemas.{}.write", world.crm.tables[object].kind.scope)).map(|()| object)
}

fn sensitivity(name: Option<&str>) -> Result<Sensitivity> {
    let levels = [Sensitivity::None, Sensitivity::Sensitive, Sensitivity::HighlySensitive];
    let level = levels.into_iter().find(|level| name.is_none_or(|name| name == level.name()));
    level.ok_or_else(|| Refusal::invalid("Unknown dataSensitivity"))
}

fn definitions(table: &Table, level: Sensitivity, removed: bool) -> impl Iterator<Item = Value> {
    let listed = move |property: &&Property| property.sensitivity == level && property.removed == removed;
    table.properties.iter().filter(listed).map(definition)
}

pub(super) fn list(world: &mut World, call: &Call) -> Result<Reply> {
    let (table, level) = (&world.crm.tables[viewable(world, call)?], sensitivity(call.param("dataSensitivity"))?);
    call.require_sensitivity(world, table, level, "read")?;
    let results: Vec<_> = definitions(table, level, call.flag("archived")).map(|entry| entry.to_string()).collect();
    Ok(Reply::written(format!("{{\"results\":[{}]}}", results.join(",")), 0))
}

/// The v1 and v2 form: a bare array, with flat flags and numeric times.
pub(super) fn legacy(world: &mut World, call: &Call) -> Result<Reply> {
    let flatten = |mut entry: Value| {
        let flags =
            entry.as_object_mut().and_then(|members| members.remove("modificationMetadata")).unwrap_or_default();
        for flag in ["readOnlyDefinition", "readOnlyValue"] {
            entry[flag] = flags[flag].clone();
        }
        for time in ["createdAt", "updatedAt"] {
            entry[time] = crate::clock::parse(DEFINED_AT).into();
        }
        entry
    };
    let table = &world.crm.tables[viewable(world, call)?];
    Ok(Reply::json(&definitions(table, Sensitivity::None, false).map(flatten).collect()))
}

/// Airbyte asks for these before it reads anything, and fails on an empty list.
pub(super) fn of_forms(_: &mut World, _: &Call) -> Result<Reply> {
    Ok(Reply::json(&json!([definition(&Property::new("hs_name", Kind::String))])))
}

pub(super) fn one(world: &mut World, call: &Call) -> Result<Reply> {
    let table = &world.crm.tables[viewable(world, call)?];
    let property = &table.properties[table.known_slot(call.segment(0))?];
    call.require_sensitivity(world, table, property.sensitivity, "read")?;
    Ok(Reply::json(&definition(property)))
}

fn group(name: &String) -> Value {
    json!({ "name": name, "label": name, "displayOrder": -1, "archived": false })
}

pub(super) fn groups(world: &mut World, call: &Call) -> Result<Reply> {
    let groups = &world.crm.tables[viewable(world, call)?].groups;
    Ok(Reply::json(&json!({ "results": groups.iter().map(group).collect::<Value>() })))
}

pub(super) fn create_group(world: &mut World, call: &Call) -> Result<Reply> {
    let (object, body) = (changeable(world, call)?, call.json()?);
    let (name, _) = (required(&body, "name")?, required(&body, "label")?);
    let groups = &mut world.crm.tables[object].groups;
    if groups.contains(&name) {
        return Err(Refusal::new(409, "OBJECT_ALREADY_EXISTS", format!("The group '{name}' already exists.")));
    }
    groups.push(name.clone());
    Ok(Reply::json(&group(&name)).created())
}

fn kind(type_name: &str, field_type: &str) -> Result<Kind> {
    let field_types: &[&str] = match type_name {
        "string" => &["text", "textarea", "html", "phonenumber", "file"],
        "number" => &["number"],
        "bool" => &["booleancheckbox"],
        "date" | "datetime" => &["date"],
        "enumeration" => &["select", "radio", "checkbox", "booleancheckbox"],
        _ => &[],
    };
    let kind = Kind::from_wire(type_name, field_type).filter(|_| field_types.contains(&field_type));
    kind.ok_or_else(|| Refusal::invalid(format!("A property cannot have type {type_name} and fieldType {field_type}")))
}

fn options(body: &Value) -> Result<Vec<(String, String)>> {
    array(&body["options"]).iter().map(|option| Ok((required(option, "value")?, required(option, "label")?))).collect()
}

fn add(table: &mut Table, body: &Value) -> Result<Value> {
    let name = required(body, "name")?;
    let legal = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit() || letter == '_';
    if !name.starts_with(|first: char| first.is_ascii_lowercase())
        || !name.chars().all(legal)
        || name.starts_with("hs_")
    {
        return Err(Refusal::invalid(
            "A property's name is lower-case letters, digits and underscores, from a letter other than hs_",
        ));
    }
    let property = Property {
        label: required(body, "label")?,
        group: required(body, "groupName")?,
        options: options(body)?,
        unique: body["hasUniqueValue"] == true,
        sensitivity: sensitivity(body["dataSensitivity"].as_str())?,
        ..Property::new(&name, kind(&required(body, "type")?, &required(body, "fieldType")?)?)
    };
    if !table.groups.contains(&property.group) {
        return Err(Refusal::invalid(format!("The property group '{}' does not exist", property.group)));
    }
    if matches!(property.kind, Kind::Enumeration | Kind::MultiSelect | Kind::Bool) && property.options.is_empty() {
        return Err(Refusal::invalid(format!("The property '{name}' must have options")));
    }
    if property.unique && table.defined().filter(|(_, other)| other.unique).count() >= MOST_UNIQUE {
        return Err(Refusal::invalid(format!("An object can have at most {MOST_UNIQUE} unique properties")));
    }
    table.add_property(property).map(|slot| definition(&table.properties[slot]))
}

pub(super) fn create(world: &mut World, call: &Call) -> Result<Reply> {
    let object = changeable(world, call)?;
    Ok(Reply::json(&add(&mut world.crm.tables[object], &call.json()?)?).created())
}

pub(super) fn create_batch(world: &mut World, call: &Call) -> Result<Reply> {
    let (object, body) = (changeable(world, call)?, call.json()?);
    let outcomes = inputs(&body, 100)?.iter().map(|input| add(&mut world.crm.tables[object], input)).collect();
    Ok(Reply::outcomes(outcomes, world.crm.now).created())
}

/// The custom property in the path.
fn own_property(table: &Table, call: &Call) -> Result<Property> {
    let property = &table.properties[table.known_slot(call.segment(0))?];
    if property.built_in {
        Err(Refusal::invalid("The property's definition is read-only"))
    } else {
        Ok(property.clone())
    }
}

pub(super) fn update(world: &mut World, call: &Call) -> Result<Reply> {
    let (object, body) = (changeable(world, call)?, call.json()?);
    let table = &mut world.crm.tables[object];
    let mut property = own_property(table, call)?;
    if body["hasUniqueValue"] == true && !property.unique && !world.crm.switches.unique_flag_can_be_added {
        return Err(Refusal::invalid("An existing property cannot be made unique"));
    }
    property.unique |= body["hasUniqueValue"] == true;
    property.label = text(&body["label"]).unwrap_or(property.label);
    let type_name = body["type"].as_str().unwrap_or(property.kind.type_name());
    property.kind = kind(type_name, body["fieldType"].as_str().unwrap_or(property.field_type()))?;
    if body["options"].is_array() {
        property.options = options(&body)?;
    }
    let reply = Reply::json(&definition(&property));
    table.change_property(call.segment(0), |old| *old = property).map(|()| reply)
}

pub(super) fn remove(world: &mut World, call: &Call) -> Result<Reply> {
    let object = changeable(world, call)?;
    let table = &mut world.crm.tables[object];
    table.remove_property(&own_property(table, call)?.name).map(|()| Reply::empty(204))
}

fn schema_of(table: &Table) -> Value {
    let kind = &table.kind;
    json!({
        "id": kind.type_id.get(2..),
        "objectTypeId": kind.type_id,
        "name": kind.name,
        "fullyQualifiedName": kind.singular,
        "labels": { "singular": kind.name, "plural": kind.name },
        "requiredProperties": table.required,
        "properties": definitions(table, Sensitivity::None, false).collect::<Value>(),
        "associations": [],
        "archived": false,
        "createdAt": DEFINED_AT,
        "updatedAt": DEFINED_AT,
    })
}

pub(super) fn schemas(world: &mut World, call: &Call) -> Result<Reply> {
    let any_of = ["crm.schemas.custom.read", "crm.objects.custom.read"].map(String::from);
    // This endpoint puts the scopes at the top of its error, unlike the others.
    world.auth.require(&call.caller, &any_of).map_err(|_| {
        let refusal = Refusal::new(403, "MISSING_SCOPES", "One or more of the following scopes are required.");
        refusal.context("requiredGranularScopes", &any_of).context("links", ["https://developers.hubspot.com/scopes"])
    })?;
    let custom = world.crm.tables.iter().filter(|table| table.kind.custom && !call.flag("archived"));
    Ok(Reply::json(&json!({ "results": custom.map(schema_of).collect::<Value>() })))
}

pub(super) fn schema(world: &mut World, call: &Call) -> Result<Reply> {
    Ok(Reply::json(&schema_of(&world.crm.tables[viewable(world, call)?])))
}
