//! Associations. Seeded ones follow a rule, and only departures from it are stored.

use std::collections::BTreeMap;

use super::catalog::ACTIVITIES;
use super::table::Table;
use super::{Crm, Object};
use crate::refusal::{Refusal, Result};

/// From, to, the unlabelled type each way, and the primary type each way.
type Pair = (&'static str, &'static str, (u32, u32), Option<(u32, u32)>);

const PAIRS: [Pair; 13] = [
    ("contacts", "companies", (279, 280), Some((1, 2))),
    ("deals", "contacts", (3, 4), None),
    ("deals", "companies", (341, 342), Some((5, 6))),
    ("tickets", "contacts", (16, 15), None),
    ("tickets", "companies", (339, 340), Some((26, 25))),
    ("line_items", "deals", (20, 19), None),
    ("deals", "tickets", (27, 28), None),
    ("deals", "quotes", (63, 64), None),
    ("leads", "contacts", (608, 609), Some((578, 579))),
    ("contacts", "contacts", (449, 449), None),
    ("companies", "companies", (450, 450), None),
    ("deals", "deals", (451, 451), None),
    ("tickets", "tickets", (452, 452), None),
];
/// This many of [`PAIRS`] have seeded links.
const SEEDED_PAIRS: usize = 6;
const ACTIVITY_TARGETS: [&str; 4] = ["contacts", "companies", "deals", "tickets"];
/// By [`ACTIVITIES`] and [`ACTIVITY_TARGETS`]. The type the other way is one lower.
const ACTIVITY_TYPES: [[u32; 4]; 5] =
    [[202, 190, 214, 228], [194, 182, 206, 220], [198, 186, 210, 224], [200, 188, 212, 226], [204, 192, 216, 230]];

/// A record of any object.
pub(crate) type End = (Object, u64);

#[derive(Clone)]
pub(crate) struct LinkType {
    pub id: u32,
    pub inverse: u32,
    pub category: &'static str,
    pub label: Option<String>,
    /// Whether the `from` record can have only one link of this type.
    pub exclusive: bool,
    pub primary: bool,
}

#[derive(Default)]
pub(crate) struct Links {
    types: BTreeMap<(Object, Object), Vec<LinkType>>,
    /// Pairs where seeded record `n` of the first is linked to record `n % count` of the second.
    pub seeded: Vec<(Object, Object)>,
    /// Held in both directions. No types means that a seeded link was removed.
    changed: BTreeMap<(End, End), Vec<u32>>,
    labels_added: u32,
    /// An administrator's limits on the links of one record.
    pub caps: BTreeMap<(Object, Object), usize>,
}

/// Every tenth seeded record has no links of its own.
fn is_linked(position: usize) -> bool {
    position % 10 != 9
}

impl LinkType {
    fn new((id, inverse): (u32, u32), category: &'static str, label: Option<&str>) -> Self {
        Self { id, inverse, category, label: label.map(String::from), exclusive: false, primary: false }
    }
}

impl Links {
    pub fn new(tables: &[Table], seeded: bool) -> Self {
        let object = |name: &str| tables.iter().position(|table| table.kind.is(name)).unwrap_or_default();
        let pairs = PAIRS.iter().enumerate().map(|(n, &pair)| (pair, n < SEEDED_PAIRS));
        let activities = ACTIVITIES.into_iter().zip(ACTIVITY_TYPES).flat_map(|(from, ids)| {
            ACTIVITY_TARGETS.into_iter().zip(ids).map(move |(to, id)| ((from, to, (id, id - 1), None), to != "tickets"))
        });
        let mut links = Self::default();
        for ((from, to, plain, primary), has_rule) in pairs.chain(activities) {
            let (from, to) = (object(from), object(to));
            links.define(from, to, LinkType::new(plain, "HUBSPOT_DEFINED", None), None);
            if let Some(ids) = primary {
                let kind = LinkType::new(ids, "HUBSPOT_DEFINED", Some("Primary"));
                links.define(from, to, LinkType { exclusive: true, primary: true, ..kind }, None);
            }
            if seeded && has_rule && !tables[from].seeded.ids.is_empty() && !tables[to].seeded.ids.is_empty() {
                links.seeded.push((from, to));
            }
        }
        let companies = object("companies");
        let parent = LinkType { exclusive: true, ..LinkType::new((14, 13), "HUBSPOT_DEFINED", Some("Parent Company")) };
        links.define(companies, companies, parent, Some("Child Company"));
        links
    }

    fn define(&mut self, from: Object, to: Object, kind: LinkType, inverse_label: Option<&str>) {
        let label = inverse_label.map(String::from).or(kind.label.clone());
        let inverse = LinkType { id: kind.inverse, inverse: kind.id, label, exclusive: false, ..kind };
        if inverse.id != kind.id {
            self.types.entry((to, from)).or_default().push(inverse);
        }
        self.types.entry((from, to)).or_default().push(kind);
    }

    /// Returns the new type's id from `from` to `to`.
    pub fn add_label(&mut self, from: Object, to: Object, label: &str, inverse_label: Option<&str>) -> u32 {
        self.labels_added += 1;
        let id = 700 + 2 * self.labels_added;
        self.define(from, to, LinkType::new((id, id + 1), "USER_DEFINED", Some(label)), inverse_label);
        id
    }
}

impl Crm {
    /// The types between two objects, the unlabelled one first.
    pub fn link_types(&self, from: Object, to: Object) -> Vec<LinkType> {
        let mut types = self.links.types.get(&(from, to)).cloned().unwrap_or_default();
        if types.first().is_none_or(|first| first.label.is_some()) {
            let id = |from: Object, to: Object| (10_000 + from * 200 + to) as u32;
            let custom = self.tables[from].kind.custom || self.tables[to].kind.custom;
            let category = if custom { "USER_DEFINED" } else { "HUBSPOT_DEFINED" };
            types.insert(0, LinkType::new((id(from, to), id(to, from)), category, None));
        }
        types
    }

    /// The id of the type with this label, which is defined if it is new.
    pub fn label_type(&mut self, from: Object, to: Object, label: &str) -> u32 {
        let known = self.link_types(from, to).into_iter().find(|kind| kind.label.as_deref() == Some(label));
        known.map_or_else(|| self.links.add_label(from, to, label, None), |kind| kind.id)
    }

    /// A record's links to an object with their type ids, whatever the state of either end.
    fn all_links(&self, from: End, to: Object) -> BTreeMap<u64, Vec<u32>> {
        let mut links = BTreeMap::new();
        let (own, targets) = (&self.tables[from.0].seeded, &self.tables[to].seeded.ids);
        let (forward, reverse) = (self.links.seeded.contains(&(from.0, to)), self.links.seeded.contains(&(to, from.0)));
        if (forward || reverse)
            && let Some(position) = own.position(from.1)
        {
            let types = self.links.types[&(from.0, to)].iter().filter(|kind| kind.label.is_none() || kind.primary);
            let types: Vec<_> = types.map(|kind| kind.id).collect();
            if reverse {
                let others = (position..targets.len()).step_by(own.ids.len()).filter(|&other| is_linked(other));
                links.extend(others.map(|other| (targets[other], types.clone())));
            } else if is_linked(position) {
                links.insert(targets[position % targets.len()], types);
            }
        }
        for ((_, (_, id)), types) in self.links.changed.range((from, (to, 0))..=(from, (to, u64::MAX))) {
            if types.is_empty() {
                links.remove(id)
            } else {
                links.insert(*id, types.clone())
            };
        }
        links
    }

    /// The links that HubSpot lists: those between live records.
    pub fn links_of(&self, from: End, to: Object) -> BTreeMap<u64, Vec<u32>> {
        if !self.tables[from.0].is_live(from.1) {
            return BTreeMap::new();
        }
        let mut links = self.all_links(from, to);
        links.retain(|&id, _| self.tables[to].is_live(id));
        links
    }

    fn put_link(&mut self, from: End, to: End, ids: &[u32]) {
        let types = self.link_types(from.0, to.0);
        let chosen = types.iter().filter(|kind| ids.contains(&kind.id));
        let (forward, inverse) = chosen.map(|kind| (kind.id, kind.inverse)).unzip();
        self.links.changed.insert((from, to), forward);
        self.links.changed.insert((to, from), inverse);
    }

    /// Takes from a record's other links the exclusive types that its link to `to` now has.
    fn keep_exclusive(&mut self, from: End, to: End) {
        let Some(ids) = self.links.changed.get(&(from, to)) else { return };
        let types = self.link_types(from.0, to.0);
        let taken: Vec<_> =
            types.iter().filter(|kind| kind.exclusive && ids.contains(&kind.id)).map(|kind| kind.id).collect();
        if taken.is_empty() {
            return;
        }
        for (other, mut ids) in self.all_links(from, to.0) {
            if other != to.1 && ids.iter().any(|id| taken.contains(id)) {
                ids.retain(|id| !taken.contains(id));
                self.put_link(from, (to.0, other), &ids);
            }
        }
    }

    /// Links two live records with exactly these types beside the unlabelled one.
    pub fn link(&mut self, from: End, to: End, labelled: &[u32]) -> Result<()> {
        if from == to {
            return Err(Refusal::invalid(format!("Object {0} cannot be associated to itself ({0})", from.1)));
        }
        self.check_link_end(from)?;
        self.check_link_end(to)?;
        if let Some(&cap) = self.links.caps.get(&(from.0, to.0))
            && self.links_of(from, to.0).keys().filter(|&&id| id != to.1).count() >= cap
        {
            let message = format!("Object {} has reached its limit of {cap} associations", from.1);
            return Err(Refusal::invalid(message).with("subCategory", "crm.associations.LIMIT_EXCEEDED"));
        }
        let plain = self.link_types(from.0, to.0)[0].id;
        self.put_link(from, to, &[&[plain], labelled].concat());
        self.keep_exclusive(from, to);
        self.keep_exclusive(to, from);
        self.after_link_change(from, to);
        Ok(())
    }

    pub fn check_link_end(&self, (object, id): End) -> Result<()> {
        let table = &self.tables[object];
        let invalid = || Refusal::invalid(format!("{}={id} is not valid", table.kind.singular.to_uppercase()));
        table.is_live(id).then_some(()).ok_or_else(invalid)
    }

    /// The type ids on one link: none if there is no link.
    pub fn types_on(&self, from: End, to: End) -> Vec<u32> {
        self.links_of(from, to.0).remove(&to.1).unwrap_or_default()
    }

    pub fn unlink(&mut self, from: End, to: End) {
        if !self.types_on(from, to).is_empty() {
            self.put_link(from, to, &[]);
            self.after_link_change(from, to);
        }
    }

    fn after_link_change(&mut self, from: End, to: End) {
        if self.switches.links_move_modified {
            self.touch(from.0, from.1);
            self.touch(to.0, to.1);
        }
    }

    /// Gives one record's links to another, which keeps its own primary. Returns the records at their other ends.
    pub(super) fn move_links(&mut self, object: Object, old: u64, new: u64) -> Vec<End> {
        let mut moved = Vec::new();
        for to in 0..self.tables.len() {
            let links = self.all_links((object, old), to);
            if links.is_empty() {
                continue;
            }
            let own = self.all_links((object, new), to);
            let mut held = self.link_types(object, to);
            held.retain(|kind| kind.exclusive && own.values().any(|ids| ids.contains(&kind.id)));
            for (id, mut ids) in links {
                self.put_link((object, old), (to, id), &[]);
                if (to, id) != (object, new) {
                    ids.retain(|id| held.iter().all(|kind| kind.id != *id));
                    ids.extend(own.get(&id).into_iter().flatten());
                    self.put_link((object, new), (to, id), &ids);
                    moved.push((to, id));
                }
            }
        }
        moved
    }
}
