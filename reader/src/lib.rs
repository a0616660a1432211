//! Reads HubSpot and warehouse models into the raw topic.

pub mod mask;
mod settings;

pub use settings::{Mode, ReaderSettings, Sensitive, Since, StreamSettings};
