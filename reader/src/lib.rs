//! Reads HubSpot and warehouse models into the raw topic.

mod commands;
mod cost;
mod crew;
mod follow;
mod job;
pub mod listing;
pub mod mask;
pub mod model;
mod object;
mod onlooker;
mod periodic;
mod plan;
mod rota;
mod select;
mod services;
mod session;
mod settings;
mod shape;
mod source;
mod spans;
mod state;

pub use onlooker::{check_account, selected};
pub use plan::{Plan, PlannedStream, plan};
pub use session::{Reader, run};
pub use settings::{Mode, ReaderSettings, Sensitive, Since, StreamSettings};
pub use source::Source;
