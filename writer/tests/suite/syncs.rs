//! Syncs against the simulator, on the embedded log.

mod commands;
mod cost;
mod events;
mod faults;
mod field_cases;
mod links;
mod live;
mod records;
mod removals;
mod rig;
