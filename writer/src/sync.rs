//! Syncs: streams written back into HubSpot.
//!
//! `intake` folds a stream into the `ledger`, `worker` decides when queued rows may go, and `send` makes the calls.
//! `value`, `mapping`, `gate` and `loops` hold the decisions that need no I/O.

mod check;
mod columns;
mod destination;
mod gate;
mod hub;
mod intake;
mod ledger;
mod lookup;
mod loops;
mod mapping;
mod preview;
mod problem;
mod run;
mod send;
mod settings;
mod setup;
mod siblings;
mod value;
mod verify;
mod worker;

pub use check::{SyncCheck, check};
pub use loops::{Dependency, find_loops};
pub use preview::{Preview, preview};
pub use run::run;
pub use settings::{SyncSettings, Syncs, needed_streams};
pub use setup::{SetupStep, apply_setup, plan_setup};
pub use verify::{Difference, SyncVerification, verify};
