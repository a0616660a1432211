//! `/_sim/`: changing and inspecting the account from a shell. It needs no token, and its calls are not counted.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::call::text;
use super::{Call, Reply};
use crate::crm::changes::Values;
use crate::crm::{Crm, Object};
use crate::refusal::{Refusal, Result};
use crate::world::World;
use crate::{MergeMode, State, clock};

const USAGE: [&str; 14] = [
    "GET /_sim/calls",
    "POST /_sim/calls/reset",
    "POST /_sim/advance?seconds=N",
    "GET /_sim/truth/OBJECT?after=ID&limit=N",
    "GET /_sim/truth/OBJECT/ID",
    "GET /_sim/links/OBJECT/ID/OBJECT",
    "POST /_sim/create/OBJECT with {\"property\": \"value\"}",
    "POST /_sim/edit/OBJECT/ID with {\"property\": \"value\"}",
    "POST /_sim/recalculate/OBJECT/ID with {\"property\": \"value\"}",
    "POST /_sim/archive/OBJECT/ID",
    "POST /_sim/restore/OBJECT/ID",
    "POST /_sim/erase/OBJECT/ID",
    "POST /_sim/merge/OBJECT/PRIMARY/SECONDARY?keep_id=true|false",
    "POST /_sim/link/OBJECT/ID/OBJECT/ID, or unlink",
];

/// Answers a call to the root or to `/_sim/`. Any other belongs to the API.
pub(crate) fn answer(world: &mut World, method: &str, call: &Call) -> Option<Reply> {
    let segments: Vec<_> = call.path.split('/').filter(|segment| !segment.is_empty()).collect();
    let outcome = match segments.as_slice() {
        // A client may look at the root for the `Date` header.
        [] | ["_sim"] => Ok(summary(&world.crm)),
        ["_sim", rest @ ..] => handle(world, method, rest, call),
        _ => return None,
    };
    Some(match outcome {
        Ok(body) => Reply::json(&body),
        Err(refusal) => Reply::json(&refusal.body).status(refusal.status),
    })
}

fn summary(crm: &Crm) -> Value {
    json!({ "simulator": true, "now": clock::iso(crm.now), "usage": USAGE })
}

fn number(text: &str) -> Result<u64> {
    text.parse().map_err(|_| Refusal::invalid(format!("'{text}' is not a whole number")))
}

fn values(crm: &Crm, object: Object, call: &Call) -> Result<Values> {
    let given: BTreeMap<String, Value> = serde_json::from_slice(&call.body)
        .map_err(|error| Refusal::invalid(format!("The body must be a JSON object of property values: {error}")))?;
    given
        .iter()
        .map(|(name, value)| Ok((crm.tables[object].known_slot(name)?, text(value).unwrap_or_default())))
        .collect()
}

fn unknown() -> Refusal {
    Refusal::not_found("There is no such control").with("usage", json!(USAGE))
}

fn handle(world: &mut World, method: &str, segments: &[&str], call: &Call) -> Result<Value> {
    let crm = &mut world.crm;
    match (method, segments) {
        ("GET", ["calls"]) => Ok(world.calls.to_json()),
        ("POST", ["calls", "reset"]) => Ok(std::mem::take(&mut world.calls).to_json()),
        ("POST", ["advance"]) => {
            let seconds = u32::try_from(number(call.param("seconds").unwrap_or_default())?);
            crm.clock.advance(Duration::from_secs(seconds.map_err(|_| Refusal::invalid("That is too far"))?.into()));
            Ok(json!({ "now": clock::iso(crm.clock.now()) }))
        }
        ("GET", ["truth", object]) => {
            let (table, limit) = (&crm.tables[crm.object(object)?], call.limit(1000, 10_000)?);
            let from = call.param("after").map_or(Ok(0), |id| number(id).map(|id| id.saturating_add(1)))?;
            let records = table.rows(from, false).map(|row| table.record(&row));
            let records: Vec<_> = records.filter(|record| record.state != State::Erased).take(limit).collect();
            Ok(json!({ "live": table.live_count(), "records": records }))
        }
        ("GET", ["truth", object, id]) => record(crm, crm.object(object)?, number(id)?),
        ("GET", ["links", from, id, to]) => {
            Ok(json!(crm.true_links((crm.object(from)?, number(id)?), crm.object(to)?)))
        }
        ("POST", ["create", object]) => {
            let object = crm.object(object)?;
            let id = crm.mint_id(object);
            crm.create(object, id, values(crm, object, call)?, "CRM_UI")?;
            record(crm, object, id)
        }
        ("POST", [action, object, id, rest @ ..]) => {
            let object = crm.object(object)?;
            let id = change(crm, action, (object, number(id)?), rest, call)?;
            record(crm, object, id)
        }
        _ => Err(unknown()),
    }
}

/// Returns the id of the record that the change leaves.
fn change(crm: &mut Crm, action: &str, (object, id): (Object, u64), rest: &[&str], call: &Call) -> Result<u64> {
    match (action, rest) {
        ("edit", []) => drop(crm.edit(object, id, values(crm, object, call)?, "CRM_UI")?),
        ("recalculate", []) => crm.recalculate(object, id, values(crm, object, call)?)?,
        ("archive", []) => crm.archive(object, id)?,
        ("restore", []) => return crm.restore(object, id),
        ("erase", []) => crm.erase(object, id)?,
        ("merge", [secondary]) => {
            let asked = if call.flag("keep_id") { MergeMode::KeepPrimary } else { MergeMode::NewId };
            return crm.merge(
                object,
                id,
                number(secondary)?,
                call.param("keep_id").map_or(crm.merge_mode(), |_| asked),
            );
        }
        ("link", [to, to_id]) => {
            let to = (crm.object(to)?, number(to_id)?);
            crm.link((object, id), to, &crm.types_on((object, id), to))?;
        }
        ("unlink", [to, to_id]) => crm.unlink((object, id), (crm.object(to)?, number(to_id)?)),
        _ => return Err(unknown()),
    }
    Ok(id)
}

fn record(crm: &Crm, object: Object, id: u64) -> Result<Value> {
    crm.tables[object].true_record(id).map(|record| json!(record))
}
