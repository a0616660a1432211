//! The handle through which a test changes and inspects the account without a call.

mod conditions;
mod listings;
mod records;

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use crate::crm::{Crm, Object};
use crate::refusal::Result;
use crate::world::World;

/// A handle on a simulated account. It is cheap to clone, and [`crate::Simulator`] derefs to it.
///
/// An object is given by its name (`contacts`; `cars` or `p_cars` for a custom one) or its type id.
///
/// # Panics
///
/// These methods are for tests: one panics when it is given an object, property or record that is not there.
#[derive(Clone)]
pub struct Account {
    world: Arc<Mutex<World>>,
}

#[track_caller]
fn or_panic<T>(result: Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(refusal) => panic!("the simulator refused: {refusal}"),
    }
}

impl Account {
    pub(crate) fn new(world: World) -> Self {
        Self { world: Arc::new(Mutex::new(world)) }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, World> {
        let mut world = self.world.lock();
        world.settle();
        world
    }

    #[track_caller]
    pub(crate) fn with<T>(&self, object: &str, act: impl FnOnce(&mut Crm, Object) -> Result<T>) -> T {
        let crm = &mut self.lock().crm;
        or_panic(crm.object(object).and_then(|object| act(crm, object)))
    }
}
