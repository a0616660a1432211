//! Connections to warehouses, shared by models and targets. Every call blocks.

pub mod clickhouse;
mod endpoint;
pub mod postgres;
mod source;
pub mod sqlite;

pub use endpoint::{ConnectionSettings, Endpoint, System};
pub use source::{RowSink, describe, read};
