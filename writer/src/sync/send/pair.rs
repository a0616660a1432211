//! Whose a link and its labels are, and what must change about them.

use serde::{Deserialize, Serialize};
use spoke_hubspot::LinkType;
use spoke_hubspot::write::LinkChange;

/// A [`LinkType`] without its label's text, which people may change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kind {
    category: String,
    type_id: u64,
    labelled: bool,
}

impl From<&LinkType> for Kind {
    fn from(kind: &LinkType) -> Self {
        Self { category: kind.category.clone(), type_id: kind.type_id, labelled: kind.label.is_some() }
    }
}

impl From<&Kind> for LinkType {
    fn from(kind: &Kind) -> Self {
        Self { category: kind.category.clone(), type_id: kind.type_id, label: kind.labelled.then(String::new) }
    }
}

/// Two records that rows want linked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pair {
    /// Row keys, each with a kind of link that it asks for.
    pub wanted: Vec<(String, Kind)>,
    /// The sync made the link, and added these labels.
    made: bool,
    labels: Vec<Kind>,
}

impl Pair {
    /// Takes in a pair that a merge has made one with this. The link is the sync's own only if both were.
    pub fn absorb(&mut self, other: Self) {
        self.made &= other.made;
        self.wanted.extend(other.wanted);
        let new: Vec<Kind> = other.labels.into_iter().filter(|kind| !self.labels.contains(kind)).collect();
        self.labels.extend(new);
    }

    /// The calls that turn `current` into what the rows want, leaving what people made. What the calls add is
    /// recorded as the sync's own. What they remove stays so until it is seen to be gone, so a repeat does the same.
    pub fn reconcile(&mut self, current: &[LinkType]) -> Vec<(LinkChange, Vec<LinkType>)> {
        let is_wanted = |kind: &Kind| self.wanted.iter().any(|(_, wanted)| wanted == kind);
        let present: Vec<Kind> = current.iter().map(Kind::from).collect();
        self.labels.retain(|kind| present.contains(kind));
        let stale: Vec<Kind> = self.labels.iter().filter(|kind| !is_wanted(kind)).cloned().collect();
        // HubSpot marks a record's first company as primary by itself.
        let is_foreign =
            |kind: &LinkType| kind.label.is_some() && !kind.is_primary() && !self.labels.contains(&kind.into());
        if self.wanted.is_empty() && self.made && !current.is_empty() && !current.iter().any(is_foreign) {
            return vec![(LinkChange::Remove, Vec::new())];
        }
        let mut missing: Vec<Kind> = Vec::new();
        for (_, kind) in &self.wanted {
            if (current.is_empty() || kind.labelled) && !present.contains(kind) && !missing.contains(kind) {
                missing.push(kind.clone());
            }
        }
        let mut calls = Vec::new();
        if !stale.is_empty() {
            calls.push((LinkChange::RemoveLabels, stale.iter().map(LinkType::from).collect()));
        }
        if !missing.is_empty() {
            let kept = present.iter().filter(|kind| !stale.contains(kind));
            calls.push((LinkChange::Set, kept.chain(&missing).map(LinkType::from).collect()));
        }
        self.made |= current.is_empty();
        self.labels.extend(missing.into_iter().filter(|kind| kind.labelled));
        calls
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: u64 = 341;

    fn kinds(ids: &[u64]) -> Vec<LinkType> {
        let kind = |&type_id: &u64| LinkType {
            type_id,
            category: "USER_DEFINED".into(),
            label: (type_id != PLAIN).then(String::new),
        };
        ids.iter().map(kind).collect()
    }

    fn want(pair: &mut Pair, ids: &[u64]) {
        pair.wanted = kinds(ids).iter().map(|kind| ("row".to_owned(), kind.into())).collect();
    }

    #[test]
    fn a_link_that_the_sync_made_goes_with_its_row() {
        let mut pair = Pair::default();
        want(&mut pair, &[7, 8]);
        assert_eq!(pair.reconcile(&[]), [(LinkChange::Set, kinds(&[7, 8]))]);
        assert_eq!(pair.reconcile(&kinds(&[PLAIN, 7, 8])), []);
        want(&mut pair, &[]);
        assert_eq!(pair.clone().reconcile(&kinds(&[PLAIN, 7, 8])), [(LinkChange::Remove, vec![])]);
        assert_eq!(pair.reconcile(&kinds(&[PLAIN, 7, 9])), [(LinkChange::RemoveLabels, kinds(&[7]))]);
    }

    #[test]
    fn what_people_made_stays() {
        let mut pair = Pair::default();
        want(&mut pair, &[7, 9]);
        assert_eq!(pair.reconcile(&kinds(&[PLAIN, 9])), [(LinkChange::Set, kinds(&[PLAIN, 9, 7]))]);
        want(&mut pair, &[]);
        assert_eq!(pair.reconcile(&kinds(&[PLAIN, 9, 7])), [(LinkChange::RemoveLabels, kinds(&[7]))]);
        assert_eq!(pair.reconcile(&kinds(&[PLAIN])), []);
    }
}
