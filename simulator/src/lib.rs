//! A stand-in HubSpot account: stateful, seeded, and as awkward as the real one.
//!
//! [`Simulator::start`] serves it on a loopback port. [`Account`] changes it and reads its true contents.
//! It shares no types with the client, so that one mistake cannot hide in both.

mod account;
mod api;
mod args;
mod auth;
mod calls;
mod churn;
mod clock;
mod config;
mod crm;
mod dice;
mod faults;
mod listings;
mod quota;
mod refusal;
mod server;
mod switches;
mod world;

pub use account::Account;
pub use args::Args;
pub use auth::{CLIENT_ID, CLIENT_SECRET};
pub use calls::{Calls, Endpoint, Lane, Request};
pub use churn::{Change, ChangeKind, Churn, Churning};
pub use config::{Config, IdLayout, IndexLag, Latency, Limits};
pub use crm::MergeMode;
pub use crm::property::{Kind, Property, Sensitivity};
pub use crm::truth::{Link, Record, State};
pub use faults::{Fault, When};
pub use listings::Listing;
pub use server::Simulator;
pub use switches::Switches;
