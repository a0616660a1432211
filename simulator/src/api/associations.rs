//! Reading and writing links and their labels.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::call::{array, at_most, inputs, required, text};
use super::read::paging;
use super::{Call, Reply};
use crate::crm::links::{End, LinkType};
use crate::crm::{Crm, Object};
use crate::refusal::{Refusal, Result};
use crate::world::World;

const MOST_CREATED: usize = 2000;

/// The two objects in the path. `to` is the last placeholder.
fn objects(world: &World, call: &Call, access: &str) -> Result<(Object, Object)> {
    let to = call.route.segments.last().map_or("", String::as_str);
    Ok((call.object(world, access)?, call.object_named(world, to, access)?))
}

/// The cursor of a page that starts at this id.
pub(super) fn cursor(id: u64) -> String {
    format!("A{id:x}")
}

fn describe(kind: &LinkType) -> Value {
    json!({ "category": kind.category, "typeId": kind.id, "label": kind.label })
}

/// Writes pages of links between two objects.
struct Pages<'a> {
    crm: &'a Crm,
    objects: (Object, Object),
    /// Each type's id and JSON.
    types: Vec<(u32, String)>,
    size: usize,
}

impl<'a> Pages<'a> {
    fn new(crm: &'a Crm, objects: (Object, Object), size: usize) -> Self {
        let types =
            crm.link_types(objects.0, objects.1).iter().map(|kind| (kind.id, describe(kind).to_string())).collect();
        Self { crm, objects, types, size }
    }

    /// A record's links as JSON joined with commas, and the next page's cursor.
    fn page(&self, id: u64, after: Option<&str>) -> Result<(String, Option<String>)> {
        let start = after.map_or(Some(0), |after| u64::from_str_radix(after.strip_prefix('A')?, 16).ok());
        let start = start.ok_or_else(|| Refusal::invalid("Unable to parse the paging cursor"))?;
        let links = self.crm.links_of((self.objects.0, id), self.objects.1);
        let mut links = links.range(start..);
        let quote = if self.crm.switches.association_ids_as_strings { "\"" } else { "" };
        let link = |(to, ids): (&u64, &Vec<u32>)| {
            let types: Vec<_> =
                self.types.iter().filter(|kind| ids.contains(&kind.0)).map(|kind| kind.1.as_str()).collect();
            format!(r#"{{"toObjectId":{quote}{to}{quote},"associationTypes":[{}]}}"#, types.join(","))
        };
        let page: Vec<_> = links.by_ref().take(self.size).map(link).collect();
        Ok((page.join(","), links.next().map(|(&next, _)| cursor(next))))
    }
}

fn parse_id(id: &str) -> Result<u64> {
    id.parse().map_err(|_| {
        let refusal = Refusal::invalid(format!("{id} is not a valid ID"));
        refusal.with("subCategory", "crm.associations.INVALID_IDENTIFIER").context("id", [id])
    })
}

pub(super) fn read(world: &mut World, call: &Call) -> Result<Reply> {
    let (objects, body) = (objects(world, call, "read")?, call.json()?);
    let asked = inputs(&body, 1000)?.iter().map(|input| Ok((required(input, "id")?, text(&input["after"]))));
    let asked = asked.collect::<Result<BTreeSet<_>>>()?;
    let crm = &world.crm;
    let pages = Pages::new(crm, objects, if crm.switches.association_pages_of_100 { 100 } else { 500 });
    let (from, to) = (&crm.tables[objects.0].kind.singular, &crm.tables[objects.1].kind.singular);

    let result = |(id, after): (String, Option<String>)| {
        let (links, next) = pages.page(parse_id(&id)?, after.as_deref())?;
        if links.is_empty() {
            let none = Refusal::not_found(format!("No {to} is associated with {from} {id}."));
            let none = none.with("subCategory", "crm.associations.NO_ASSOCIATIONS_FOUND");
            return Err(none
                .context("fromObjectId", [id])
                .context("fromObjectType", [from])
                .context("toObjectType", [to]));
        }
        let paging = next.map(|after| format!(r#","paging":{{"next":{{"after":"{after}","link":"?after={after}"}}}}"#));
        Ok(format!(r#"{{"from":{{"id":"{id}"}},"to":[{links}]{}}}"#, paging.unwrap_or_default()))
    };
    let mut outcomes: Vec<_> = asked.into_iter().map(result).collect();
    world.dice.shuffle(&mut outcomes);
    Ok(Reply::outcomes(outcomes, crm.now))
}

pub(super) fn of_one(world: &mut World, call: &Call) -> Result<Reply> {
    let pages = Pages::new(&world.crm, objects(world, call, "read")?, call.limit(500, 500)?);
    let (links, next) = pages.page(parse_id(call.segment(0))?, call.param("after"))?;
    let paging = next.map(|after| format!(",\"paging\":{}", paging(call, &after))).unwrap_or_default();
    Ok(Reply::written(format!("{{\"results\":[{links}]{paging}}}"), 0))
}

pub(super) fn labels(world: &mut World, call: &Call) -> Result<Reply> {
    let (from, to) = objects(world, call, "read")?;
    Ok(Reply::json(&json!({ "results": world.crm.link_types(from, to).iter().map(describe).collect::<Value>() })))
}

pub(super) fn create_label(world: &mut World, call: &Call) -> Result<Reply> {
    let ((from, to), body) = (objects(world, call, "write")?, call.json()?);
    let label = required(&body, "label")?;
    if world.crm.link_types(from, to).iter().any(|kind| kind.label.as_ref() == Some(&label)) {
        return Err(Refusal::invalid(format!("The label {label} already exists")));
    }
    let id = world.crm.links.add_label(from, to, &label, body["inverseLabel"].as_str());
    let types = world.crm.link_types(from, to);
    Ok(Reply::json(&json!({ "results": types.iter().filter(|kind| kind.id == id).map(describe).collect::<Value>() })))
}

fn end(object: Object, reference: &Value) -> Result<End> {
    Ok((object, parse_id(&required(reference, "id")?)?))
}

/// The ids of the types that an input names, all of which must be among `known`.
pub(super) fn named_types(known: &[LinkType], input: &Value) -> Result<Vec<u32>> {
    let id = |named: &Value| {
        let (id, category) = (required(named, "associationTypeId")?, required(named, "associationCategory")?);
        let found = known.iter().find(|kind| kind.id.to_string() == id && kind.category == category);
        found
            .map(|kind| kind.id)
            .ok_or_else(|| Refusal::invalid(format!("{category} {id} is not an association type of these objects")))
    };
    match array(&input["types"]) {
        [] => Err(Refusal::invalid("Some required fields were not set: [types]")),
        named => named.iter().map(id).collect(),
    }
}

fn most_inputs(crm: &Crm) -> usize {
    if crm.switches.association_writes_capped { 100 } else { MOST_CREATED }
}

pub(super) fn create(world: &mut World, call: &Call) -> Result<Reply> {
    let ((from, to), body) = (objects(world, call, "write")?, call.json()?);
    let (crm, inputs) = (&mut world.crm, inputs(&body, MOST_CREATED)?);
    let known = crm.link_types(from, to);
    let types = inputs.iter().map(|input| named_types(&known, input)).collect::<Result<Vec<_>>>()?;
    let write = |(input, types): (&Value, Vec<u32>)| {
        let (from, to) = (end(from, &input["from"])?, end(to, &input["to"])?);
        crm.link(from, to, &types)?;
        let labels = known.iter().filter(|kind| types.contains(&kind.id)).filter_map(|kind| kind.label.clone());
        Ok(json!({
            "fromObjectTypeId": crm.tables[from.0].kind.type_id,
            "fromObjectId": from.1,
            "toObjectTypeId": crm.tables[to.0].kind.type_id,
            "toObjectId": to.1,
            "labels": labels.collect::<Value>(),
        }))
    };
    let mut outcomes: Vec<_> = inputs.iter().zip(types).map(write).collect();
    world.dice.shuffle(&mut outcomes);
    Ok(Reply::outcomes(outcomes, crm.now).created())
}

pub(super) fn create_default(world: &mut World, call: &Call) -> Result<Reply> {
    let ((from, to), body) = (objects(world, call, "write")?, call.json()?);
    let (most, crm) = (most_inputs(&world.crm), &mut world.crm);
    let plain = crm.link_types(from, to).swap_remove(0);
    let write = |input: &Value| {
        let (from, to) = (end(from, &input["from"])?, end(to, &input["to"])?);
        crm.link(from, to, &crm.types_on(from, to))?;
        Ok(json!({
            "from": { "id": from.1.to_string() },
            "to": { "id": to.1.to_string() },
            "associationSpec": { "associationCategory": plain.category, "associationTypeId": plain.id },
        }))
    };
    let outcomes = inputs(&body, most)?.iter().map(write).collect();
    Ok(Reply::outcomes(outcomes, crm.now))
}

pub(super) fn archive(world: &mut World, call: &Call) -> Result<Reply> {
    let ((from, to), body) = (objects(world, call, "write")?, call.json()?);
    let mut pairs = Vec::new();
    for input in inputs(&body, most_inputs(&world.crm))? {
        let targets = input["to"].as_array().ok_or_else(|| Refusal::invalid("`to` must be a list"))?;
        at_most(targets.len(), most_inputs(&world.crm))?;
        for target in targets {
            pairs.push((end(from, &input["from"])?, end(to, target)?));
        }
    }
    pairs.into_iter().for_each(|(from, to)| world.crm.unlink(from, to));
    Ok(Reply::empty(204))
}

pub(super) fn archive_labels(world: &mut World, call: &Call) -> Result<Reply> {
    let ((from, to), body) = (objects(world, call, "write")?, call.json()?);
    let crm = &mut world.crm;
    let known = crm.link_types(from, to);
    let parse = |input: &Value| Ok((end(from, &input["from"])?, end(to, &input["to"])?, named_types(&known, input)?));
    for (from, to, removed) in inputs(&body, most_inputs(crm))?.iter().map(parse).collect::<Result<Vec<_>>>()? {
        let mut kept = crm.types_on(from, to);
        kept.retain(|id| !removed.contains(id));
        // Removing the unlabelled type removes the whole link.
        if kept.contains(&known[0].id) { crm.link(from, to, &kept)? } else { crm.unlink(from, to) }
    }
    Ok(Reply::empty(204))
}
