//! The account's true contents, in a form to compare a copy against.

use std::collections::BTreeMap;

use serde::Serialize;

use super::links::End;
use super::table::{Row, Table};
use super::{Crm, Object};
use crate::refusal::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Live,
    /// In the recycle bin.
    Archived,
    /// Left the recycle bin after 90 days.
    Expired,
    /// Merged away. In a [`Record`] the id is that of the record at the end of the chain.
    MergedInto(u64),
    /// Deleted for good, or merged into a record that was.
    Erased,
}

/// A record as it truly is. Times are epoch milliseconds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Record {
    pub id: u64,
    pub state: State,
    pub created_at: i64,
    pub updated_at: i64,
    pub archived_at: Option<i64>,
    /// HubSpot's text for each property that has a value, except those computed at read time.
    pub properties: BTreeMap<String, String>,
}

impl Record {
    pub fn get(&self, property: &str) -> Option<&str> {
        self.properties.get(property).map(String::as_str)
    }
}

/// A link between two live records.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Link {
    pub from: u64,
    pub to: u64,
    pub is_primary: bool,
    /// Sorted, and including HubSpot's own, such as `Primary`.
    pub labels: Vec<String>,
    /// Sorted.
    pub type_ids: Vec<u32>,
}

impl Table {
    pub fn record(&self, row: &Row) -> Record {
        let state = match (row.state, row.stored.and_then(|_| self.survivor(row.id))) {
            (State::MergedInto(_), Some(last)) if last.state == State::Erased => State::Erased,
            (State::MergedInto(_), Some(last)) => State::MergedInto(last.id),
            (state, _) => state,
        };
        let values = self.defined().filter_map(|(slot, property)| {
            self.value(row, slot).map(|value| (property.name.clone(), value.into_owned()))
        });
        Record {
            id: row.id,
            state,
            created_at: row.created,
            updated_at: row.modified,
            archived_at: row
                .stored
                .and_then(|stored| stored.archived_at)
                .filter(|_| matches!(state, State::Archived | State::Expired)),
            properties: if state == State::Erased { BTreeMap::new() } else { values.collect() },
        }
    }

    pub fn true_record(&self, id: u64) -> Result<Record> {
        self.known_row(id).map(|row| self.record(&row))
    }

    pub fn live_ids(&self) -> impl Iterator<Item = u64> {
        self.rows(0, false).filter(|row| row.state == State::Live).map(|row| row.id)
    }

    pub fn live_count(&self) -> usize {
        let seeded_changed = self.changed.values().filter(|stored| stored.position.is_some()).count();
        self.seeded.ids.len() - seeded_changed
            + self.changed.values().filter(|stored| stored.state == State::Live).count()
    }
}

impl Crm {
    pub fn true_links(&self, from: End, to: Object) -> Vec<Link> {
        let types = self.link_types(from.0, to);
        let link = |(id, mut type_ids): (u64, Vec<u32>)| {
            type_ids.sort_unstable();
            let chosen = || types.iter().filter(|kind| type_ids.contains(&kind.id));
            let mut labels: Vec<_> = chosen().filter_map(|kind| kind.label.clone()).collect();
            labels.sort();
            let is_primary = chosen().any(|kind| kind.primary);
            Link { from: from.1, to: id, is_primary, labels, type_ids }
        };
        self.links_of(from, to).into_iter().map(link).collect()
    }
}
