//! The ids and times of the records that an account starts with.
//!
//! Id, created time and modified time each move one way with a record's position. So a range of any of them is a
//! range of positions, and search can count a million records with a few binary searches.

use std::ops::{Range, RangeInclusive};

use crate::IdLayout;
use crate::clock::DAY;
use crate::dice::Dice;

/// Records were created over this long.
const SPAN: i64 = 730 * DAY;
/// Nothing seeded has changed for this long when the account starts.
const QUIET: i64 = 2 * DAY;

#[derive(Default)]
pub(crate) struct Seeded {
    /// Ascending.
    pub ids: Vec<u64>,
    latest: i64,
    /// Whether higher ids are older.
    pub backward: bool,
}

impl Seeded {
    pub fn new(count: usize, layout: IdLayout, dice: &mut Dice, now: i64, backward: bool) -> Self {
        let mut ids = Vec::with_capacity(count);
        let mut id = if layout == IdLayout::Spread { 10_000_000_000 + dice.below(1_000_000) } else { 0 };
        while ids.len() < count {
            let (run, widest_gap) = match layout {
                IdLayout::Dense => (count, 1),
                IdLayout::Spread => (count, 200),
                IdLayout::Clustered => {
                    let scale = if ids.is_empty() { 1000 } else { 10u64.pow(6 + dice.below(5) as u32) };
                    id += dice.below(scale);
                    (1 + (count >> (1 + dice.below(8))), 10u64.pow(dice.below(5) as u32))
                }
            };
            for _ in 0..run.min(count - ids.len()) {
                id += 1 + dice.below(widest_gap);
                ids.push(id);
            }
        }
        Self { ids, latest: now - QUIET, backward }
    }

    fn age(&self, position: usize) -> i64 {
        let newer = if self.backward { position } else { self.ids.len() - 1 - position };
        (newer as i64 + 1) * (SPAN / (self.ids.len() as i64 + 1) - 1237)
    }

    pub fn created(&self, position: usize) -> i64 {
        self.latest - self.age(position)
    }

    pub fn modified(&self, position: usize) -> i64 {
        self.latest - self.age(position) / 3
    }

    pub fn position(&self, id: u64) -> Option<usize> {
        self.ids.binary_search(&id).ok()
    }

    /// The positions whose `key`, which falls with position if `falling`, lies within `bounds`.
    pub fn within(&self, bounds: &RangeInclusive<i64>, falling: bool, key: impl Fn(usize) -> i64) -> Range<usize> {
        let first_where = |reached: &dyn Fn(i64) -> bool| {
            let (mut low, mut high) = (0, self.ids.len());
            while low < high {
                let middle = low.midpoint(high);
                if reached(key(middle)) { high = middle } else { low = middle + 1 }
            }
            low
        };
        let (least, most) = (*bounds.start(), *bounds.end());
        if falling {
            first_where(&|key| key <= most)..first_where(&|key| key < least)
        } else {
            first_where(&|key| key >= least)..first_where(&|key| key > most)
        }
    }
}
