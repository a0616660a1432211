//! The log that joins the stages, on Kafka and on SQLite.

mod api;
mod catalog;
mod commands;
mod commit;
mod context;
mod crash;
mod database;
pub mod embedded;
mod files;
pub mod kafka;
mod message;
pub mod read;
mod rules;
mod schemas;
mod state;
pub mod trace;

pub use api::{Consumer, Log, Membership, SchemaStore, Stage, State, Visitor};
pub use catalog::{Catalog, Change};
pub use commands::{Inbox, send_command};
pub use commit::{Commit, prefix_end};
pub use context::{Board, StageContext};
pub use crash::crash_point;
pub use files::{private_dir, private_file};
pub use message::{Extent, Headers, Message, Partition, Positions, Record};
pub use rules::MAX_MESSAGE_BYTES;
pub use schemas::TopicSchemas;
