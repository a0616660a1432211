//! Turns the raw topic into public streams: before images, archive and merge flags, erasure, and continuous SQL.

mod apply;
mod intake;
mod mend;
mod run;
mod settings;
mod store;

pub use run::run;
pub use settings::QuerySettings;

/// The name of the processor's stage in the log.
pub const STAGE: &str = "processor";
