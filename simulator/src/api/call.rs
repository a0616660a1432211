//! A request, and the reading of its parameters.

use std::borrow::Cow;

use axum::http::header;
use axum::http::request::Parts;
use bytes::Bytes;
use serde_json::Value;
use url::form_urlencoded;

use super::routes::{self, Route};
use crate::auth::Caller;
use crate::crm::Object;
use crate::crm::table::{Slot, Table};
use crate::refusal::{Refusal, Result};
use crate::world::World;
use crate::{Endpoint, Sensitivity};

pub(crate) struct Call<'a> {
    pub route: Route<'a>,
    pub path: &'a str,
    pub url_length: usize,
    pub query: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    pub authorization: Option<&'a str>,
    pub content_type: &'a str,
    pub host: &'a str,
    pub body: Bytes,
    pub caller: Caller,
}

impl<'a> Call<'a> {
    pub fn new(parts: &'a Parts, body: Bytes) -> Self {
        let header = |name| parts.headers.get(name).and_then(|value| value.to_str().ok());
        let (path, query) = (parts.uri.path(), parts.uri.query().unwrap_or_default());
        let mut call = Self {
            route: routes::find(parts.method.as_str(), path),
            path,
            url_length: path.len() + 1 + query.len(),
            query: form_urlencoded::parse(query.as_bytes()).collect(),
            authorization: header(header::AUTHORIZATION),
            content_type: header(header::CONTENT_TYPE).unwrap_or_default(),
            host: header(header::HOST).unwrap_or_default(),
            body,
            caller: Caller::default(),
        };
        if call.route.endpoint == Endpoint::List && call.flag("archived") {
            call.route.endpoint = Endpoint::ListArchived;
        }
        call
    }

    /// The path segment that stands for the route's `n`th placeholder.
    pub fn segment(&self, n: usize) -> &str {
        self.route.segments.get(n).map_or("", String::as_str)
    }

    pub fn param(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(key, _)| key == name).map(|(_, value)| &**value)
    }

    pub fn flag(&self, name: &str) -> bool {
        self.param(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// A parameter that may be repeated, joined with commas, or both.
    pub fn names(&self, name: &str) -> Vec<&str> {
        let values = self.query.iter().filter(|(key, _)| key == name);
        values.flat_map(|(_, value)| value.split(',')).filter(|value| !value.is_empty()).collect()
    }

    pub fn limit(&self, default: usize, most: usize) -> Result<usize> {
        let limit = self.param("limit").map_or(Some(default), |text| text.parse().ok());
        let allowed = limit.filter(|limit| (1..=most).contains(limit));
        allowed.ok_or_else(|| Refusal::invalid(format!("limit must be between 1 and {most}")))
    }

    pub fn json(&self) -> Result<Value> {
        if !self.content_type.starts_with("application/json") {
            return Err(Refusal::html(415));
        }
        serde_json::from_slice(&self.body).map_err(|error| Refusal::bare(400, format!("Invalid input JSON: {error}")))
    }

    /// The object with this name, if the caller may `read` or `write` it.
    pub fn object_named(&self, world: &World, name: &str, access: &str) -> Result<Object> {
        let object = world.crm.object_in_path(name)?;
        world.auth.require_object(&self.caller, &world.crm.tables[object], access).map(|()| object)
    }

    /// The object in the path.
    pub fn object(&self, world: &World, access: &str) -> Result<Object> {
        self.object_named(world, self.route.object.unwrap_or_default(), access)
    }

    pub fn require(&self, world: &World, scope: &str) -> Result<()> {
        world.auth.require(&self.caller, &[scope.into()])
    }

    pub fn require_sensitivity(&self, world: &World, table: &Table, level: Sensitivity, access: &str) -> Result<()> {
        match level {
            Sensitivity::None => Ok(()),
            _ => self.require(world, &format!("crm.objects.{}.{}.{access}.v2", table.kind.scope, level.name())),
        }
    }

    /// The slots of the properties that exist among `names`, if the caller may read them all.
    pub fn readable(&self, world: &World, table: &Table, names: &[&str]) -> Result<Vec<Slot>> {
        let allowed = |slot: Slot| self.require_sensitivity(world, table, table.properties[slot].sensitivity, "read");
        names.iter().filter_map(|name| table.slot(name)).map(|slot| allowed(slot).map(|()| slot)).collect()
    }
}

/// A JSON scalar as text: HubSpot takes numbers and booleans where it documents strings.
pub(crate) fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

pub(crate) fn required(body: &Value, key: &str) -> Result<String> {
    text(&body[key]).ok_or_else(|| Refusal::invalid(format!("Some required fields were not set: [{key}]")))
}

pub(crate) fn array(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn strings(value: &Value) -> Vec<&str> {
    array(value).iter().filter_map(Value::as_str).collect()
}

pub(crate) fn at_most(count: usize, most: usize) -> Result<()> {
    if count > most {
        Err(Refusal::invalid(format!("A batch takes at most {most} inputs, not {count}")))
    } else {
        Ok(())
    }
}

pub(crate) fn inputs(body: &Value, most: usize) -> Result<&[Value]> {
    let inputs =
        body["inputs"].as_array().ok_or_else(|| Refusal::invalid("Some required fields were not set: [inputs]"))?;
    at_most(inputs.len(), most).map(|()| inputs.as_slice())
}
