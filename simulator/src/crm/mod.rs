//! The CRM's contents and the changes that can happen to them. No HTTP here.

pub(crate) mod catalog;
pub(crate) mod changes;
pub(crate) mod index;
pub(crate) mod invent;
pub(crate) mod links;
mod merge;
pub(crate) mod property;
pub(crate) mod seeded;
pub(crate) mod table;
pub(crate) mod truth;

use std::collections::BTreeMap;

pub use merge::MergeMode;

use crate::clock::Clock;
use crate::dice::Dice;
use crate::refusal::{Refusal, Result};
use crate::{Config, IndexLag, Property, Switches};
use catalog::ObjectType;
use changes::Due;
use links::Links;
use table::Table;

/// An object's position in [`Crm::tables`].
pub(crate) type Object = usize;

pub(crate) struct Crm {
    pub clock: Clock,
    /// The clock's reading at the last [`Crm::settle`]. All that happens under one lock shares it.
    pub now: i64,
    pub switches: Switches,
    pub index_lag: IndexLag,
    pub tables: Vec<Table>,
    pub links: Links,
    dice: Dice,
    /// Counts changes, to order those of one millisecond.
    version: u64,
    agenda: BTreeMap<(i64, u64), (Object, u64, Due)>,
}

impl Crm {
    pub fn new(config: &Config) -> Self {
        let clock = Clock::new(config.start, config.frozen);
        let now = clock.now();
        let mut types = catalog::standard();
        let standard = types.len();
        for name in config.records.keys() {
            if !types.iter().any(|kind| kind.name == *name) {
                types.push(ObjectType::custom(name, types.len() - standard, config.account_id));
            }
        }
        let tables: Vec<_> = types.into_iter().map(|kind| Table::new(kind, config, now)).collect();
        Self {
            clock,
            now,
            switches: config.switches,
            index_lag: config.index_lag,
            links: Links::new(&tables, config.links),
            tables,
            dice: Dice::new(config.seed, "crm"),
            version: 0,
            agenda: BTreeMap::new(),
        }
    }

    /// Finds an object by a name that works in a path.
    pub fn object_in_path(&self, name: &str) -> Result<Object> {
        let found = self.tables.iter().position(|table| table.kind.answers_to(name));
        found.ok_or_else(|| Refusal::bare(400, format!("Unable to infer object type from: {name}")))
    }

    /// Also takes a custom object's bare name, which the API does not.
    pub fn object(&self, name: &str) -> Result<Object> {
        self.object_in_path(name).or_else(|error| {
            let bare = name.strip_prefix("p_").unwrap_or(name);
            self.tables.iter().position(|table| table.kind.name == bare).ok_or(error)
        })
    }

    pub fn add_custom_object(&mut self, name: &str, properties: Vec<Property>, config: &Config) -> Result<Object> {
        let customs = || self.tables.iter().filter(|table| table.kind.custom);
        if customs().any(|table| table.kind.name == name) {
            return Err(Refusal::new(409, "OBJECT_ALREADY_EXISTS", format!("The object {name} already exists")));
        }
        let mut table = Table::bare(ObjectType::custom(name, customs().count(), config.account_id), config.seed);
        properties.into_iter().try_for_each(|property| table.add_property(property).map(drop))?;
        self.tables.push(table);
        Ok(self.tables.len() - 1)
    }
}
