//! What the syncs of one process tell each other, so that links and updates come after the records that they need.
//!
//! It only saves time and calls. Syncs on different writers reach the same result by trying again.

use std::collections::BTreeMap;

use parking_lot::{Mutex, MutexGuard};

#[derive(Default)]
pub struct Siblings {
    /// The syncs that are creating records, each with its object's id once that is known.
    creating: Mutex<BTreeMap<String, Option<String>>>,
    /// By object id, how often a sync has brought in new records.
    news: Mutex<BTreeMap<String, u64>>,
    linking: Mutex<()>,
}

impl Siblings {
    pub fn begin_creating(&self, sync: &str, object: Option<&str>) {
        self.creating.lock().insert(sync.to_owned(), object.map(str::to_owned));
    }

    pub fn end_creating(&self, sync: &str) {
        self.creating.lock().remove(sync);
    }

    /// Whether another sync may be about to create records of these objects.
    pub fn are_creating(&self, asker: &str, objects: &[&str]) -> bool {
        let creating = self.creating.lock();
        let mut others = creating.iter().filter(|(sync, _)| *sync != asker);
        others.any(|(_, object)| object.as_deref().is_none_or(|object| objects.contains(&object)))
    }

    pub fn announce(&self, object: &str) {
        *self.news.lock().entry(object.to_owned()).or_default() += 1;
    }

    /// A number that changes when any of these objects gains records.
    pub fn news(&self, objects: &[&str]) -> u64 {
        self.news.lock().iter().filter(|(object, _)| objects.contains(&object.as_str())).map(|(_, count)| count).sum()
    }

    /// Writing a label replaces the pair's others, so two syncs must not read and write links at once.
    pub fn take_turn_to_link(&self) -> MutexGuard<'_, ()> {
        self.linking.lock()
    }
}
