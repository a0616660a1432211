//! Connections to warehouses, shared by models and targets. Every call blocks.

pub mod adbc;
pub mod arrow;
pub mod clickhouse;
#[cfg(feature = "delta")]
pub mod delta;
pub mod duckdb;
mod endpoint;
pub mod postgres;
pub mod snowflake;
mod source;
pub mod sqlite;

pub use endpoint::{ConnectionSettings, Endpoint, System};
pub use source::{RowSink, describe, read};
