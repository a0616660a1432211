//! Owners, pipelines, lists, forms, email, workflows, and events written through the API.

use serde_json::{Value, json};

use super::{Account, or_panic};
use crate::world::World;
use crate::{Kind, Listing};

impl Account {
    /// Adds an invented item with `members` in place of its own, and returns its id. Its times are now.
    pub fn add_item(&self, listing: Listing, members: Value) -> String {
        let World { listings, crm, .. } = &mut *self.lock();
        listings.add(listing, members, crm.now)
    }

    /// Replaces some members of an item, and moves its `updatedAt` where HubSpot does.
    #[track_caller]
    pub fn change_item(&self, listing: Listing, id: &str, members: Value) {
        let World { listings, crm, .. } = &mut *self.lock();
        or_panic(listings.change(listing, id, members, crm.now));
    }

    #[track_caller]
    pub fn remove_item(&self, listing: Listing, id: &str) {
        or_panic(self.lock().listings.remove(listing, id));
    }

    /// Every item, archived and late ones too, in the order added.
    pub fn items(&self, listing: Listing) -> Vec<Value> {
        self.lock().listings.all(listing).to_vec()
    }

    pub fn item_ids(&self, listing: Listing) -> Vec<String> {
        self.lock().listings.all(listing).iter().map(|item| listing.id_of(item)).collect()
    }

    /// Adds an empty manual list, and returns its id.
    #[track_caller]
    pub fn add_list(&self, name: &str, object: &str) -> String {
        let type_id = self.with(object, |crm, object| Ok(crm.tables[object].kind.type_id.clone()));
        self.add_item(Listing::Lists, json!({ "name": name, "objectTypeId": type_id }))
    }

    #[track_caller]
    pub fn add_members(&self, list: &str, ids: &[u64]) {
        let World { listings, crm, .. } = &mut *self.lock();
        or_panic(listings.get(Listing::Lists, list));
        for &id in ids {
            listings.members.entry(list.into()).or_default().entry(id).or_insert(crm.now);
        }
    }

    pub fn remove_members(&self, list: &str, ids: &[u64]) {
        self.lock().listings.members.entry(list.into()).or_default().retain(|id, _| !ids.contains(id));
    }

    /// The live records on a list, by rising id.
    #[track_caller]
    pub fn members(&self, list: &str) -> Vec<u64> {
        let world = self.lock();
        let table = &world.crm.tables[or_panic(world.object_of_list(list))];
        world.listings.live_members(list, table, 0).map(|(id, _)| id).collect()
    }

    /// Defines a custom event, and returns its fully qualified name.
    #[track_caller]
    pub fn define_event(&self, name: &str, object: &str, properties: &[(&str, Kind)]) -> String {
        let World { listings, crm, config, .. } = &mut *self.lock();
        let properties =
            properties.iter().map(|(name, kind)| json!({ "name": name, "label": name, "type": kind.type_name() }));
        let table = &crm.tables[or_panic(crm.object(object))];
        let definition = or_panic(listings.define_event(config.account_id, name, table, properties.collect()));
        definition["fullyQualifiedName"].as_str().unwrap_or_default().into()
    }

    /// The custom events that were kept, as they were sent. `_record` is the id of the record matched, or null.
    pub fn events(&self) -> Vec<Value> {
        self.lock().listings.events.kept.clone()
    }

    /// The same for timeline events.
    pub fn timeline_events(&self) -> Vec<Value> {
        self.lock().listings.timeline.kept.clone()
    }

    /// How many events of both kinds came with an id that had been used, and were not kept.
    pub fn repeated_events(&self) -> u64 {
        let listings = &self.lock().listings;
        listings.events.repeats + listings.timeline.repeats
    }
}
