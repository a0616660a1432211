//! Lists and their members.

use serde_json::{Value, json};

use super::call::{array, at_most, required, strings, text};
use super::read::paging;
use super::{Call, Reply};
use crate::listings::public;
use crate::refusal::{Refusal, Result};
use crate::world::World;
use crate::{Listing, clock};

const READ: &str = "crm.lists.read";
const WRITE: &str = "crm.lists.write";

fn with_size(world: &World, list: &Value) -> Value {
    let id = Listing::Lists.id_of(list);
    let count = |object: usize| world.listings.live_members(&id, &world.crm.tables[object], 0).count();
    let mut list = public(list);
    list["additionalProperties"] = json!({ "hs_list_size": world.object_of_list(&id).map_or(0, count).to_string() });
    list
}

pub(super) fn search(world: &mut World, call: &Call) -> Result<Reply> {
    call.require(world, READ)?;
    let body = call.json()?;
    let (offset, count) =
        (body["offset"].as_u64().unwrap_or(0) as usize, body["count"].as_u64().unwrap_or(20) as usize);
    // Airbyte asks for 1,000, so a larger count is cut down and not refused.
    let count = count.min(500);
    let query = body["query"].as_str().unwrap_or_default().to_lowercase();
    let among = |filter: &str, value: &Value| strings(&body[filter]).is_empty() || array(&body[filter]).contains(value);
    let wanted = |list: &&Value| {
        list["name"].as_str().is_some_and(|name| name.to_lowercase().contains(&query))
            && among("listIds", &list["listId"])
            && among("processingTypes", &list["processingType"])
    };
    let lists: Vec<_> = world.listings.visible(Listing::Lists, world.crm.now).filter(wanted).collect();
    let page: Vec<_> = lists.iter().skip(offset).take(count).map(|list| with_size(world, list)).collect();
    let end = offset + page.len();
    Ok(Reply::json(&json!({ "lists": page, "hasMore": end < lists.len(), "offset": end, "total": lists.len() })))
}

pub(super) fn one(world: &mut World, call: &Call) -> Result<Reply> {
    call.require(world, READ)?;
    Ok(Reply::json(&json!({ "list": public(world.listings.get(Listing::Lists, call.segment(0))?) })))
}

pub(super) fn by_name(world: &mut World, call: &Call) -> Result<Reply> {
    call.require(world, READ)?;
    let named = |list: &&Value| list["objectTypeId"] == call.segment(0) && list["name"] == call.segment(1);
    let list = world.listings.all(Listing::Lists).iter().find(named);
    Ok(Reply::json(&json!({ "list": public(list.ok_or_else(|| Refusal::not_found("The list does not exist"))?) })))
}

pub(super) fn create(world: &mut World, call: &Call) -> Result<Reply> {
    call.require(world, WRITE)?;
    let body = call.json()?;
    let (name, processing) = (required(&body, "name")?, required(&body, "processingType")?);
    let object = world.crm.object_in_path(&required(&body, "objectTypeId")?)?;
    if world.listings.all(Listing::Lists).iter().any(|list| list["name"] == name) {
        return Err(
            Refusal::invalid(format!("A list named {name} exists")).with("subCategory", "ILS.DUPLICATE_LIST_NAMES")
        );
    }
    let list =
        json!({ "name": name, "processingType": processing, "objectTypeId": world.crm.tables[object].kind.type_id });
    let id = world.listings.add(Listing::Lists, list, world.crm.now);
    Ok(Reply::json(&json!({ "list": public(world.listings.get(Listing::Lists, &id)?) })))
}

fn page_of_members(world: &World, call: &Call, by_join: bool) -> Result<Reply> {
    call.require(world, READ)?;
    let (list, limit) = (call.segment(0), call.limit(100, 250)?);
    let table = &world.crm.tables[world.object_of_list(list)?];
    let parse = |after: &str| after.split_once('_').and_then(|(at, id)| Some((at.parse().ok()?, id.parse().ok()?)));
    let from: Option<(i64, u64)> = call.param("after").map_or(Some((i64::MIN, 0)), parse);
    let from = from.ok_or_else(|| Refusal::invalid("Unable to parse the value of after"))?;
    let members: Vec<_> = if by_join {
        let mut all: Vec<_> =
            world.listings.live_members(list, table, 0).filter(|&(id, at)| (at, id) >= from).collect();
        all.sort_by_key(|&(id, at)| (at, id));
        all
    } else {
        world.listings.live_members(list, table, from.1).take(limit + 1).collect()
    };
    let member = |&(id, at): &(u64, i64)| json!({ "recordId": id.to_string(), "membershipTimestamp": clock::iso(at) });
    let mut body = json!({ "results": members.iter().take(limit).map(member).collect::<Value>() });
    if let Some((id, at)) = members.get(limit) {
        body["paging"] = paging(call, &format!("{at}_{id}"));
    }
    Ok(Reply::json(&body))
}

pub(super) fn members(world: &mut World, call: &Call) -> Result<Reply> {
    page_of_members(world, call, false)
}

pub(super) fn members_by_join(world: &mut World, call: &Call) -> Result<Reply> {
    page_of_members(world, call, true)
}

fn change_members(world: &mut World, call: &Call, add: &[Value], remove: &[Value]) -> Result<Reply> {
    call.require(world, WRITE)?;
    let table = &world.crm.tables[world.object_of_list(call.segment(0))?];
    if world.listings.get(Listing::Lists, call.segment(0))?["processingType"] == "DYNAMIC" {
        let refusal = Refusal::invalid("Only the members of a MANUAL or SNAPSHOT list can be changed");
        return Err(refusal.with("subCategory", "ListError.INVALID_PROCESSING_TYPE"));
    }
    at_most(add.len() + remove.len(), if world.crm.switches.small_destination_batches { 100 } else { 100_000 })?;
    let members = world.listings.members.entry(call.segment(0).into()).or_default();
    let mut body = json!({});
    for (given, adding) in add.iter().map(|id| (id, true)).chain(remove.iter().map(|id| (id, false))) {
        let given = text(given).unwrap_or_default();
        let outcome = match given.parse().ok().filter(|&id| table.is_live(id)) {
            None => "recordIdsMissing",
            Some(id) if adding && !members.contains_key(&id) => {
                members.insert(id, world.crm.now);
                "recordsIdsAdded"
            }
            Some(id) if !adding && members.remove(&id).is_some() => "recordIdsRemoved",
            Some(_) => continue,
        };
        match &mut body[outcome] {
            Value::Array(ids) => ids.push(given.into()),
            absent => *absent = json!([given]),
        }
    }
    Ok(Reply::json(&body))
}

fn bare_ids(call: &Call) -> Result<Vec<Value>> {
    match call.json()? {
        Value::Array(ids) => Ok(ids),
        _ => Err(Refusal::bare(400, "Invalid input JSON: expected an array of ids")),
    }
}

pub(super) fn add(world: &mut World, call: &Call) -> Result<Reply> {
    change_members(world, call, &bare_ids(call)?, &[])
}

pub(super) fn remove(world: &mut World, call: &Call) -> Result<Reply> {
    change_members(world, call, &[], &bare_ids(call)?)
}

pub(super) fn add_and_remove(world: &mut World, call: &Call) -> Result<Reply> {
    let body = call.json()?;
    change_members(world, call, array(&body["recordIdsToAdd"]), array(&body["recordIdsToRemove"]))
}

pub(super) fn empty(world: &mut World, call: &Call) -> Result<Reply> {
    change_members(world, call, &[], &[])?;
    let members = world.listings.members.entry(call.segment(0).into()).or_default();
    if members.len() >= 100_000 {
        return Err(Refusal::invalid("Only a list of fewer than 100,000 members can be emptied"));
    }
    members.clear();
    Ok(Reply::empty(204))
}
