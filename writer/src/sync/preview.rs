//! The report of a dry run. The sync leaves it in the scratch copy of the log.

use std::fmt;

use serde::{Deserialize, Serialize};
use spoke_log::Log;
use spoke_proto::status::SyncRun;
use spoke_proto::{Result, stored};

use super::ledger::{Outcome, stage_name};
use super::mapping::Properties;

pub(super) const KEY: &[u8] = b"~preview";
const SAMPLES_OF_EACH_KIND: usize = 5;
const VALUE_BYTES: usize = 40;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Preview {
    /// What a real run would do, and the calls that it would cost.
    pub totals: SyncRun,
    /// A few rows' keys, each with what would be done for it.
    pub samples: Vec<(String, String)>,
}

/// What a dry run on this log found for a sync.
pub fn preview(log: &dyn Log, sync: &str) -> Result<Option<Preview>> {
    log.peek_state(&stage_name(sync))?.get(KEY)?.map(|bytes| stored::from_json(&bytes)).transpose()
}

impl Preview {
    pub(super) fn note(&mut self, key: &str, what: String) {
        let verb = what.split(' ').next().unwrap_or_default();
        if self.samples.iter().filter(|(_, other)| other.starts_with(verb)).count() < SAMPLES_OF_EACH_KIND {
            self.samples.push((key.to_owned(), what));
        }
    }

    /// A row whose link is set aside has had its record written all the same.
    pub(super) fn add_partly_written(&mut self, outcome: Outcome) {
        self.totals.created += u64::from(outcome == Outcome::Created);
        self.totals.updated += u64::from(outcome == Outcome::Updated);
    }

    /// `listed` is all that is set aside by now, since a row may be tried in several runs.
    pub(super) fn add(&mut self, run: &SyncRun, listed: u64) {
        let totals = &mut self.totals;
        totals.received = totals.received - totals.held + run.received;
        totals.held = run.held;
        totals.created += run.created;
        totals.updated += run.updated;
        totals.removed += run.removed;
        totals.unchanged += run.unchanged;
        totals.set_aside = listed;
        totals.calls += run.calls;
    }
}

pub(super) fn describe(verb: &str, properties: &Properties) -> String {
    let shown = properties.iter().map(|(name, value)| {
        let start = &value[..value.floor_char_boundary(VALUE_BYTES)];
        format!(" {name}={start:?}{}", if start.len() < value.len() { "…" } else { "" })
    });
    verb.to_owned() + &String::from_iter(shown)
}

impl fmt::Display for Preview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let SyncRun { created, updated, removed, unchanged, set_aside, held, calls, .. } = self.totals;
        write!(f, "would create {created}, change {updated} and remove {removed}, in {calls} calls")?;
        write!(f, " ({unchanged} unchanged, {set_aside} set aside, {held} held)")?;
        self.samples.iter().try_for_each(|(key, what)| write!(f, "\n  {}: {what}", key.escape_debug()))
    }
}
