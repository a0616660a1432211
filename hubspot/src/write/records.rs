//! Creating, changing and removing records.

use std::collections::BTreeMap;

use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::json;
use spoke_proto::Result;

use super::{Blame, Rejection, Reply, Verdict, Writer};
use crate::wire::{self, Results};
use crate::{ObjectType, Record, Request, paths};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RecordWrite {
    Create,
    Update,
    Upsert,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RecordKey {
    Id(u64),
    /// A contact's email, or a property with unique values. A create must have it among its properties.
    Unique {
        property: String,
        value: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordInput {
    pub key: RecordKey,
    /// An empty value clears.
    pub properties: BTreeMap<String, String>,
}

/// A record as HubSpot gave it back.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Found {
    pub id: u64,
    pub archived: bool,
    /// A write created it.
    pub new: bool,
    /// Only those that are set.
    pub properties: BTreeMap<String, String>,
}

impl Found {
    /// The property to ask for, to have [`Self::former_ids`].
    pub const MERGED_IDS: &str = "hs_merged_object_ids";

    /// The records that were merged into this one.
    pub fn former_ids(&self) -> impl Iterator<Item = u64> {
        self.properties
            .get(Self::MERGED_IDS)
            .into_iter()
            .flat_map(|ids| ids.split(';'))
            .filter_map(|id| id.parse().ok())
    }
}

impl From<&Record<'_>> for Found {
    fn from(record: &Record) -> Self {
        let properties = record.properties.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        Self { id: record.id, archived: record.archived, new: false, properties }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct WireInput<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    /// Never `hs_object_id`, which HubSpot refuses as not unique.
    #[serde(skip_serializing_if = "Option::is_none")]
    id_property: Option<&'a str>,
    properties: &'a BTreeMap<String, String>,
    /// With it, HubSpot writes the good inputs of a batch and names the bad ones.
    object_write_trace_id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireResult {
    #[serde(deserialize_with = "wire::id")]
    id: u64,
    new: Option<bool>,
    #[serde(default, deserialize_with = "wire::optional_text")]
    object_write_trace_id: Option<String>,
    #[serde(default, deserialize_with = "wire::or_default")]
    properties: BTreeMap<String, Box<serde_json::value::RawValue>>,
}

impl RecordKey {
    pub fn text(&self) -> String {
        match self {
            Self::Id(id) => id.to_string(),
            Self::Unique { value, .. } => value.clone(),
        }
    }

    pub fn property(&self) -> Option<&str> {
        match self {
            Self::Id(_) => None,
            Self::Unique { property, .. } => Some(property),
        }
    }

    pub fn names(&self, record: &Found) -> bool {
        match self {
            Self::Id(id) => record.id == *id,
            Self::Unique { property, value } => record.properties.get(property) == Some(value),
        }
    }

    fn is_among(&self, ids: &[String]) -> bool {
        let text = self.text();
        ids.contains(&text)
    }
}

impl RecordInput {
    fn blame(&self, write: RecordWrite, rejection: &Rejection) -> Blame {
        let named = rejection.property.as_ref().and_then(|property| self.properties.get(property));
        let quoted = |value: &String| value.len() > 3 && rejection.message.contains(value.as_str());
        let about_property = matches!(rejection.code.as_str(), "property_doesnt_exist" | "read_only_value");
        if about_property && named.is_some() {
            Blame::Certain
        } else if self.key.is_among(&rejection.ids)
            || (write != RecordWrite::Update && quoted(&self.key.text()))
            || named.map_or_else(|| rejection.is_conflict() && self.properties.values().any(quoted), quoted)
        {
            Blame::Likely
        } else {
            Blame::Unknown
        }
    }
}

/// Results come in any order and may lack their trace id, so each is matched by that or by its key.
fn read_writes(write: RecordWrite, inputs: &[&RecordInput], body: Results<WireResult>) -> Reply<Found> {
    let mut reply = Reply::unknown(inputs.len(), None);
    let traced = |trace: &String| trace.parse::<usize>().ok().filter(|at| *at < inputs.len());
    for result in body.results {
        let values = result.properties.into_iter();
        let properties =
            values.filter_map(|(name, value)| Some((name, wire::value_text(&value)?.into_owned()))).collect();
        let new = result.new.unwrap_or(write == RecordWrite::Create);
        let mut record = Found { id: result.id, archived: false, new, properties };
        let by_key = || inputs.iter().position(|input| input.key.names(&record));
        if let Some(at) = result.object_write_trace_id.as_ref().and_then(traced).or_else(by_key) {
            // Callers keep thousands of these, and HubSpot adds a dozen properties that nobody sent.
            record.properties.retain(|name, _| inputs[at].properties.contains_key(name));
            reply.verdicts[at] = Verdict::Done(record);
        }
    }
    for error in &body.errors {
        let rejection = Rejection::from(error);
        let mut named: Vec<usize> = error.values("objectWriteTraceId").iter().filter_map(traced).collect();
        if rejection.is_not_found() {
            named.extend((0..inputs.len()).filter(|&at| inputs[at].key.is_among(&rejection.ids)));
        }
        for &at in &named {
            reply.verdicts[at] = Verdict::Refused(rejection.clone());
        }
        if named.is_empty() {
            reply.unexplained = Some(rejection);
        }
    }
    reply
}

impl Writer {
    /// At most 100 inputs, with distinct keys. A create is never sent again after a lost reply.
    pub async fn write_records(
        &self,
        object: &ObjectType,
        write: RecordWrite,
        inputs: &[RecordInput],
    ) -> Result<Vec<Verdict<Found>>> {
        let request = |inputs: &[&RecordInput]| {
            let keyed = write != RecordWrite::Create;
            let wire = inputs.iter().enumerate().map(|(at, input)| WireInput {
                id: keyed.then(|| input.key.text()),
                id_property: input.key.property().filter(|_| keyed),
                properties: &input.properties,
                object_write_trace_id: at.to_string(),
            });
            let request = match write {
                RecordWrite::Create => Request::post(paths::BATCH_CREATE, &[object.path()]).unrepeatable(),
                RecordWrite::Update => Request::post(paths::BATCH_UPDATE, &[object.path()]),
                RecordWrite::Upsert => Request::post(paths::BATCH_UPSERT, &[object.path()]),
            };
            request.json(&BTreeMap::from([("inputs", Vec::from_iter(wire))])).scope(&object.write_scope)
        };
        let read = |inputs: &[&RecordInput], body| read_writes(write, inputs, body);
        self.send_all(inputs, request, read, |rejection, input| input.blame(write, rejection)).await
    }

    /// At most 100.
    pub async fn archive(&self, object: &ObjectType, ids: &[u64]) -> Result<Vec<Verdict<()>>> {
        let request = |ids: &[&u64]| {
            let inputs: Vec<_> = ids.iter().map(|id| json!({ "id": id.to_string() })).collect();
            Request::post(paths::BATCH_ARCHIVE, &[object.path()])
                .json(&json!({ "inputs": inputs }))
                .scope(&object.write_scope)
        };
        self.send_all(ids, request, |ids, _: IgnoredAny| Reply::all_done(ids.len(), ()), |_, _| Blame::Unknown).await
    }

    /// Deletes contacts for good. HubSpot takes one to a call.
    pub async fn erase_contacts(&self, ids: &[u64]) -> Result<Vec<Verdict<()>>> {
        let mut verdicts = Vec::new();
        for id in ids {
            let request = Request::post(paths::ERASE_CONTACT, &[]).json(&json!({ "objectId": id.to_string() }));
            verdicts.push(match self.call::<IgnoredAny>(&request.scope("crm.objects.contacts.write")).await? {
                crate::Outcome::Refused(refusal) if refusal.status != 404 => {
                    Verdict::Refused(Rejection::of_call(&refusal))
                }
                _ => Verdict::Done(()),
            });
        }
        Ok(verdicts)
    }

    /// The live records that hold these values of a unique property, at most 100. Unlike search, it never lags.
    pub async fn read_by_key(
        &self,
        object: &ObjectType,
        key: &str,
        values: &[String],
        properties: &[String],
    ) -> Result<Vec<Found>> {
        let inputs: Vec<_> = values.iter().map(|value| json!({ "id": value })).collect();
        let body = json!({ "inputs": inputs, "idProperty": key, "properties": properties });
        let request = Request::post(paths::BATCH_READ, &[object.path()]).json(&body).scope(&object.read_scope);
        let parse = |body: &str| {
            let reply: Results<Record> = serde_json::from_str(body)?;
            // A record left out for any other reason would pass for absent.
            let complete = reply.errors.iter().all(|error| error.is_not_found());
            let found = complete.then(|| reply.results.iter().map(Found::from).collect());
            found.ok_or_else(|| serde_json::Error::custom("the batch was not read in full"))
        };
        self.count_calls(1);
        self.client.call_with(self.purpose, &request, parse).await?.into_result()
    }
}
