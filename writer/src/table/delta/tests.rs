//! Two writers, stepped by hand through the orders in which their commits can fall.

use std::sync::Arc;

use spoke_proto::codec::Codec;
use spoke_proto::schema::{VERSION, object};
use spoke_proto::{ErrorKind, Schema};
use spoke_warehouse::ConnectionSettings;
use tempfile::TempDir;

use super::*;
use crate::table::plan::Role;

/// The first is about to add a row. The second, from the same position, has read on to its erasure.
fn two_writers(dir: &TempDir) -> (Delta, Delta, Table) {
    let endpoint = ConnectionSettings::new("delta+file:lake").endpoint(dir.path()).unwrap();
    let [mut stale, mut ahead] = [(); 2].map(|()| Delta::open(&endpoint, None, Access::Write).unwrap());
    let entry =
        serde_json::json!({ "schema": Schema::object("deals", []), "avro_versions": [], "loaded": true, "absent": [] });
    let codec = Arc::new(Codec::new("hubspot", serde_json::from_value(entry).unwrap()));
    let mut table = Table::new("deals", Role::Current, codec, &DIALECT, &[]);
    table.widen(&BTreeSet::new());
    stale.install().and_then(|()| stale.create(&table)).unwrap();

    put_row(&mut stale, &table);
    ahead.remove(&table, &[Removal { key: "7".into(), version: 2, erased: true }], 1).unwrap();
    (stale, ahead, table)
}

fn put_row(writer: &mut Delta, table: &Table) {
    let row = [(VERSION, Value::Integer(1)), (object::ID, "7".into()), (table.fill().at, Value::Integer(1))];
    writer.put(table, &[Row::from_iter(row)], true).unwrap();
}

fn to(offset: &str) -> [Swap; 1] {
    [Swap { name: "position".into(), old: None, new: offset.into() }]
}

#[test]
fn a_writer_that_wakes_after_its_reservation_adds_no_row() {
    let dir = TempDir::new().unwrap();
    let (mut stale, mut ahead, table) = two_writers(&dir);
    assert!(notes::reserve(stale.table(NOTES).unwrap(), &to("1")).unwrap().is_some());
    assert!(ahead.swap_notes(&to("2")).unwrap());
    assert_eq!(stale.flush().unwrap_err().kind, ErrorKind::Fenced);
    ahead.begin(Lock::Shared).unwrap();
    assert_eq!(ahead.version_of(&table, "7"), Ok(None));
}

#[test]
fn a_position_does_not_pass_a_row_that_a_stale_writer_put_back() {
    let dir = TempDir::new().unwrap();
    let (mut stale, mut ahead, table) = two_writers(&dir);
    let reservation = notes::reserve(ahead.table(NOTES).unwrap(), &to("2")).unwrap();
    ahead.flush().unwrap();

    // It starts over, still sees the old position, commits its row and dies.
    stale.begin(Lock::Shared).unwrap();
    put_row(&mut stale, &table);
    assert!(notes::reserve(stale.table(NOTES).unwrap(), &to("1")).unwrap().is_some());
    stale.flush().unwrap();
    assert_eq!(notes::swap(ahead.table(NOTES).unwrap(), &to("2"), reservation), Ok(false));
}
