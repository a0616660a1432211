//! Custom behavioural events and timeline events.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use spoke_proto::{Result, time};

use super::{Blame, NewProperty, Rejection, Reply, Verdict, Writer};
use crate::{ApiError, ObjectType, Outcome, Property, PropertyOption, Request, paths, wire};

/// Where events go.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum EventChannel {
    /// By its full name, `pe<account>_<name>`.
    Custom(String),
    /// By the template's id.
    Timeline(String),
    /// The successor of timeline events, by the type's name.
    App(String),
}

impl EventChannel {
    /// The most events in a call.
    pub fn batch(&self) -> usize {
        if matches!(self, Self::Custom(_)) { 500 } else { 100 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    Record(u64),
    /// HubSpot creates the contact if there is none.
    Email(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventInput {
    /// A UUID. HubSpot keeps the first event that has it.
    pub id: String,
    pub subject: Subject,
    pub occurred_ms: i64,
    pub properties: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub struct EventDefinition {
    pub full_name: String,
    pub object_type_id: String,
    pub properties: Vec<Property>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireDefinition {
    fully_qualified_name: String,
    primary_object_id: Option<String>,
    #[serde(default, deserialize_with = "wire::or_default")]
    properties: Vec<WireProperty>,
}

#[derive(Deserialize)]
struct WireProperty {
    name: String,
    #[serde(default, rename = "type", deserialize_with = "wire::or_default")]
    kind: String,
    #[serde(default, deserialize_with = "wire::or_default")]
    options: Vec<PropertyOption>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    results: Vec<Value>,
    #[serde(deserialize_with = "wire::or_default")]
    errors: Vec<ApiError>,
}

impl EventInput {
    fn to_wire(&self, channel: &EventChannel) -> Value {
        let (Self { id, properties, .. }, at) = (self, time::iso(self.occurred_ms).to_string());
        let mut event = match channel {
            EventChannel::Custom(name) => {
                json!({ "eventName": name, "uuid": id, "occurredAt": at, "properties": properties })
            }
            EventChannel::Timeline(template) => {
                json!({ "eventTemplateId": template, "id": id, "timestamp": at, "tokens": properties })
            }
            EventChannel::App(name) => {
                json!({ "eventTypeName": name, "id": id, "timestamp": at, "properties": properties })
            }
        };
        match &self.subject {
            Subject::Record(id) => event["objectId"] = id.to_string().into(),
            Subject::Email(email) => event["email"] = email.as_str().into(),
        }
        event
    }
}

impl Writer {
    /// Harmless to repeat, because of the events' ids. One that HubSpot already has counts as done.
    pub async fn send_events(&self, channel: &EventChannel, events: &[EventInput]) -> Result<Vec<Verdict<()>>> {
        let (endpoint, scope) = match channel {
            EventChannel::Custom(_) => (paths::EVENTS_SEND, "analytics.behavioral_events.send"),
            EventChannel::Timeline(_) => (paths::TIMELINE_EVENTS, "timeline"),
            EventChannel::App(_) => (paths::APP_EVENTS, "timeline"),
        };
        let request = |events: &[&EventInput]| {
            let inputs = Value::from_iter(events.iter().map(|event| event.to_wire(channel)));
            Request::post(endpoint, &[]).json(&json!({ "inputs": inputs })).scope(scope)
        };
        let read = |events: &[&EventInput], answer: Option<Answer>| {
            let answer = answer.unwrap_or_default();
            let Some(rejection) = answer.errors.iter().map(Rejection::from).find(|error| !error.is_conflict()) else {
                return Reply::all_done(events.len(), ());
            };
            let is_done = |event: &EventInput| answer.results.iter().any(|result| result["id"] == event.id);
            let verdicts = events.iter().map(|event| if is_done(event) { Verdict::Done(()) } else { Verdict::Unknown });
            Reply { verdicts: verdicts.collect(), unexplained: Some(rejection) }
        };
        let mut verdicts = self.send_all(events, request, read, |_, _| Blame::Unknown).await?;
        for verdict in &mut verdicts {
            if matches!(verdict, Verdict::Refused(rejection) if rejection.is_conflict()) {
                *verdict = Verdict::Done(());
            }
        }
        Ok(verdicts)
    }

    /// `name` has no `pe<account>_` in front.
    pub async fn event_definition(&self, name: &str) -> Result<Option<EventDefinition>> {
        let request = Request::get(paths::EVENT_DEFINITION, &[name]).scope(DEFINITIONS_SCOPE);
        let definition: WireDefinition = match self.call(&request).await? {
            Outcome::Refused(refusal) if refusal.status == 404 => return Ok(None),
            outcome => outcome.into_result()?,
        };
        let property = |WireProperty { name, kind, options }| Property { name, kind, options, ..Property::default() };
        Ok(Some(EventDefinition {
            full_name: definition.fully_qualified_name,
            object_type_id: definition.primary_object_id.unwrap_or_else(|| "0-1".to_owned()),
            properties: definition.properties.into_iter().map(property).collect(),
        }))
    }

    pub async fn define_event(&self, name: &str, object: &ObjectType, properties: &[NewProperty]) -> Result<()> {
        let property = |new: &NewProperty| json!({ "name": new.name, "label": new.label(), "type": new.kind });
        let primary = match object.name.as_str() {
            "contacts" => "CONTACT",
            "companies" => "COMPANY",
            "deals" => "DEAL",
            "tickets" => "TICKET",
            _ => &object.id,
        };
        let properties = Value::from_iter(properties.iter().map(property));
        let body = json!({ "name": name, "label": name, "primaryObject": primary, "propertyDefinitions": properties });
        let request = Request::post(paths::EVENT_DEFINITIONS, &[]).json(&body).scope(DEFINITIONS_SCOPE);
        self.define(&request).await
    }
}

const DEFINITIONS_SCOPE: &str = "behavioral_events.event_definitions.read_write";
