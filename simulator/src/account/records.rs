//! Records, links and properties, changed as a person in HubSpot's own pages would. Values are not validated, so a
//! test can plant any text.

use super::{Account, or_panic};
use crate::crm::{Crm, Object};
use crate::refusal::Result;
use crate::world::World;
use crate::{Kind, Link, MergeMode, Property, Record, State};

/// Iterators take the lock once for this many records.
const CHUNK: usize = 500;

impl Account {
    #[track_caller]
    pub fn create(&self, object: &str, values: &[(&str, &str)]) -> u64 {
        self.with(object, |crm, object| {
            let id = crm.mint_id(object);
            crm.create(object, id, crm.values(object, values)?, "CRM_UI")
        })
    }

    #[track_caller]
    pub fn create_with_id(&self, object: &str, id: u64, values: &[(&str, &str)]) -> u64 {
        self.with(object, |crm, object| crm.create(object, id, crm.values(object, values)?, "CRM_UI"))
    }

    /// Moves the modified time if any value differs.
    #[track_caller]
    pub fn edit(&self, object: &str, id: u64, values: &[(&str, &str)]) {
        self.edit_all(object, &[id], values);
    }

    /// Edits many records in one millisecond.
    #[track_caller]
    pub fn edit_all(&self, object: &str, ids: &[u64], values: &[(&str, &str)]) {
        self.with(object, |crm, object| {
            let values = crm.values(object, values)?;
            ids.iter().try_for_each(|&id| crm.edit(object, id, values.clone(), "CRM_UI").map(drop))
        })
    }

    #[track_caller]
    pub fn clear(&self, object: &str, id: u64, property: &str) {
        self.edit(object, id, &[(property, "")]);
    }

    /// Moves the modified time and nothing else.
    #[track_caller]
    pub fn touch(&self, object: &str, id: u64) {
        self.with(object, |crm, object| {
            crm.tables[object].live_row(id)?;
            crm.touch(object, id);
            Ok(())
        })
    }

    /// Changes any property without moving the modified time. `hubspotscore` on contacts, `total_revenue` on companies
    /// and `hs_deal_score` on deals are defined as formulas.
    #[track_caller]
    pub fn recalculate(&self, object: &str, id: u64, property: &str, value: &str) {
        self.with(object, |crm, object| crm.recalculate(object, id, crm.values(object, &[(property, value)])?))
    }

    #[track_caller]
    pub fn archive(&self, object: &str, id: u64) {
        self.with(object, |crm, object| crm.archive(object, id))
    }

    /// Returns the record's id, which is new under `restore_mints_id`.
    #[track_caller]
    pub fn restore(&self, object: &str, id: u64) -> u64 {
        self.with(object, |crm, object| crm.restore(object, id))
    }

    /// Deletes a live or archived record for good.
    #[track_caller]
    pub fn erase(&self, object: &str, id: u64) {
        self.with(object, |crm, object| crm.erase(object, id))
    }

    /// Merges in the mode that the switches give, and returns the survivor's id.
    #[track_caller]
    pub fn merge(&self, object: &str, primary: u64, secondary: u64) -> u64 {
        self.with(object, |crm, object| crm.merge(object, primary, secondary, crm.merge_mode()))
    }

    #[track_caller]
    pub fn merge_with(&self, object: &str, primary: u64, secondary: u64, mode: MergeMode) -> u64 {
        self.with(object, |crm, object| crm.merge(object, primary, secondary, mode))
    }

    /// Links two records, keeping any labels that the pair has.
    #[track_caller]
    pub fn link(&self, from: &str, from_id: u64, to: &str, to_id: u64) {
        self.with(from, |crm, from| {
            let (from, to) = ((from, from_id), (crm.object(to)?, to_id));
            crm.link(from, to, &crm.types_on(from, to))
        })
    }

    /// Links two records with exactly these labels, and defines those that are new. `Primary` is HubSpot's own.
    #[track_caller]
    pub fn link_with(&self, from: &str, from_id: u64, to: &str, to_id: u64, labels: &[&str]) {
        self.with(from, |crm, from| {
            let to = crm.object(to)?;
            let types: Vec<_> = labels.iter().map(|label| crm.label_type(from, to, label)).collect();
            crm.link((from, from_id), (to, to_id), &types)
        })
    }

    #[track_caller]
    pub fn unlink(&self, from: &str, from_id: u64, to: &str, to_id: u64) {
        self.with(from, |crm, from| crm.object(to).map(|to| crm.unlink((from, from_id), (to, to_id))))
    }

    /// Defines an association label unless it exists, and returns its type id.
    #[track_caller]
    pub fn add_label(&self, from: &str, to: &str, label: &str) -> u32 {
        self.with(from, |crm, from| crm.object(to).map(|to| crm.label_type(from, to, label)))
    }

    /// Limits the links that one `from` record can have, as an administrator can.
    #[track_caller]
    pub fn cap_links(&self, from: &str, to: &str, most: usize) {
        self.with(from, |crm, from| crm.object(to).map(|to| crm.links.caps.extend([((from, to), most)])))
    }

    #[track_caller]
    pub fn add_property(&self, object: &str, property: Property) {
        self.with(object, |crm, object| crm.tables[object].add_property(property).map(drop))
    }

    /// Its values go with it, and no modified time moves.
    #[track_caller]
    pub fn remove_property(&self, object: &str, name: &str) {
        self.with(object, |crm, object| crm.tables[object].remove_property(name))
    }

    /// Values keep their text.
    #[track_caller]
    pub fn retype_property(&self, object: &str, name: &str, kind: Kind) {
        self.change_property(object, name, |property| property.kind = kind);
    }

    /// Changes anything in a definition but its name.
    #[track_caller]
    pub fn change_property(&self, object: &str, name: &str, change: impl FnOnce(&mut Property)) {
        self.with(object, |crm, object| crm.tables[object].change_property(name, change))
    }

    #[track_caller]
    pub fn remove_option(&self, object: &str, property: &str, value: &str) {
        self.with(object, |crm, object| crm.remove_option(object, property, value))
    }

    /// Makes creates through the API fail without this property, as an administrator can.
    #[track_caller]
    pub fn require_property(&self, object: &str, property: &str) {
        self.with(object, |crm, object| {
            crm.tables[object].known_slot(property).map(|_| crm.tables[object].required.push(property.into()))
        })
    }

    /// Makes writes that set `when` to a value fail while `property` is blank.
    #[track_caller]
    pub fn require_property_when(&self, object: &str, property: &str, when: (&str, &str)) {
        let condition = (when.0.into(), when.1.into(), property.into());
        self.with(object, |crm, object| {
            crm.tables[object].known_slot(property).map(|_| crm.tables[object].conditions.push(condition))
        })
    }

    /// Returns the new object's type id.
    #[track_caller]
    pub fn add_custom_object(&self, name: &str, properties: Vec<Property>) -> String {
        let World { crm, config, .. } = &mut *self.lock();
        let object = or_panic(crm.add_custom_object(name, properties, config));
        crm.tables[object].kind.type_id.clone()
    }

    /// The names of the objects in the subscription.
    pub fn objects(&self) -> Vec<String> {
        self.lock().crm.tables.iter().filter(|table| table.subscribed).map(|table| table.kind.name.clone()).collect()
    }

    #[track_caller]
    pub fn properties(&self, object: &str) -> Vec<Property> {
        self.with(object, |crm, object| {
            Ok(crm.tables[object].defined().map(|(_, property)| property.clone()).collect())
        })
    }

    /// The ids of the live records, ascending.
    #[track_caller]
    pub fn ids(&self, object: &str) -> Vec<u64> {
        self.with(object, |crm, object| Ok(crm.tables[object].live_ids().collect()))
    }

    /// How many records are live.
    #[track_caller]
    pub fn count(&self, object: &str) -> usize {
        self.with(object, |crm, object| Ok(crm.tables[object].live_count()))
    }

    /// A record in whatever state.
    #[track_caller]
    pub fn record(&self, object: &str, id: u64) -> Record {
        self.with(object, |crm, object| crm.tables[object].true_record(id))
    }

    /// The first live record that holds a value.
    #[track_caller]
    pub fn find(&self, object: &str, property: &str, value: &str) -> Option<Record> {
        self.with(object, |crm, object| {
            let table = &crm.tables[object];
            Ok(table.holder(table.known_slot(property)?, value).map(|row| table.record(&row)))
        })
    }

    /// Every record that was not erased, by rising id: what a complete copy holds.
    pub fn records(&self, object: &str) -> impl Iterator<Item = Record> + use<> {
        self.chunks(object, |crm, object, ids| {
            let table = &crm.tables[object];
            let records = ids.iter().filter_map(|&id| table.row(id)).map(|row| table.record(&row));
            Ok(records.filter(|record| record.state != State::Erased).collect())
        })
    }

    /// The live records by rising id.
    pub fn live(&self, object: &str) -> impl Iterator<Item = Record> + use<> {
        self.records(object).filter(|record| record.state == State::Live)
    }

    /// Every link between live records, ordered by `from` and then `to`.
    pub fn links(&self, from: &str, to: &str) -> impl Iterator<Item = Link> + use<> {
        let to = to.to_owned();
        self.chunks(from, move |crm, from, ids| {
            let to = crm.object(&to)?;
            Ok(ids.iter().flat_map(|&id| crm.true_links((from, id), to)).collect())
        })
    }

    #[track_caller]
    pub fn links_of(&self, from: &str, id: u64, to: &str) -> Vec<Link> {
        self.with(from, |crm, from| Ok(crm.true_links((from, id), crm.object(to)?)))
    }

    fn chunks<T, F>(&self, object: &str, read: F) -> impl Iterator<Item = T> + use<T, F>
    where
        F: Fn(&Crm, Object, &[u64]) -> Result<Vec<T>>,
    {
        let (account, object, mut from) = (self.clone(), object.to_owned(), 0);
        let next_chunk = move || {
            account.with(&object, |crm, object| {
                let ids: Vec<_> = crm.tables[object].rows(from, false).take(CHUNK).map(|row| row.id).collect();
                let Some(last) = ids.last() else { return Ok(None) };
                from = last + 1;
                read(crm, object, &ids).map(Some)
            })
        };
        std::iter::from_fn(next_chunk).flatten()
    }
}
