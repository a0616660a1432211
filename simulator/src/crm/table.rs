//! One object's properties and records. A seeded record takes no room but its id until it changes.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::catalog::ObjectType;
use super::index::{Entry, Index};
use super::invent::{self, Fill, Inventor};
use super::property::Property;
use super::seeded::Seeded;
use super::truth::State;
use crate::Config;
use crate::clock;
use crate::dice::{Dice, hash, mix};
use crate::refusal::{Refusal, Result};

/// A property's position in [`Table::properties`]. It is not reused after the property is removed.
pub(crate) type Slot = usize;

/// HubSpot keeps this many values of a contact's property.
const HISTORY: usize = 45;

pub(crate) struct Table {
    pub kind: ObjectType,
    pub properties: Vec<Property>,
    slots: HashMap<String, Slot>,
    /// The first is the default.
    pub groups: Vec<String>,
    pub seeded: Seeded,
    pub inventor: Inventor,
    pub changed: BTreeMap<u64, Stored>,
    pub bin: BTreeSet<u64>,
    pub index: Index,
    /// Who was last given each unique value. The holder may have changed or gone since.
    claims: HashMap<(Slot, String), u64>,
    pub subscribed: bool,
    /// What an administrator requires on create.
    pub required: Vec<String>,
    /// An administrator's rules: while a property has a value, another is required.
    pub conditions: Vec<(String, String, String)>,
}

pub(crate) struct Stored {
    pub position: Option<usize>,
    pub created: i64,
    pub modified: i64,
    pub state: State,
    pub archived_at: Option<i64>,
    /// Oldest first.
    pub values: BTreeMap<Slot, Vec<Revision>>,
    pub merges: usize,
}

pub(crate) struct Revision {
    /// Empty when cleared.
    pub value: String,
    pub at: i64,
    pub version: u64,
    pub source: &'static str,
}

/// A record, whether seeded or stored.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    pub id: u64,
    pub position: Option<usize>,
    pub created: i64,
    pub modified: i64,
    pub state: State,
    pub stored: Option<&'a Stored>,
}

impl Table {
    /// A table with only the system properties and no records.
    pub fn bare(kind: ObjectType, seed: u64) -> Self {
        let system = kind.system_properties();
        let mut table = Self {
            groups: vec![kind.default_group()],
            kind,
            properties: Vec::new(),
            slots: HashMap::new(),
            seeded: Seeded::default(),
            inventor: Inventor { seed, companies: 0, dates_as_epoch: false },
            changed: BTreeMap::new(),
            bin: BTreeSet::new(),
            index: Index::default(),
            claims: HashMap::new(),
            subscribed: true,
            required: Vec::new(),
            conditions: Vec::new(),
        };
        system.into_iter().for_each(|property| table.push(Property { built_in: true, ..property }));
        table
    }

    pub fn new(kind: ObjectType, config: &Config, now: i64) -> Self {
        let count = |counts: &BTreeMap<String, usize>, name: &str| counts.get(name).copied().unwrap_or(0);
        let (records, properties) = (count(&config.records, &kind.name), count(&config.properties, &kind.name));
        let mut table = Self::bare(kind, config.seed);
        let built_in = !table.kind.custom;
        table.kind.own_properties().into_iter().for_each(|property| table.push(Property { built_in, ..property }));

        let filled = table.properties.iter().filter(|property| !matches!(property.fill, Fill::Unset)).count();
        let to_add = properties.saturating_sub(table.properties.len());
        let to_fill = (properties * 55 / 400).saturating_sub(filled);
        for n in 0..to_add {
            let padding = invent::padding(n, (n + 1) * to_fill / to_add > n * to_fill / to_add);
            table.push(Property { built_in: padding.name.starts_with("hs_"), ..padding });
        }

        let mut dice = Dice::new(config.seed, &table.kind.name);
        table.seeded = Seeded::new(records, config.ids, &mut dice, now, config.switches.ids_out_of_order);
        table.inventor.companies = count(&config.records, "companies");
        table.inventor.dates_as_epoch = config.switches.dates_as_epoch;
        let included = config.only.as_ref().is_none_or(|only| only.contains(&table.kind.name));
        table.subscribed = included || table.kind.custom || records > 0;
        table
    }

    fn push(&mut self, mut property: Property) {
        property.salt = mix(self.inventor.seed ^ hash(&self.kind.type_id), self.properties.len() as u64);
        if property.group.is_empty() {
            property.group = self.groups[0].clone();
        }
        self.slots.insert(property.name.clone(), self.properties.len());
        self.properties.push(property);
    }

    pub fn add_property(&mut self, property: Property) -> Result<Slot> {
        if self.slots.contains_key(&property.name) {
            let message = format!("A property named '{}' already exists.", property.name);
            return Err(Refusal::new(409, "OBJECT_ALREADY_EXISTS", message));
        }
        self.push(property);
        Ok(self.properties.len() - 1)
    }

    pub fn remove_property(&mut self, name: &str) -> Result<()> {
        let slot = self.known_slot(name)?;
        self.slots.remove(name);
        self.properties[slot].removed = true;
        Ok(())
    }

    pub fn change_property(&mut self, name: &str, change: impl FnOnce(&mut Property)) -> Result<()> {
        let slot = self.known_slot(name)?;
        let was_unique = self.is_unique(slot);
        change(&mut self.properties[slot]);
        if self.is_unique(slot) && !was_unique {
            let live = self.rows(0, false).filter(|row| row.state == State::Live);
            let held: Vec<_> = live.filter_map(|row| Some((row.id, self.value(&row, slot)?.into_owned()))).collect();
            held.into_iter().for_each(|(id, value)| self.claim(id, slot, &value));
        }
        Ok(())
    }

    pub fn slot(&self, name: &str) -> Option<Slot> {
        self.slots.get(name).copied()
    }

    pub fn known_slot(&self, name: &str) -> Result<Slot> {
        self.slot(name).ok_or_else(|| Refusal::not_found(format!("{} have no property {name}", self.kind.name)))
    }

    pub fn defined(&self) -> impl Iterator<Item = (Slot, &Property)> {
        self.properties.iter().enumerate().filter(|(_, property)| !property.removed)
    }

    fn seeded_row(&self, position: usize) -> Row<'_> {
        let (created, modified) = (self.seeded.created(position), self.seeded.modified(position));
        let id = self.seeded.ids[position];
        Row { id, position: Some(position), created, modified, state: State::Live, stored: None }
    }

    /// The record in whatever state, if the id was ever used.
    pub fn row(&self, id: u64) -> Option<Row<'_>> {
        match self.changed.get(&id) {
            Some(stored) => Some(stored.row(id)),
            None => self.seeded.position(id).map(|position| self.seeded_row(position)),
        }
    }

    pub fn known_row(&self, id: u64) -> Result<Row<'_>> {
        self.row(id).ok_or_else(|| Refusal::not_found(format!("{} have no record {id}", self.kind.name)))
    }

    pub fn is_live(&self, id: u64) -> bool {
        self.changed.get(&id).map_or_else(|| self.seeded.position(id).is_some(), |stored| stored.state == State::Live)
    }

    pub fn live_row(&self, id: u64) -> Result<Row<'_>> {
        let row = self.row(id).filter(|row| row.state == State::Live);
        row.ok_or_else(|| Refusal::not_found(format!("{} have no live record {id}", self.kind.name)))
    }

    /// The record at the end of any chain of merges.
    pub fn survivor(&self, id: u64) -> Option<Row<'_>> {
        let mut row = self.row(id)?;
        while let State::MergedInto(next) = row.state {
            row = self.row(next)?;
        }
        Some(row)
    }

    /// Records in every state by id, starting at `from`.
    pub fn rows(&self, from: u64, descending: bool) -> impl Iterator<Item = Row<'_>> {
        type Rows<'a> = Box<dyn Iterator<Item = Row<'a>> + 'a>;
        let ids = &self.seeded.ids;
        let seeded = |position| self.seeded_row(position);
        let (seeded, stored): (Rows, Rows) = if descending {
            let stored = self.changed.range(..=from).rev().map(|(&id, stored)| stored.row(id));
            (Box::new((0..ids.partition_point(|&id| id <= from)).rev().map(seeded)), Box::new(stored))
        } else {
            let stored = self.changed.range(from..).map(|(&id, stored)| stored.row(id));
            (Box::new((ids.partition_point(|&id| id < from)..ids.len()).map(seeded)), Box::new(stored))
        };
        let (mut seeded, mut stored) = (seeded.peekable(), stored.peekable());
        std::iter::from_fn(move || {
            let Some(id) = stored.peek().map(|row| row.id) else { return seeded.next() };
            seeded.next_if(|row| row.id != id && (row.id > id) == descending).or_else(|| {
                seeded.next_if(|row| row.id == id);
                stored.next()
            })
        })
    }

    /// Gives a seeded record room for changes.
    pub fn stored_mut(&mut self, id: u64) -> Result<&mut Stored> {
        let Row { position, created, modified, .. } = self.known_row(id)?;
        Ok(self.changed.entry(id).or_insert_with(|| Stored { position, modified, ..Stored::new(created) }))
    }

    /// A value as it stood after the change numbered `version`. Empty means cleared.
    pub fn value_as_of<'a>(&'a self, row: &Row<'a>, slot: Slot, version: u64) -> Option<Cow<'a, str>> {
        if let Some(stored) = row.stored
            && let Some(revisions) = stored.values.get(&slot)
            && let Some(revision) = revisions.iter().rfind(|revision| revision.version <= version)
        {
            return Some(Cow::Borrowed(&revision.value));
        }
        let property = &self.properties[slot];
        match property.fill {
            Fill::Unset | Fill::Age => None,
            Fill::Id => Some(row.id.to_string().into()),
            Fill::Created => Some(clock::iso(row.created).into()),
            Fill::Modified => Some(clock::iso(row.modified).into()),
            Fill::Formula(source, formula) => {
                Some(formula(&self.value_as_of(row, self.slot(source)?, version)?).to_owned().into())
            }
            _ => self.inventor.value(property, row.position?, row.created),
        }
    }

    /// The current value, unless it is unset or cleared.
    pub fn value<'a>(&'a self, row: &Row<'a>, slot: Slot) -> Option<Cow<'a, str>> {
        self.value_as_of(row, slot, u64::MAX).filter(|value| !value.is_empty())
    }

    /// The value that search holds.
    pub fn indexed_value(&self, entry: &Entry, slot: Slot) -> Option<Cow<'_, str>> {
        let row = Row { modified: entry.modified, ..self.row(entry.id)? };
        self.value_as_of(&row, slot, entry.version).filter(|value| !value.is_empty())
    }

    pub fn named_value<'a>(&'a self, row: &Row<'a>, name: &str) -> Option<Cow<'a, str>> {
        self.value(row, self.slot(name)?)
    }

    pub fn revise(&mut self, id: u64, slot: Slot, revision: Revision) -> Result<()> {
        self.claim(id, slot, &revision.value);
        let revisions = self.stored_mut(id)?.values.entry(slot).or_insert_with(|| Vec::with_capacity(1));
        if revisions.len() == HISTORY {
            revisions.remove(0);
        }
        revisions.push(revision);
        Ok(())
    }

    pub fn is_email(&self, slot: Slot) -> bool {
        matches!(self.properties[slot].fill, Fill::Email)
    }

    /// Whether no two live records may share a value. Contact email is, though its definition does not say so.
    pub fn is_unique(&self, slot: Slot) -> bool {
        self.properties[slot].unique || self.is_email(slot)
    }

    pub fn claim(&mut self, id: u64, slot: Slot, value: &str) {
        if self.is_unique(slot) {
            self.claims.insert((slot, value.to_lowercase()), id);
        } else if self.properties[slot].name == "hs_additional_emails"
            && let Some(email) = self.slot("email")
        {
            value.split(';').for_each(|address| self.claim(id, email, address));
        }
    }

    /// The live record that holds a value, whatever its case. A contact's secondary addresses count as its email.
    pub fn holder(&self, slot: Slot, value: &str) -> Option<Row<'_>> {
        let value = value.to_lowercase();
        let holds = |row: &Row| {
            let secondary = || self.named_value(row, "hs_additional_emails").unwrap_or_default().to_lowercase();
            row.state == State::Live
                && (self.value(row, slot).is_some_and(|own| own.to_lowercase() == value)
                    || (self.is_email(slot) && !value.is_empty() && secondary().split(';').any(|own| own == value)))
        };
        if !self.is_unique(slot) {
            return self.rows(0, false).find(holds);
        }
        let seeded = Inventor::position_in_email(&value).and_then(|position| self.seeded.ids.get(position));
        [self.claims.get(&(slot, value.clone())), seeded].into_iter().filter_map(|id| self.row(*id?)).find(holds)
    }

    pub fn highest_id(&self) -> u64 {
        self.changed.keys().next_back().max(self.seeded.ids.last()).copied().unwrap_or(0)
    }
}

impl Stored {
    pub fn new(created: i64) -> Self {
        let values = BTreeMap::new();
        Self { position: None, created, modified: created, state: State::Live, archived_at: None, values, merges: 0 }
    }

    fn row(&self, id: u64) -> Row<'_> {
        let Self { position, created, modified, state, .. } = *self;
        Row { id, position, created, modified, state, stored: Some(self) }
    }
}
