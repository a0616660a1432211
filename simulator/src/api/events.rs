//! Custom behavioural events and timeline events.

use serde_json::{Value, json};

use super::call::{array, at_most, inputs, required, text};
use super::read::look_up;
use super::streams::page_by_after;
use super::{Call, Reply};
use crate::clock;
use crate::crm::table::Table;
use crate::listings::Received;
use crate::refusal::{Refusal, Result};
use crate::world::World;

const DEFINE: &str = "behavioral_events.event_definitions.read_write";
const MOST_PROPERTIES: usize = 50;

pub(super) fn definitions(world: &mut World, call: &Call) -> Result<Reply> {
    call.require(world, DEFINE)?;
    let wanted = call.param("searchString").unwrap_or_default();
    let found = world.listings.event_definitions.iter().filter(|(name, _)| name.contains(wanted));
    page_by_after(
        call,
        &found.map(|(_, definition)| definition).collect::<Vec<_>>(),
        call.limit(100, 500)?,
        Value::clone,
    )
}

pub(super) fn definition(world: &mut World, call: &Call) -> Result<Reply> {
    call.require(world, DEFINE)?;
    let named =
        |definition: &&Value| ["name", "fullyQualifiedName"].iter().any(|key| definition[key] == call.segment(0));
    let found = world.listings.event_definitions.values().find(named);
    found.map(Reply::json).ok_or_else(|| Refusal::not_found("The event is not defined"))
}

pub(super) fn define(world: &mut World, call: &Call) -> Result<Reply> {
    call.require(world, DEFINE)?;
    let body = call.json()?;
    let label = required(&body, "label")?;
    let name = text(&body["name"]).unwrap_or(label.to_lowercase().replace(' ', "_"));
    let properties = array(&body["propertyDefinitions"]);
    at_most(properties.len(), MOST_PROPERTIES)?;
    at_most(world.listings.event_definitions.len() + 1, 500)?;
    properties.iter().try_for_each(|property| required(property, "label").and(required(property, "type")).map(drop))?;
    if name.len() > 50 {
        return Err(Refusal::invalid("An event's name has at most 50 characters"));
    }
    let table = &world.crm.tables[world.crm.object_in_path(body["primaryObject"].as_str().unwrap_or("contacts"))?];
    Ok(Reply::json(world.listings.define_event(world.config.account_id, &name, table, properties.into())?).created())
}

/// The event with the id of the record that it names in `_record`.
fn matched(table: &Table, event: &Value, time: &str) -> Result<Value> {
    if text(&event[time]).is_some_and(|at| clock::parse(&at).is_none()) {
        return Err(Refusal::invalid(format!("{time} is not a time")));
    }
    let row = match (text(&event["objectId"]), text(&event["email"])) {
        (Some(id), _) => look_up(table, None, &id, false),
        (None, Some(email)) => table.slot("email").and_then(|slot| table.holder(slot, &email)),
        (None, None) if event["utk"].is_string() => None,
        (None, None) => return Err(Refusal::invalid("An event needs an objectId, an email or a utk")),
    };
    let mut event = event.clone();
    event["_record"] = row.map(|row| row.id).into();
    Ok(event)
}

/// Keeps an event unless its id was used. The first one wins.
fn keep(received: &mut Received, kind: String, id: Option<String>, event: Value) -> Result<()> {
    if let Some(id) = id
        && !received.ids.insert((kind, id.clone()))
    {
        received.repeats += 1;
        return Err(Refusal::new(409, "OBJECT_ALREADY_EXISTS", "An event with this id exists").context("id", [id]));
    }
    received.kept.push(event);
    Ok(())
}

fn check_custom(world: &World, event: &Value) -> Result<(String, Value)> {
    let name = required(event, "eventName")?;
    let definition = world.listings.event_definitions.get(&name);
    let definition = definition.ok_or_else(|| Refusal::invalid(format!("The event {name} is not defined")))?;
    let properties = event["properties"].as_object().into_iter().flatten();
    at_most(properties.clone().count(), MOST_PROPERTIES)?;
    for (name, value) in properties {
        let value = text(value).unwrap_or_default();
        if name.len() > 50 || value.chars().count() > if value.starts_with("http") { 1024 } else { 256 } {
            return Err(
                Refusal::invalid(format!("The event property {name} is too long")).context("propertyName", [name])
            );
        }
    }
    let object = world.crm.object_in_path(definition["primaryObjectId"].as_str().unwrap_or_default())?;
    Ok((name, matched(&world.crm.tables[object], event, "occurredAt")?))
}

fn send_all(world: &mut World, call: &Call, events: &[Value]) -> Result<Reply> {
    call.require(world, "analytics.behavioral_events.send")?;
    let mut outcome = Ok(());
    for (name, event) in events.iter().map(|event| check_custom(world, event)).collect::<Result<Vec<_>>>()? {
        // The others of a batch are kept even when one is a repeat.
        outcome = outcome.and(keep(&mut world.listings.events, name, text(&event["uuid"]), event));
    }
    if world.crm.switches.repeated_event_refused {
        outcome?;
    }
    Ok(Reply::empty(204))
}

pub(super) fn send(world: &mut World, call: &Call) -> Result<Reply> {
    send_all(world, call, &[call.json()?])
}

pub(super) fn send_batch(world: &mut World, call: &Call) -> Result<Reply> {
    send_all(world, call, inputs(&call.json()?, 500)?)
}

/// `kind` is the member that names the event's type. Any type is accepted, since they belong to an app.
fn add_to_timeline(world: &mut World, call: &Call, kind: &str, events: &[Value]) -> Result<Vec<Result<Value>>> {
    call.require(world, "timeline")?;
    let contacts = &world.crm.tables[world.crm.object("contacts")?];
    let check = |event: &Value| {
        if text(&event["id"]).is_some_and(|id| id.len() > 500) || event.to_string().len() > 1 << 20 {
            return Err(Refusal::invalid("The event or its id is too large"));
        }
        Ok((required(event, kind)?, matched(contacts, event, "timestamp")?))
    };
    let checked = events.iter().map(check).collect::<Result<Vec<_>>>()?;
    let add = |(sent, (kind, event)): (&Value, (String, Value))| match keep(
        &mut world.listings.timeline,
        kind,
        text(&sent["id"]),
        event,
    ) {
        Err(repeat) if !world.crm.switches.repeated_timeline_event_ignored => Err(repeat),
        _ => Ok(sent.clone()),
    };
    Ok(events.iter().zip(checked).map(add).collect())
}

/// The v3 API names a template, and its successor an event type.
fn type_member(call: &Call) -> &'static str {
    if call.path.contains("/v3/") { "eventTemplateId" } else { "eventTypeName" }
}

pub(super) fn timeline_one(world: &mut World, call: &Call) -> Result<Reply> {
    let outcome = add_to_timeline(world, call, type_member(call), &[call.json()?])?.pop();
    Ok(Reply::json(&outcome.unwrap_or(Ok(json!({})))?).created())
}

pub(super) fn timeline_batch(world: &mut World, call: &Call) -> Result<Reply> {
    let (body, most) = (call.json()?, if world.crm.switches.small_destination_batches { 100 } else { 500 });
    let outcomes = add_to_timeline(world, call, type_member(call), inputs(&body, most)?)?;
    Ok(Reply::outcomes(outcomes, world.crm.now).created())
}
