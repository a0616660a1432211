//! Rows, schemas, change events, their Avro and JSON forms, and topic names. No I/O.

pub mod catalog;
pub mod codec;
pub mod command;
mod decimal;
mod error;
mod event;
pub mod names;
pub mod raw;
pub mod reject;
mod row;
pub mod schema;
pub mod settings;
pub mod status;
pub mod stored;
pub mod time;
mod topics;
mod value;

pub use decimal::Decimal;
pub use error::{Context, Error, ErrorKind, Result};
pub use event::{Event, Op, Reason};
pub use row::{MAX_ROW_BYTES, Row};
pub use schema::{Column, Schema, StreamKind};
pub use topics::{Cleanup, TopicSpec, Topics};
pub use value::{ColumnType, Value};
