//! Turns the raw topic into public streams: before images, archive and merge flags, erasure, and continuous SQL.

mod apply;
mod check;
mod engine;
mod erase;
mod intake;
mod mend;
mod run;
mod runtime;
mod settings;
mod sql;
mod store;

pub use check::{QueryReport, check, inputs, inputs_among, query, retyped_columns, stored_layouts};
pub use run::run;
pub use settings::QuerySettings;
pub use sql::{Mode, SqlError};

/// The name of the processor's stage in the log.
pub const STAGE: &str = "processor";
