//! Search: matched against the lagging index, answered with fresh values.

use std::collections::BTreeMap;
use std::iter::repeat;

use serde_json::Value;

use super::call::{array, strings, text};
use super::filter::{Group, Key, comparable};
use super::render::Layout;
use super::{Call, Reply};
use crate::crm::index::Entry;
use crate::crm::invent::Fill;
use crate::crm::table::{Slot, Table};
use crate::dice::mix;
use crate::refusal::{Refusal, Result};
use crate::world::World;
use crate::{Sensitivity, Switches};

const MOST_RESULTS: usize = 10_000;
const LONGEST_BODY: usize = 3000;
/// Sorting by modified time is out by up to this many milliseconds.
const DISORDER: u64 = 30_000;

struct Sort {
    slot: Slot,
    descending: bool,
}

pub(super) fn search(world: &mut World, call: &Call) -> Result<Reply> {
    let (object, mut body) = (call.object(world, "read")?, call.json()?);
    let (table, switches) = (&world.crm.tables[object], &world.crm.switches);
    if table.kind.is("marketing_events") && switches.marketing_events_unsearchable {
        return Err(Refusal::html(404));
    }
    let members = body.as_object_mut().ok_or_else(|| Refusal::bare(400, "Invalid input JSON: expected an object"))?;
    let names = members.remove("properties").unwrap_or_default();
    if LONGEST_BODY < if switches.search_counts_properties { call.body.len() } else { body.to_string().len() } {
        return Err(Refusal::invalid(format!("A search request may have at most {LONGEST_BODY} characters")));
    }
    let slots = call.readable(world, table, &strings(&names))?;
    if slots.iter().any(|&slot| table.properties[slot].sensitivity == Sensitivity::HighlySensitive) {
        return Err(Refusal::invalid("Search cannot be used for highly sensitive properties"));
    }
    let (offset, limit) = (whole(&body, "after", 0)?, whole(&body, "limit", 10)?);
    if limit > 200 {
        return Err(Refusal::invalid("limit must be at most 200"));
    }
    if offset.saturating_add(limit) > MOST_RESULTS {
        return Err(match switches.search_cap_has_no_category {
            true => Refusal::bare(400, "There was a problem with the request."),
            false => Refusal::invalid("Search cannot page beyond 10000 results"),
        });
    }

    let (groups, sort) = (Group::all_in(&body, table, switches)?, sort(&body, table)?);
    let (total, first) = find(table, &groups, &sort, offset + limit, switches);
    let rows = first.iter().skip(offset).take(limit).filter_map(|entry| table.row(entry.id));
    let rows: Vec<_> = rows.collect();
    let mut layout = Layout::new(&world.crm, object, slots);
    layout.all_live = true;
    let mut out = format!("{{\"total\":{total},\"results\":[");
    layout.write_all(&mut out, &rows, |_, _| {});
    out.push(']');
    if limit > 0 && offset + limit < total {
        out.push_str(&format!(r#","paging":{{"next":{{"after":"{}"}}}}"#, offset + limit));
    }
    out.push('}');
    Ok(Reply::written(out, rows.len()))
}

fn whole(body: &Value, key: &str, default: usize) -> Result<usize> {
    let number = text(&body[key]).map_or(Ok(default), |text| text.parse());
    number.map_err(|_| Refusal::invalid(format!("{key} must be a whole number")))
}

fn sort(body: &Value, table: &Table) -> Result<Sort> {
    let (name, descending) = match array(&body["sorts"]) {
        [] => (table.kind.created_property(), false),
        [Value::String(name)] => (name.trim_start_matches('-'), name.starts_with('-')),
        [sort] => (sort["propertyName"].as_str().unwrap_or_default(), sort["direction"] == "DESCENDING"),
        _ => return Err(Refusal::invalid("Only one sort is allowed")),
    };
    let slot = table.slot(name).ok_or_else(|| Refusal::bare(400, "There was a problem with the request."))?;
    Ok(Sort { slot, descending })
}

/// How many records match, and in order at least the first `wanted` of them.
fn find(table: &Table, groups: &[Group], sort: &Sort, wanted: usize, switches: &Switches) -> (usize, Vec<Entry>) {
    let fill = &table.properties[sort.slot].fill;
    let (total, mut entries) = match groups {
        [group] if group.is_indexed() && matches!(fill, Fill::Id | Fill::Created | Fill::Modified) => {
            let matches = table.index.find(&table.seeded, &group.bounds, matches!(fill, Fill::Modified));
            let falls_with_id = table.seeded.backward && !matches!(fill, Fill::Id);
            let mut first: Vec<_> = match sort.descending != falls_with_id {
                true => matches.run().rev().take(wanted).collect(),
                false => matches.run().take(wanted).collect(),
            };
            first.extend(&matches.others);
            (matches.total(), first)
        }
        _ => {
            let mut found = BTreeMap::new();
            for (group, bounds) in groups.iter().flat_map(|group| repeat(group).zip(group.narrowed(table))) {
                let matches = table.index.find(&table.seeded, &bounds, false);
                let candidates = matches.run().chain(matches.others.iter().copied());
                found.extend(candidates.filter(|entry| group.accepts(table, entry)).map(|entry| (entry.id, entry)));
            }
            (found.len(), found.into_values().collect())
        }
    };
    if wanted == 0 {
        return (total, Vec::new());
    }
    let tie = |entry: &Entry| if switches.search_ties_reversed != sort.descending { !entry.id } else { entry.id };
    match fill {
        Fill::Id => entries.sort_by_key(|entry| entry.id),
        Fill::Created => entries.sort_by_key(|entry| (entry.created, tie(entry))),
        Fill::Modified => entries.sort_by_cached_key(|entry| {
            let error = if entry.version == 0 { 0 } else { mix(0, entry.modified as u64) % DISORDER };
            (entry.modified + error as i64, tie(entry))
        }),
        _ => entries.sort_by_cached_key(|entry| (sort_key(table, entry, sort.slot), tie(entry))),
    }
    if sort.descending {
        entries.reverse();
    }
    (total, entries)
}

fn sort_key(table: &Table, entry: &Entry, slot: Slot) -> Option<Key> {
    comparable(table.properties[slot].kind, &table.indexed_value(entry, slot)?)
}
