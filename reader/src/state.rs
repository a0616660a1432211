//! What the reader remembers, and the thread that commits it together with the entries that it explains.

pub mod held;
pub mod keys;
pub mod lag;
pub mod pairs;
pub mod records;
mod store;

pub use store::{Ledger, STAGE, Store, Ticket};
