//! Event queries: one run of the SQL for each change of a stream.

use std::time::Duration;

use rusqlite::types::Value as Cell;
use spoke_proto::raw::Origin;
use spoke_proto::reject::Reject;
use spoke_proto::stored::to_bytes;
use spoke_proto::{Row, Schema, Value};

use super::db::{Db, Done, Trouble};
use super::maintained::{output_row, sources_in, trace_at};
use super::table::position_of;
use crate::apply::set_aside;
use crate::erase::trace;
use crate::runtime::to_cell;
use crate::sql::{Plan, Relation, Strategy, before_name, commas};
use crate::store::{Change, Made, Store};

/// One event's rows go into one commit.
const BYTES_PER_EVENT: usize = 16 << 20;
/// `_event_id`, `_source_stream` and `_source_id`, which end the layout.
const OWN_COLUMNS: usize = 3;

/// An event query's statement, whose parameters are the event.
pub struct Trigger {
    sql: String,
    /// For each column of the row that is a parameter: where the public schema has it, and whether it is the old value.
    columns: Vec<(Option<usize>, bool)>,
}

/// The statement, and the column behind each parameter after the event's own three.
pub fn statement<'a>(plan: &'a Plan, changes: &Relation) -> (String, Vec<(&'a spoke_proto::Column, bool)>) {
    let (mut names, mut columns) = (Vec::from(["op", "reason", "changed_at"].map(String::from)), Vec::new());
    for (stored, column) in &plan.reads[changes].columns {
        for (name, is_before) in [(stored.clone(), false), (before_name(stored), true)] {
            if plan.sql.contains(&format!(".{name})")) {
                names.push(name);
                columns.push((column, is_before));
            }
        }
    }
    let event = commas(names.iter().enumerate().map(|(at, name)| format!("?{} as {name}", at + 1)));
    (format!("with {} as (select {event}) select * from ({})", changes.table(), plan.sql), columns)
}

impl Trigger {
    pub fn new(plan: &Plan, store: &Store) -> Option<Self> {
        let Strategy::Events { changes } = &plan.strategy else { return None };
        let schema = store.stream(&changes.stream)?.schema();
        let (sql, columns) = statement(plan, changes);
        let columns = columns.into_iter().map(|(column, is_before)| (position_of(schema, column), is_before)).collect();
        Some(Self { sql, columns })
    }

    /// Appends the change's rows. If the SQL fails on it, the change goes to `rejects`. `false` if it ran away.
    pub fn fire(&self, db: &Db, layout: &Schema, change: &Change, limit: Duration, store: &mut Store) -> Done<bool> {
        let name = &layout.stream;
        let event_id = format!("{}:{}", change.key, change.version);
        let mut found = match db.attempt(limit, || self.rows(db, layout, change)) {
            Ok(found) => found,
            Err(trouble @ Trouble::Stage(_)) => return Err(trouble),
            Err(trouble) => {
                let reason = if let Trouble::Query(cause) = &trouble {
                    cause.clone()
                } else {
                    "the query ran for too long".into()
                };
                let record = Some((change.stream.clone(), change.key.clone()));
                let (source, code) = (format!("queries.{name}"), "query_failed".to_owned());
                set_aside(store, Reject { source, key: event_id, code, reason, record, ..Reject::default() })?;
                return Ok(!matches!(trouble, Trouble::Runaway));
            }
        };
        // The numbers must not depend on the order in which SQLite happened to find the rows.
        found.sort_by_cached_key(to_bytes);
        store.message_ms = change.source_ms;
        for (number, (mut row, looked_up)) in found.into_iter().enumerate() {
            let key = format!("{event_id}:{}", number + 1);
            for (at, text) in (layout.columns.len() - OWN_COLUMNS..).zip([&key, &change.stream, &change.key]) {
                row.set(at, text.as_str());
            }
            store.put_laid_out(name, row, Origin::Change)?;
            looked_up.iter().try_for_each(|source| trace(store, source, &Made::new(name, &key)))?;
        }
        Ok(true)
    }

    fn rows(&self, db: &Db, layout: &Schema, change: &Change) -> Done<Vec<Found>> {
        let mut parameters: Vec<Cell> =
            vec![change.cause.op.clone().into(), change.cause.reason.clone().into(), change.source_ms.into()];
        for &(at, is_before) in &self.columns {
            let row = if is_before { change.before.as_ref() } else { change.after.as_ref().or(change.before.as_ref()) };
            let version = Value::Integer(change.version);
            let is_version = !is_before && at == Some(spoke_proto::schema::VERSION);
            parameters.push(to_cell(if is_version {
                Some(&version)
            } else {
                row.zip(at).and_then(|(row, at)| row.get(at))
            }));
        }
        let columns = &layout.columns[Schema::FIRST_COLUMN..layout.columns.len() - OWN_COLUMNS];
        let (mut found, mut bytes) = (Vec::new(), 0);
        db.select(&self.sql, &parameters, |selected| {
            let row = output_row(selected, 0, columns)?;
            let looked_up = sources_in(trace_at(selected, columns.len())?)?;
            bytes += row.size() + 256;
            found.push((row, looked_up));
            if bytes > BYTES_PER_EVENT { Err(Trouble::Query("one event gave too many rows".into())) } else { Ok(()) }
        })?;
        Ok(found)
    }
}

/// A row, and the records that were looked up for it.
type Found = (Row, Vec<(String, String)>);
