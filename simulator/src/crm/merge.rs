//! Merging one record into another.

use std::collections::BTreeMap;

use super::table::Stored;
use super::truth::State;
use super::{Crm, Object};
use crate::refusal::{Refusal, Result};

/// A record can take part in fewer merges than this.
const MOST_MERGES: usize = 250;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MergeMode {
    /// The primary lives on under its own id.
    KeepPrimary,
    /// Both records are merged into a third.
    NewId,
}

impl Crm {
    pub fn merge_mode(&self) -> MergeMode {
        if self.switches.merge_keeps_id { MergeMode::KeepPrimary } else { MergeMode::NewId }
    }

    /// Returns the survivor's id. The primary's values win, and the secondary's fill its blanks.
    pub fn merge(&mut self, object: Object, primary: u64, secondary: u64, mode: MergeMode) -> Result<u64> {
        let survivor = if mode == MergeMode::NewId { self.mint_id(object) } else { primary };
        let table = &self.tables[object];
        let (Ok(first), Ok(second), true) = (table.live_row(primary), table.live_row(secondary), primary != secondary)
        else {
            return Err(Refusal::invalid(format!(
                "Cannot merge {secondary} into {primary}: two live records are needed"
            )));
        };
        let merges = 1 + [first, second].iter().filter_map(|row| row.stored).map(|stored| stored.merges).sum::<usize>();
        if merges >= MOST_MERGES {
            return Err(Refusal::new(414, "VALIDATION_ERROR", "These records have taken part in too many merges"));
        }
        let losers: Vec<_> = [primary, secondary].into_iter().filter(|&id| id != survivor).collect();

        let mut values: BTreeMap<_, _> =
            self.own_values(object, secondary).into_iter().chain(self.own_values(object, primary)).collect();
        let mut gather = |name: &str, with_losers: bool, new: Vec<String>| {
            let Some(slot) = table.slot(name) else { return };
            let rows = [first, second].into_iter().filter(|row| with_losers || row.id == survivor);
            let old: Vec<_> = rows.filter_map(|row| table.value(&row, slot)).collect();
            let mut parts: Vec<_> = old.iter().flat_map(|list| list.split(';')).map(String::from).chain(new).collect();
            parts.sort();
            parts.dedup();
            values.insert(slot, parts.join(";"));
        };
        let own = self.switches.merge_lists_own_id.then_some(&survivor);
        let ids = losers.iter().chain(own).map(u64::to_string).collect();
        gather("hs_merged_object_ids", !self.switches.merge_forgets_ancestors, ids);
        gather("hs_calculated_merged_vids", false, vec![format!("{secondary}:{}", self.now)]);
        let displaced = table.named_value(&first, "email").and(table.named_value(&second, "email"));
        gather("hs_additional_emails", true, displaced.map(String::from).into_iter().collect());

        if mode == MergeMode::NewId {
            let oldest = first.created.min(second.created);
            self.tables[object].changed.insert(survivor, Stored::new(oldest));
        }
        self.tables[object].stored_mut(survivor)?.merges = merges;
        self.store(object, survivor, values.into_iter().collect(), "MERGE_OBJECTS")?;
        self.touch(object, survivor);
        for loser in losers {
            self.set_state(object, loser, State::MergedInto(survivor), self.switches.merge_losers_in_bin)?;
            let linked = self.move_links(object, loser, survivor);
            if self.switches.merge_touches_linked {
                linked.into_iter().for_each(|(other, id)| self.touch(other, id));
            }
        }
        Ok(survivor)
    }
}
