//! Connections to warehouses, shared by models and targets. Every call blocks.

mod endpoint;
mod source;
pub mod sqlite;

pub use endpoint::{ConnectionSettings, Endpoint, System};
pub use source::{RowSink, describe, read};
