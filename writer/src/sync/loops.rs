//! Finds syncs whose writes would come back as their own input.

use std::collections::{BTreeMap, BTreeSet};

use spoke_proto::{Error, Result};

use super::settings::{Mode, OnRemoved, SyncSettings, Syncs, Write};

/// A stream and one of its columns.
pub type Dependency = (String, String);

/// Every write to a record moves these.
const TOUCHED: [&str; 4] = ["_updated_at", "_version", "hs_lastmodifieddate", "lastmodifieddate"];

/// Refuses a sync that feeds itself, alone or through others. `depends_on` gives the columns of objects and links
/// that a stream is computed from, through any queries between; for a model, none.
pub fn find_loops(syncs: &Syncs, depends_on: &dyn Fn(&str) -> BTreeSet<Dependency>) -> Result<()> {
    let reads: BTreeMap<&str, _> = syncs.iter().map(|(name, sync)| (name.as_str(), depends_on(&sync.from))).collect();
    for start in syncs.keys() {
        let mut seen = BTreeSet::new();
        let mut paths = vec![(start.as_str(), String::new())];
        while let Some((writer, path)) = paths.pop() {
            let writes = repeated_writes(&syncs[writer]);
            for (&reader, read) in &reads {
                let Some((stream, column)) = writes.iter().find(|write| read.contains(*write)) else { continue };
                let from = &syncs[reader].from;
                let path = format!("{path}syncs.{writer} changes {stream}.{column}, which \"{from}\" reads");
                if reader == start {
                    return Err(Error::settings(format!("[syncs.{start}] would set itself off for ever"))
                        .detail(path)
                        .hint("Write to another property, leave that column out of the query, or write the field once with write = \"if_empty\" or \"on_create\". In an event query, test changed(column)."));
                }
                if seen.insert(reader) {
                    paths.push((reader, path + "; "));
                }
            }
        }
    }
    Ok(())
}

/// What the sync may change any number of times on one record.
fn repeated_writes(sync: &SyncSettings) -> Vec<Dependency> {
    let Some(object) = sync.written_object().filter(|_| sync.mode != Some(Mode::Create)) else { return Vec::new() };
    let always = sync.fields.iter().filter(|(_, field)| field.write() == Write::Always);
    let mut columns: Vec<&str> = always.map(|(property, _)| property.as_str()).collect();
    if !columns.is_empty() {
        columns.extend(TOUCHED);
    }
    let mut writes: Vec<_> = columns.into_iter().map(|column| (object.clone(), column.to_owned())).collect();
    // Adding a link settles. Removing it again when the row leaves does not, if the row left because of the link.
    if sync.on_removed == Some(OnRemoved::Clear) {
        for link in sync.associations.values() {
            let to = link.to.to_lowercase();
            for stream in [format!("{object}_to_{to}"), format!("{to}_to_{object}")] {
                writes.extend(["from_id", "to_id"].map(|column| (stream.clone(), column.to_owned())));
            }
        }
    }
    writes
}
