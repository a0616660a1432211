//! Delta Lake tables: Parquet files in a folder, and a numbered log of the commits that add and remove them.
//!
//! This is the part of the protocol that plain tables need, on `parquet` and `object_store`. A table that needs more
//! is refused by name.

mod actions;
mod checkpoint;
mod files;
mod folder;
mod source;
mod table;
mod upkeep;

pub use actions::{Add, Metadata};
pub use files::{FileWriter, filtered};
pub use folder::Folder;
pub(crate) use source::read;
pub use table::DeltaTable;
