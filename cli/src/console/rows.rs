//! The answers that hold CRM data. Values go as text, so that the browser rounds no number.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use spoke_log::Change;
use spoke_proto::reject::{self, Reject};
use spoke_proto::{Event, Reason, Result, Row, Schema};

use crate::output::shortened;
use crate::pipeline::Pipeline;
use crate::pipeline::roster::read_last;

const EVENTS_SHOWN: usize = 25;
/// Tombstones and commit markers take offsets too.
const OFFSETS_READ: i64 = 3 * EVENTS_SHOWN as i64;
const REJECTS_SHOWN: usize = 200;
const VALUE_CHARS: usize = 300;

/// A stream's columns and its latest events, newest first.
pub fn stream(pipeline: &Pipeline, name: &str) -> Result<Value> {
    let mut catalog = pipeline.catalog()?;
    catalog.require(name)?;
    let (mut latest, mut erased, mut unreadable) = (BTreeMap::new(), BTreeSet::new(), None);
    read_last(&*pipeline.log, &pipeline.topics.prefixed(name), OFFSETS_READ, |message| {
        let key = String::from_utf8_lossy(&message.key).into_owned();
        match catalog.decode(&message) {
            Ok(Change::Event(event)) => {
                erased.extend((event.reason == Some(Reason::Erased)).then(|| key.clone()));
                latest.insert(event.version, (key, event));
            }
            Ok(Change::Tombstone { .. }) => {}
            Err(error) => unreadable = Some(error),
        }
        if latest.len() > EVENTS_SHOWN {
            latest.pop_first();
        }
    })?;
    let schema = catalog.require(name)?.schema();
    let column = |at: usize| json!({ "name": schema.columns[at].name, "type": schema.columns[at].ty, "key": schema.key.contains(&at) });
    let events = latest.values().rev().map(|(key, event)| {
        json!({
            "key": key,
            "version": event.version.to_string(),
            "op": event.op.code(),
            "reason": event.reason.map(Reason::name),
            "at_ms": event.ts_ms,
            // The topic keeps an erased record's values until it is compacted, but nobody needs to be shown them.
            "values": if erased.contains(key) { Vec::new() } else { values(schema, event) },
        })
    });
    Ok(json!({
        "kind": schema.kind,
        "topic": pipeline.topics.prefixed(name),
        "columns": Vec::from_iter(schema.display_order().into_iter().map(column)),
        "events": Vec::from_iter(events),
        "unreadable": unreadable,
    }))
}

/// For an update the columns that changed, and otherwise all that are set.
fn values(schema: &Schema, event: &Event) -> Vec<Value> {
    let text = |row: &Option<Row>, at| Some(shortened(&row.as_ref()?.get(at)?.to_string(), VALUE_CHARS));
    let shown = schema.display_order().into_iter().filter(|at| event.changed.is_empty() || event.changed.contains(at));
    let images = shown.map(|at| (&schema.columns[at].name, text(&event.before, at), text(&event.after, at)));
    images
        .filter(|(_, before, after)| before.is_some() || after.is_some())
        .map(|(column, before, after)| json!({ "column": column, "before": before, "after": after }))
        .collect()
}

pub fn rejects(pipeline: &Pipeline) -> Result<Value> {
    let (mut rows, mut counts) = (Vec::new(), BTreeMap::<(String, String), usize>::new());
    pipeline.catalog()?.current_rows(reject::STREAM, |_, row| {
        let Reject { source, key, code, reason, column, value, .. } = Reject::from_row(&row);
        let seen = counts.entry((source.clone(), code)).or_default();
        *seen += 1;
        // Some of each kind, so that one flood does not hide the others.
        if rows.len() < REJECTS_SHOWN && *seen <= REJECTS_SHOWN / 4 {
            rows.push(json!({ "source": source, "key": key, "column": column, "value": value, "reason": reason }));
        }
        Ok(())
    })?;
    let counts =
        counts.into_iter().map(|((source, code), rows)| json!({ "source": source, "code": code, "rows": rows }));
    Ok(json!({ "counts": Vec::from_iter(counts), "rows": rows }))
}
