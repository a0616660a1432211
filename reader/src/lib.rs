//! Reads HubSpot and warehouse models into the raw topic.

pub mod listing;
pub mod mask;
pub mod model;
mod periodic;
mod settings;

pub use settings::{Mode, ReaderSettings, Sensitive, Since, StreamSettings};
