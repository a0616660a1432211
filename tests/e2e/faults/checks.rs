//! What must hold once the faults have stopped.

use rusqlite::Connection;
use spoke_simulator::Account;
use spoke_test_services::postgres::Database;
use spoke_tests::topics::assert_each_change_once;
use spoke_tests::truth::{links_equal_account, table_equals_account};
use spoke_tests::{Pipeline, equal};

use super::{OBJECTS, QUERIES};

const LINKS: [(&str, &str); 3] = [("contacts", "companies"), ("deals", "companies"), ("deals", "contacts")];

fn streams() -> impl Iterator<Item = String> {
    let links = LINKS.map(|(from, to)| format!("{from}_to_{to}"));
    OBJECTS.into_iter().chain(QUERIES.map(|(name, ..)| name)).map(str::to_owned).chain(links)
}

fn same_lines(what: &str, mut found: Vec<String>, mut expected: Vec<String>) -> Result<(), String> {
    found.sort();
    expected.sort();
    let at = found.iter().zip(&expected).take_while(|(found, expected)| found == expected).count();
    equal(found.get(at), expected.get(at)).map_err(|difference| format!("{what}: {difference}"))
}

/// SQLite is held against the account value by value. A version names one row's contents, so PostgreSQL is held
/// against SQLite by versions.
pub fn targets_equal_the_account(pipeline: &Pipeline, account: &Account, postgres: &Database) -> Result<(), String> {
    OBJECTS.iter().try_for_each(|object| table_equals_account(pipeline, account, object))?;
    LINKS.iter().try_for_each(|(from, to)| links_equal_account(pipeline, account, from, to))?;
    let tables = postgres.psql("select tablename from pg_tables");
    for stream in streams() {
        let table = if OBJECTS.contains(&stream.as_str()) { format!("{stream}_all") } else { stream };
        tables.lines().find(|name| *name == table).ok_or(format!("PostgreSQL has no {table}"))?;
        let sql = format!("select _version from {table}");
        same_lines(&table, postgres.psql(&sql).lines().map(str::to_owned).collect(), pipeline.select(&sql)?)?;
    }
    Ok(())
}

pub fn queries_equal_a_recompute(pipeline: &Pipeline) -> Result<(), String> {
    for (name, _, sql) in QUERIES {
        let database = pipeline.database()?;
        let select = database.prepare(sql).map_err(|error| error.to_string())?;
        let columns = select.column_names().collect::<Vec<_>>().join(", ");
        same_lines(name, pipeline.select(&format!("select {columns} from {name}"))?, pipeline.select(sql)?)?;
    }
    Ok(())
}

pub fn hubspot_holds_each_row_once(warehouse: &Connection, account: &Account) -> Result<(), String> {
    let mut select = warehouse.prepare("select sku || '|' || name || '|' || price from catalogue").unwrap();
    let rows = select.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
    let products = account.live("products").map(|product| {
        ["warehouse_id", "name", "list_price"].map(|property| product.get(property).unwrap_or_default()).join("|")
    });
    same_lines("products", products.collect(), rows)
}

pub fn topics_hold_each_change_once(pipeline: &Pipeline) {
    for stream in streams().chain(["catalogue".to_owned()]) {
        assert!(!assert_each_change_once(pipeline, &stream).is_empty(), "{stream} is empty");
    }
}
