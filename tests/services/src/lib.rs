//! Starts the real services that tests need, on loopback. A service that cannot start panics and says why.

pub mod clickhouse;
pub mod delta;
#[cfg(feature = "docker")]
pub mod docker;
pub mod duckdb;
pub mod install;
pub mod kafka;
pub mod kubernetes;
pub mod postgres;
mod proxy;
pub mod registry;
pub mod sealed;
mod server;
pub mod snowflake;

pub use proxy::Proxy;
pub use server::{Server, free_port, output, unique_name};
