//! What search believes about an object, which trails the truth.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};

use super::seeded::Seeded;

/// A record as it was when it was indexed.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub id: u64,
    pub created: i64,
    pub modified: i64,
    pub version: u64,
}

/// The differences from the seeded records.
#[derive(Default)]
pub(crate) struct Index {
    /// The last change applied to each record, and whether that left it in the index.
    entries: BTreeMap<u64, (Entry, bool)>,
    by_modified: BTreeMap<(i64, u64), Entry>,
    /// Records that were not seeded.
    added: BTreeMap<u64, Entry>,
    /// Seeded records, by position.
    removed: BTreeSet<usize>,
    replaced: BTreeSet<usize>,
}

pub(crate) const ANY: RangeInclusive<i64> = i64::MIN..=i64::MAX;

/// The filters that the index answers without reading values.
#[derive(Clone)]
pub(crate) struct Bounds {
    pub id: RangeInclusive<i64>,
    pub created: RangeInclusive<i64>,
    pub modified: RangeInclusive<i64>,
}

/// A run of seeded records less some, and a list of others.
pub(crate) struct Matches<'a> {
    index: &'a Index,
    seeded: &'a Seeded,
    positions: Range<usize>,
    except: &'a BTreeSet<usize>,
    pub others: Vec<Entry>,
}

impl Index {
    /// Applies a change, unless a later one got there first.
    pub fn apply(&mut self, entry: Entry, present: bool, position: Option<usize>) {
        let id = entry.id;
        if let Some((old, _)) = self.entries.get(&id) {
            if old.version > entry.version {
                return;
            }
            self.by_modified.remove(&(old.modified, id));
        }
        self.entries.insert(id, (entry, present));
        self.replaced.extend(position);
        if present {
            self.by_modified.insert((entry.modified, id), entry);
        }
        match (position, present) {
            (Some(position), true) => drop(self.removed.remove(&position)),
            (Some(position), false) => drop(self.removed.insert(position)),
            (None, true) => drop(self.added.insert(id, entry)),
            (None, false) => drop(self.added.remove(&id)),
        }
    }

    /// With `by_modified`, a seeded record that has changed is among the others, so the run is in order of that too.
    pub fn find<'a>(&'a self, seeded: &'a Seeded, bounds: &Bounds, by_modified: bool) -> Matches<'a> {
        let runs = [
            seeded.within(&bounds.id, false, |position| seeded.ids[position] as i64),
            seeded.within(&bounds.created, seeded.backward, |position| seeded.created(position)),
            seeded.within(&bounds.modified, seeded.backward, |position| seeded.modified(position)),
        ];
        let (start, end) =
            runs.iter().fold((0, usize::MAX), |(start, end), run| (run.start.max(start), run.end.min(end)));
        let (ids, created, modified) = (bounds.id.clone().into_inner(), &bounds.created, &bounds.modified);
        let fits =
            |entry: &&Entry| ids.0 <= entry.id as i64 && entry.id as i64 <= ids.1 && created.contains(&entry.created);
        let (except, others) = if modified.is_empty() || bounds.id.is_empty() {
            (&self.removed, Vec::new())
        } else if by_modified || *modified != ANY {
            let window = self.by_modified.range((*modified.start(), 0)..=(*modified.end(), u64::MAX));
            (&self.replaced, window.map(|(_, entry)| entry).filter(fits).copied().collect())
        } else {
            let added = self.added.range(ids.0.max(0) as u64..=ids.1.max(0) as u64);
            (&self.removed, added.map(|(_, entry)| entry).filter(fits).copied().collect())
        };
        Matches { index: self, seeded, positions: start..end.max(start), except, others }
    }
}

impl Matches<'_> {
    pub fn total(&self) -> usize {
        self.positions.len() - self.except.range(self.positions.clone()).count() + self.others.len()
    }

    /// The seeded matches by rising id.
    pub fn run(&self) -> impl DoubleEndedIterator<Item = Entry> {
        self.positions.clone().filter(|position| !self.except.contains(position)).map(|position| {
            let (id, seeded) = (self.seeded.ids[position], self.seeded);
            let untouched =
                || Entry { id, created: seeded.created(position), modified: seeded.modified(position), version: 0 };
            self.index.entries.get(&id).map_or_else(untouched, |(entry, _)| *entry)
        })
    }
}
