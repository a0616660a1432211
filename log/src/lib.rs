//! The log that joins the stages, on Kafka and on SQLite.

mod api;
mod commit;
mod context;
mod crash;
mod message;
pub mod trace;

pub use api::{Consumer, Log, Membership, SchemaStore, Stage, State, Visitor};
pub use commit::{Commit, prefix_end};
pub use context::{Board, StageContext};
pub use crash::crash_point;
pub use message::{Extent, Headers, Message, Partition, Positions, Record};
