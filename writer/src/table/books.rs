//! The bookkeeping that lives in a target, beside the rows: who owns which tables, and how far they are.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use spoke_log::Extent;
use spoke_proto::time::DAY_MS;
use spoke_proto::{Cleanup, Error, ErrorKind, Result, Schema, stored};

use super::names::fitted;
use super::plan::{ENDING_BYTES, Role, relations};
use super::store::{Dialect, NOTES, Store, Swap};

const CLAIMS: &str = "claim/";
/// Past this many in a partition, refused keys are no longer listed.
const REFUSED_KEPT: usize = 1000;

/// A stream's hold on its tables. It is written before they are made, so a table without one is somebody else's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub pipeline: String,
    pub prefix: String,
    pub stream: String,
    /// The ids of the catalog topic and of the stream's, which the positions refer to.
    pub log: String,
    pub topic: String,
    pub current: Made,
    /// It stays when the option is turned off, since erasure must still reach the table.
    pub history: Option<Made>,
    pub keeps_history: bool,
    /// Rises with each refill. Positions of an earlier one count for nothing.
    pub fill: i64,
    pub refill: Refill,
    /// The topic was made anew. Until the processor has sent every row to it, a key that it lacks may yet come.
    pub awaits_topic: bool,
    /// The commands that have been obeyed, with the times of their issue.
    pub commands: BTreeMap<String, i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Made {
    /// What the names of the table and its views are made from.
    pub base: String,
    /// Those names, in lower case.
    pub relations: BTreeSet<String>,
    /// The columns of the stream's schema when the table was last widened.
    pub width: usize,
    /// Those that Spoke had given the table by then. With fewer, someone has dropped or renamed one.
    pub columns: usize,
}

/// A refill replays the log over the table, marks each row that it writes, and then sweeps out the unmarked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Refill {
    #[default]
    None,
    First,
    /// A swept row may have had a higher version than the log's row for its key, and so have kept that out.
    Second,
}

impl Claim {
    pub fn is_for(&self, pipeline: &str, prefix: &str, stream: &str) -> bool {
        (&*self.pipeline, &*self.prefix, &*self.stream) == (pipeline, prefix, stream)
    }

    pub fn holds(&self, relation: &str) -> bool {
        let relation = relation.to_lowercase();
        [&self.current].into_iter().chain(&self.history).any(|made| made.relations.contains(&relation))
    }

    pub fn note(&self) -> String {
        format!("{CLAIMS}{}", self.current.base.to_lowercase())
    }

    /// Begins the names of the notes that hold its positions.
    pub fn progress_prefix(&self) -> String {
        format!("position/{}/", self.current.base.to_lowercase())
    }

    pub fn begin_refill(&mut self, refill: Refill, now_ms: i64) {
        // The clock keeps it above the marks in a table whose bookkeeping was lost.
        (self.fill, self.refill) = ((self.fill + 1).max(now_ms), refill);
    }
}

impl Made {
    /// Names for a new table, clear of those that the pipeline's other streams have.
    pub fn choose(wanted: &str, schema: &Schema, role: Role, dialect: &Dialect, taken: impl Fn(&str) -> bool) -> Self {
        let names = |base: &str| {
            let (table, views) = relations(base, schema.kind, role, dialect);
            views.into_iter().map(|view| view.name).chain([table]).map(|name| name.to_lowercase())
        };
        let is_taken = |base: &str| names(base).any(|name| name == NOTES || taken(&name));
        let base = fitted(wanted, dialect.max_name_bytes - ENDING_BYTES, is_taken);
        Self { relations: names(&base).collect(), base, width: 0, columns: 0 }
    }
}

/// How far one partition is written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub fill: i64,
    pub offset: i64,
    /// No deletion from before this time is still to be applied.
    pub as_of_ms: i64,
    /// A key and version that the table must have. If it does not, it was emptied or put back to an earlier day.
    pub witness: Option<(String, i64)>,
    /// The offset and time of the last message written. If the log has another there, it was put back to an earlier day.
    pub landmark: Option<(i64, i64)>,
    /// The refill has read all that it had to.
    pub filled: bool,
    /// The keys that are in `rejects`, to take them out again.
    refused: BTreeSet<String>,
    /// There were too many to list, so any key may be.
    many_refused: bool,
}

impl Progress {
    /// The beginning of a fill.
    pub fn restarted(self, fill: i64, offset: i64, now_ms: i64) -> Self {
        Self { fill, offset, as_of_ms: now_ms, witness: None, landmark: None, filled: false, ..self }
    }

    /// Why the log can no longer bring the table up to date from here, if it cannot.
    pub fn gap(&self, extent: &Extent, cleanup: Cleanup, now_ms: i64) -> Option<Gap> {
        let missed_tombstones = match cleanup {
            // A day early, since the log cleans by another clock.
            Cleanup::Compact { tombstones, .. } => now_ms - self.as_of_ms > tombstones.as_millis() as i64 - DAY_MS,
            Cleanup::Expire(_) => false,
        };
        match self.offset {
            offset if offset > extent.end => Some(Gap::Ahead),
            offset if offset < extent.start => Some(Gap::Expired),
            offset if offset < extent.end && missed_tombstones => Some(Gap::Tombstones),
            _ => None,
        }
    }

    pub fn refuse(&mut self, key: &str) {
        self.many_refused |= self.refused.len() >= REFUSED_KEPT;
        if !self.many_refused {
            self.refused.insert(key.to_owned());
        }
    }

    /// Whether the key may have been in `rejects`.
    pub fn accept(&mut self, key: &str) -> bool {
        self.refused.remove(key) || self.many_refused
    }

    pub fn has_refused(&self) -> bool {
        self.many_refused || !self.refused.is_empty()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    Ahead,
    Expired,
    Tombstones,
}

/// Some of a target's notes, as last read or written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Notes(BTreeMap<String, String>);

impl Notes {
    pub fn is_installed(store: &mut dyn Store) -> Result<bool> {
        Ok(store.describe(&(store.dialect().spell)(NOTES))?.is_some())
    }

    pub fn read(store: &mut dyn Store, prefix: &str) -> Result<Self> {
        store.notes(prefix).map(Self)
    }

    pub fn read_claims(store: &mut dyn Store) -> Result<Self> {
        if Self::is_installed(store)? { Self::read(store, CLAIMS) } else { Ok(Self::default()) }
    }

    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.0.get(name).map(|text| parse(name, text)).transpose()
    }

    pub fn all<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        self.0.iter().map(|(name, text)| parse(name, text)).collect()
    }

    /// Writes those that differ. The error is `Fenced` if another writer has changed one since it was read.
    pub fn save<'a, T: Serialize + 'a>(
        &mut self,
        store: &mut dyn Store,
        notes: impl IntoIterator<Item = (String, &'a T)>,
    ) -> Result<()> {
        let swaps = notes.into_iter().map(|(name, note)| {
            let new = String::from_utf8_lossy(&stored::to_json(note)).into_owned();
            Swap { old: self.0.get(&name).cloned(), name, new }
        });
        let swaps: Vec<Swap> = swaps.filter(|swap| swap.old.as_ref() != Some(&swap.new)).collect();
        if !swaps.is_empty() && !store.swap_notes(&swaps)? {
            return Err(overtaken());
        }
        self.0.extend(swaps.into_iter().map(|swap| (swap.name, swap.new)));
        Ok(())
    }
}

fn parse<T: DeserializeOwned>(name: &str, text: &str) -> Result<T> {
    stored::from_json(text.as_bytes()).map_err(|error| error.during(format!("could not read \"{name}\" in {NOTES}")))
}

/// The bookkeeping is not what this writer last saw. It must read it again, and drop the batch in hand.
pub fn overtaken() -> Error {
    Error::new(ErrorKind::Fenced, "the tables have changed since this writer last looked")
}
