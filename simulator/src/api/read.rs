//! Direct reads of records: list, batch read and one by id.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};
use url::form_urlencoded;

use super::call::{at_most, inputs, required, strings};
use super::render::Layout;
use super::{Call, Reply};
use crate::crm::table::{Row, Slot, Table};
use crate::crm::{Crm, Object};
use crate::refusal::{Refusal, Result};
use crate::world::World;
use crate::{State, Switches};

const NO_BIN_LISTING: [&str; 4] = ["meetings", "communications", "deal_splits", "quote_templates"];
const INLINE_LINKS: usize = 100;

fn layout<'a>(world: &'a World, call: &Call, object: Object, names: &[&str], history: &[&str]) -> Result<Layout<'a>> {
    let table = &world.crm.tables[object];
    let mut layout = Layout::new(&world.crm, object, call.readable(world, table, names)?);
    layout.history = call.readable(world, table, history)?;
    Ok(layout)
}

fn page_size(history: &[&str]) -> usize {
    if history.is_empty() { 100 } else { 50 }
}

fn opaque_cursors(switches: &Switches) -> bool {
    switches.list_refuses_invented_cursor || switches.list_ignores_invented_cursor || switches.list_descending
}

/// The id at which a page starts.
fn read_cursor(after: Option<&str>, switches: &Switches) -> Result<u64> {
    let first = if switches.list_descending { u64::MAX } else { 0 };
    let Some(after) = after.filter(|after| !after.is_empty()) else { return Ok(first) };
    let id = match opaque_cursors(switches) {
        true => after.strip_prefix('x').and_then(|hex| u64::from_str_radix(hex, 16).ok()).map(|id| !id),
        false => after.parse::<i64>().ok().and_then(|id| id.try_into().ok()),
    };
    let ignored = switches.list_ignores_invented_cursor && !switches.list_refuses_invented_cursor;
    id.or(ignored.then_some(first))
        .ok_or_else(|| Refusal::invalid(format!("Unable to parse the paging cursor {after}")))
}

fn cursor_after(id: u64, switches: &Switches) -> String {
    let next = if switches.list_descending { id.saturating_sub(1) } else { id + 1 };
    if opaque_cursors(switches) { format!("x{:x}", !next) } else { next.to_string() }
}

/// `paging` for a GET, with a link that repeats the request.
pub(super) fn paging(call: &Call, after: &str) -> Value {
    let mut query = form_urlencoded::Serializer::new(String::new());
    query.extend_pairs(call.query.iter().filter(|(key, _)| key != "after")).append_pair("after", after);
    json!({ "next": { "after": after, "link": format!("http://{}{}?{}", call.host, call.path, query.finish()) } })
}

pub(super) fn list(world: &mut World, call: &Call) -> Result<Reply> {
    let object = call.object(world, "read")?;
    let (table, switches) = (&world.crm.tables[object], &world.crm.switches);
    let history = call.names("propertiesWithHistory");
    let limit = call.limit(10, page_size(&history))?;
    let from = read_cursor(call.param("after"), switches)?;

    let mut rows: Vec<_> = if !call.flag("archived") {
        table.rows(from, switches.list_descending).filter(|row| row.state == State::Live).take(limit + 1).collect()
    } else if NO_BIN_LISTING.iter().any(|name| table.kind.is(name))
        || (table.kind.custom && switches.custom_bin_unlisted)
    {
        let kind = &table.kind.type_id;
        return Err(Refusal::invalid(format!(
            "Paging through deleted objects is not yet supported for object type {kind}"
        )));
    } else if switches.list_descending {
        table.bin.range(..=from).rev().filter_map(|&id| table.row(id)).take(limit + 1).collect()
    } else {
        table.bin.range(from..).filter_map(|&id| table.row(id)).take(limit + 1).collect()
    };
    let more = rows.len() > limit;
    rows.truncate(limit);

    let mut out = String::from("{\"results\":[");
    write_with_links(world, call, object, &rows, &mut out)?;
    out.push(']');
    if let Some(last) = rows.last().filter(|_| more) {
        out.extend([",\"paging\":", &paging(call, &cursor_after(last.id, switches)).to_string()]);
    }
    out.push('}');
    Ok(Reply::written(out, rows.len()))
}

/// Writes records with the properties, history and associations that a GET asks for.
fn write_with_links<'a>(
    world: &'a World,
    call: &Call,
    object: Object,
    rows: &[Row<'a>],
    out: &mut String,
) -> Result<()> {
    let targets = call.names("associations").into_iter().map(|name| call.object_named(world, name, "read"));
    let targets = targets.collect::<Result<Vec<_>>>()?;
    let layout = layout(world, call, object, &call.names("properties"), &call.names("propertiesWithHistory"))?;
    layout.write_all(out, rows, |out, row| {
        let links: Map<_, _> = targets.iter().filter_map(|&to| inline_links(&world.crm, object, row.id, to)).collect();
        if !links.is_empty() {
            out.extend([",\"associations\":", &Value::from(links).to_string()]);
        }
    });
    Ok(())
}

/// One entry for each type on each link, with no labels.
fn inline_links(crm: &Crm, from: Object, id: u64, to: Object) -> Option<(String, Value)> {
    let (links, types) = (crm.links_of((from, id), to), crm.link_types(from, to));
    let target = &crm.tables[to].kind;
    let name = format!("{}_to_{}", crm.tables[from].kind.singular, target.singular);
    let type_name = |type_id: u32| match types.iter().find(|kind| kind.id == type_id) {
        Some(kind) if kind.label.is_none() && types.iter().any(|kind| kind.primary) => format!("{name}_unlabeled"),
        Some(kind) if kind.label.is_none() || kind.primary => name.clone(),
        _ => type_id.to_string(),
    };
    let mut entries = links.iter().flat_map(|(&id, types)| types.iter().map(move |&type_id| (id, type_id)));
    let page = entries.by_ref().take(INLINE_LINKS);
    let results: Vec<_> =
        page.map(|(id, type_id)| json!({ "id": id.to_string(), "type": type_name(type_id) })).collect();
    let mut listing = (!results.is_empty()).then(|| json!({ "results": results }))?;
    if let Some((next, _)) = entries.next() {
        listing["paging"] = json!({ "next": { "after": super::associations::cursor(next) } });
    }
    Some((if target.custom { target.singular.clone() } else { target.name.replace('_', " ") }, listing))
}

/// The property named by `idProperty`, or `None` for record ids.
pub(super) fn id_property(table: &Table, name: Option<&str>) -> Result<Option<Slot>> {
    let unique = |name| {
        let slot = table.slot(name).filter(|&slot| table.is_unique(slot));
        slot.ok_or_else(|| Refusal::invalid(format!("Unable to use the non-unique property {name} as an id")))
    };
    name.map(unique).transpose()
}

/// The record that an id or a unique value leads to, through any merges.
pub(super) fn look_up<'a>(table: &'a Table, key: Option<Slot>, id: &str, archived_too: bool) -> Option<Row<'a>> {
    let row = match key {
        Some(slot) if archived_too => table.holder(slot, id).or_else(|| {
            let holds = |row: &Row| table.value(row, slot).is_some_and(|value| value.eq_ignore_ascii_case(id));
            table.bin.iter().filter_map(|&id| table.row(id)).filter(|row| row.state == State::Archived).find(holds)
        }),
        Some(slot) => table.holder(slot, id),
        None => table.survivor(id.parse().ok()?),
    };
    row.filter(|row| row.state == State::Live || (archived_too && row.state == State::Archived))
}

pub(super) fn missing(table: &Table, ids: &[String]) -> Refusal {
    let kind = table.kind.singular.to_uppercase();
    let message =
        format!("Could not get some {kind} objects, they may be deleted or not exist. Check that ids are valid.");
    Refusal::not_found(message).context("ids", ids)
}

pub(super) fn batch(world: &mut World, call: &Call) -> Result<Reply> {
    let (object, body) = (call.object(world, "read")?, call.json()?);
    let table = &world.crm.tables[object];
    let history = strings(&body["propertiesWithHistory"]);
    let ids = inputs(&body, usize::MAX)?.iter().map(|input| required(input, "id")).collect::<Result<BTreeSet<_>>>()?;
    at_most(ids.len(), page_size(&history))?;
    let key = id_property(table, body["idProperty"].as_str().filter(|name| *name != "hs_object_id"))?;

    let (mut rows, mut seen, mut absent) = (Vec::new(), BTreeSet::new(), Vec::new());
    let archived_too = call.flag("archived");
    for id in ids {
        match look_up(table, key, &id, archived_too) {
            Some(row) => rows.extend(seen.insert(row.id).then_some(row)),
            None => absent.push(id),
        }
    }
    world.dice.shuffle(&mut rows);
    let errors = if absent.is_empty() { Vec::new() } else { vec![missing(table, &absent)] };
    let results = layout(world, call, object, &strings(&body["properties"]), &history)?.render(&rows);
    Ok(Reply::batch(&results, rows.len(), errors, world.crm.now))
}

/// The record in the path of a single read or write.
pub(super) fn in_path<'a>(table: &'a Table, call: &Call) -> Result<Row<'a>> {
    let (id, key) = (call.segment(0), id_property(table, call.param("idProperty"))?);
    if key.is_none() && id.parse::<i64>().is_err() {
        return Err(Refusal::not_found("Object not found. objectId are usually numeric.").context("id", [id]));
    }
    look_up(table, key, id, call.flag("archived")).ok_or(Refusal::html(404))
}

pub(super) fn one(world: &mut World, call: &Call) -> Result<Reply> {
    let (object, mut out) = (call.object(world, "read")?, String::new());
    write_with_links(world, call, object, &[in_path(&world.crm.tables[object], call)?], &mut out)?;
    Ok(Reply::written(out, 1))
}
