//! Syncs: streams written back into HubSpot.

mod loops;
mod settings;

pub use loops::{Dependency, find_loops};
pub use settings::{SyncSettings, Syncs, needed_streams};
