//! Creating, editing and removing records, and what follows from that later.

use super::index::Entry;
use super::invent::Fill;
use super::table::{Revision, Slot, Stored};
use super::truth::State;
use super::{Crm, Object};
use crate::clock::DAY;
use crate::refusal::{Refusal, Result};

const BIN_KEEPS: i64 = 90 * DAY;

pub(crate) type Values = Vec<(Slot, String)>;

/// Something that will happen to a record once the clock gets there.
pub(super) enum Due {
    Index { entry: Entry, present: bool, position: Option<usize> },
    Expiry { archived_at: i64 },
    Echo,
}

impl Crm {
    /// Reads the clock and does all that has fallen due.
    pub fn settle(&mut self) {
        let now = self.clock.now();
        while let Some(first) = self.agenda.first_entry().filter(|first| first.key().0 <= now) {
            self.now = first.key().0.max(self.now);
            let (object, id, due) = first.remove();
            self.carry_out(object, id, due);
        }
        self.now = now;
    }

    /// Brings search up to date, whatever the lag.
    pub fn flush_index(&mut self) {
        let pending: Vec<_> = self.agenda.extract_if(.., |_, (_, _, due)| matches!(due, Due::Index { .. })).collect();
        pending.into_iter().for_each(|(_, (object, id, due))| self.carry_out(object, id, due));
    }

    fn carry_out(&mut self, object: Object, id: u64, due: Due) {
        let table = &mut self.tables[object];
        match due {
            Due::Index { entry, present, position } => table.index.apply(entry, present, position),
            Due::Expiry { archived_at } => {
                if let Some(stored) =
                    table.changed.get_mut(&id).filter(|stored| stored.archived_at == Some(archived_at))
                {
                    if stored.state == State::Archived {
                        stored.state = State::Expired;
                    }
                    table.bin.remove(&id);
                }
            }
            Due::Echo => self.touch(object, id),
        }
    }

    fn schedule(&mut self, delay: i64, object: Object, id: u64, due: Due) {
        self.version += 1;
        if delay == 0 {
            self.carry_out(object, id, due);
        } else {
            self.agenda.insert((self.now + delay, self.version), (object, id, due));
        }
    }

    /// Sends the record as it now stands on its way to search.
    pub(super) fn reindex(&mut self, object: Object, id: u64) {
        let Some(row) = self.tables[object].row(id) else { return };
        let entry = Entry { id, created: row.created, modified: row.modified, version: self.version };
        let due = Due::Index { entry, present: row.state == State::Live, position: row.position };
        let lag = self.index_lag.draw(&mut self.dice);
        self.schedule(lag, object, id, due);
    }

    /// Moves a live record's modified time. It always rises, even under a frozen clock.
    pub fn touch(&mut self, object: Object, id: u64) {
        if let Ok(stored) = self.tables[object].stored_mut(id)
            && stored.state == State::Live
        {
            stored.modified = self.now.max(stored.modified + 1);
            self.reindex(object, id);
        }
    }

    pub fn schedule_echo(&mut self, object: Object, id: u64) {
        if self.switches.writes_echo {
            let delay = 7000 + self.dice.below(10_000) as i64;
            self.schedule(delay, object, id, Due::Echo);
        }
    }

    pub fn values(&self, object: Object, named: &[(&str, &str)]) -> Result<Values> {
        named.iter().map(|&(name, value)| Ok((self.tables[object].known_slot(name)?, value.into()))).collect()
    }

    /// Stores the values that differ, and tells whether any did.
    pub(super) fn store(&mut self, object: Object, id: u64, values: Values, source: &'static str) -> Result<bool> {
        self.version += 1;
        let table = &mut self.tables[object];
        let mut any = false;
        for (slot, value) in values {
            if table.value(&table.live_row(id)?, slot).unwrap_or_default() != value {
                table.revise(id, slot, Revision { value, at: self.now, version: self.version, source })?;
                any = true;
            }
        }
        Ok(any)
    }

    pub fn mint_id(&mut self, object: Object) -> u64 {
        let table = &self.tables[object];
        let highest = table.highest_id();
        if self.switches.ids_out_of_order {
            let anywhere = 1 + self.dice.below(highest + 1000);
            if table.row(anywhere).is_none() {
                return anywhere;
            }
        }
        highest.max(1000) + 1 + self.dice.below(50)
    }

    pub fn create(&mut self, object: Object, id: u64, values: Values, source: &'static str) -> Result<u64> {
        if self.tables[object].row(id).is_some() || i64::try_from(id).is_err() {
            return Err(Refusal::invalid(format!("The id {id} is taken or too large")));
        }
        self.tables[object].changed.insert(id, Stored::new(self.now));
        self.store(object, id, values, source)?;
        self.reindex(object, id);
        Ok(id)
    }

    /// Tells whether any value differed. If none did, the modified time stays.
    pub fn edit(&mut self, object: Object, id: u64, values: Values, source: &'static str) -> Result<bool> {
        self.tables[object].live_row(id)?;
        let changed = self.store(object, id, values, source)?;
        if changed {
            self.touch(object, id);
        }
        Ok(changed)
    }

    pub fn recalculate(&mut self, object: Object, id: u64, values: Values) -> Result<()> {
        if self.store(object, id, values, "CALCULATED")? && self.switches.recalculation_moves_modified {
            self.touch(object, id);
        } else {
            self.reindex(object, id);
        }
        Ok(())
    }

    pub(super) fn set_state(&mut self, object: Object, id: u64, state: State, in_bin: bool) -> Result<()> {
        let (table, archived_at) = (&mut self.tables[object], self.now);
        let stored = table.stored_mut(id)?;
        (stored.state, stored.archived_at) = (state, in_bin.then_some(archived_at));
        if in_bin {
            table.bin.insert(id);
            self.schedule(BIN_KEEPS, object, id, Due::Expiry { archived_at });
        } else {
            table.bin.remove(&id);
        }
        self.reindex(object, id);
        Ok(())
    }

    pub fn archive(&mut self, object: Object, id: u64) -> Result<()> {
        self.tables[object].live_row(id)?;
        self.set_state(object, id, State::Archived, true)
    }

    /// Returns the id under which the record is live again.
    pub fn restore(&mut self, object: Object, id: u64) -> Result<u64> {
        if self.tables[object].row(id).map(|row| row.state) != Some(State::Archived) {
            return Err(Refusal::not_found(format!("The record {id} is not in the recycle bin")));
        }
        let values = self.own_values(object, id);
        if self.switches.restore_mints_id {
            // The new record has absorbed nothing: what was merged into the old one goes with it.
            let merged = self.tables[object].slot("hs_merged_object_ids");
            let vids = self.tables[object].slot("hs_calculated_merged_vids");
            let values = values.into_iter().filter(|(slot, _)| ![merged, vids].contains(&Some(*slot))).collect();
            let new = self.mint_id(object);
            self.create(object, new, values, "RECYCLING_BIN")?;
            self.move_links(object, id, new);
            self.erase(object, id)?;
            return Ok(new);
        }
        values.iter().for_each(|(slot, value)| self.tables[object].claim(id, *slot, value));
        self.set_state(object, id, State::Live, false)?;
        if !self.switches.restore_keeps_modified {
            self.touch(object, id);
        }
        Ok(id)
    }

    /// Deletes a live or archived record for good.
    pub fn erase(&mut self, object: Object, id: u64) -> Result<()> {
        let table = &mut self.tables[object];
        if !table.row(id).is_some_and(|row| matches!(row.state, State::Live | State::Archived)) {
            return Err(Refusal::not_found(format!("The record {id} is neither live nor archived")));
        }
        let binned_losers: Vec<_> = match self.switches.merge_losers_in_bin {
            true => table
                .bin
                .iter()
                .copied()
                .filter(|&other| table.survivor(other).is_some_and(|row| row.id == id))
                .collect(),
            false => Vec::new(),
        };
        for loser in binned_losers {
            table.bin.remove(&loser);
        }
        self.set_state(object, id, State::Erased, false)
    }

    /// The values that would carry over to another record.
    pub(super) fn own_values(&self, object: Object, id: u64) -> Values {
        let table = &self.tables[object];
        let Some(row) = table.row(id) else { return Vec::new() };
        let derived = |fill: &Fill| matches!(fill, Fill::Id | Fill::Created | Fill::Modified | Fill::Formula(..));
        let own = table.defined().filter(|(_, property)| !derived(&property.fill));
        own.filter_map(|(slot, _)| Some((slot, table.value(&row, slot)?.into_owned()))).collect()
    }

    /// Takes an option out of an enumeration.
    pub fn remove_option(&mut self, object: Object, name: &str, option: &str) -> Result<()> {
        let table = &mut self.tables[object];
        let slot = table.known_slot(name)?;
        table.properties[slot].options.retain(|(value, _)| value != option);
        if !self.switches.removed_options_vanish {
            return Ok(());
        }
        let without = table.rows(0, false).filter(|row| row.state == State::Live).filter_map(|row| {
            let value = table.value(&row, slot)?;
            let rest = value.split(';').filter(|part| *part != option).collect::<Vec<_>>().join(";");
            (rest != value).then_some((row.id, rest))
        });
        let without: Vec<_> = without.collect();
        without.into_iter().try_for_each(|(id, rest)| self.recalculate(object, id, vec![(slot, rest)]))
    }
}
