//! Holding the SQLite target against the simulator's true contents.

use std::collections::{BTreeMap, HashMap};

use rusqlite::OptionalExtension;
use spoke_proto::{ColumnType, Value};
use spoke_simulator::{Account, Kind, Record, State};

use crate::pipeline::text_of;
use crate::{Pipeline, equal};

type Texts = BTreeMap<String, String>;

/// Every record is in `<object>_all` with its values and flags, nothing else is, and the view holds the live ones.
/// Only a record merged away before it was ever read may be absent.
pub fn table_equals_account(pipeline: &Pipeline, account: &Account, object: &str) -> Result<(), String> {
    equal(pipeline.select(&format!("select count(*) from {object}"))?, vec![account.count(object).to_string()])
        .map_err(|counts| format!("live {object}: {counts}"))?;
    let types: HashMap<String, ColumnType> =
        account.properties(object).into_iter().map(|property| (property.name, column_type(property.kind))).collect();
    let database = pipeline.database()?;
    let mut select =
        database.prepare(&format!("select * from {object}_all where _id = ?")).map_err(|e| e.to_string())?;
    let names: Vec<String> = select.column_names().map(str::to_owned).collect();
    let mut rows = 0;
    for record in account.records(object) {
        let found = select.query_row([record.id.to_string()], |row| {
            let texts =
                names.iter().enumerate().filter_map(|(at, name)| Some((text_of(row.get_ref_unwrap(at))?, name)));
            Ok(texts.map(|(text, name)| (name.clone(), text)).collect::<Texts>())
        });
        let found = found.optional().map_err(|error| error.to_string())?;
        rows += usize::from(found.is_some());
        compare(&record, found, &types)
            .map_err(|fault| format!("{object} {} ({:?}): {fault}", record.id, record.state))?;
    }
    equal(pipeline.select(&format!("select count(*) from {object}_all"))?, vec![rows.to_string()])
}

fn compare(record: &Record, found: Option<Texts>, types: &HashMap<String, ColumnType>) -> Result<(), String> {
    let mut found = match (record.state, found) {
        (State::Erased | State::MergedInto(_), None) => return Ok(()),
        (State::Erased, Some(_)) => return Err("its row is still there".into()),
        (_, None) => return Err("it has no row".into()),
        (_, Some(found)) => found,
    };
    let flags = ["_archived", "_merged", "_merged_into"].map(|name| found.get(name).map_or("", String::as_str));
    match record.state {
        State::MergedInto(survivor) => return equal([flags[1], flags[2]], ["1", &survivor.to_string()]),
        State::Live => equal(flags, ["0", "0", ""])?,
        _ => equal(flags, ["1", "0", ""])?,
    }
    let mut unparsed: Texts =
        found.get("_unparsed").map_or_else(Texts::new, |json| serde_json::from_str(json).unwrap());
    for (name, text) in &record.properties {
        let read = |text: &String| Value::parse(types[name], text);
        match read(text) {
            Some(value) => equal(found.remove(name).as_ref().and_then(read), Some(value)),
            None => equal(unparsed.remove(name).as_ref(), Some(text)),
        }
        .map_err(|fault| format!("{name}: {fault}"))?;
    }
    // The account's truth leaves out what HubSpot computes at the moment of reading.
    found.retain(|name, _| !name.starts_with('_') && !name.starts_with("hs_time_in_"));
    equal((found, unparsed), Default::default())
}

fn column_type(kind: Kind) -> ColumnType {
    match kind {
        Kind::Number => ColumnType::Number,
        Kind::Bool => ColumnType::Bool,
        Kind::Date => ColumnType::Date,
        Kind::DateTime => ColumnType::Time,
        _ => ColumnType::Text,
    }
}

pub fn links_equal_account(pipeline: &Pipeline, account: &Account, from: &str, to: &str) -> Result<(), String> {
    let mut found =
        pipeline.select(&format!("select from_id, to_id, is_primary, labels, type_ids from {from}_to_{to}"))?;
    let mut expected: Vec<String> = account
        .links(from, to)
        .map(|link| {
            let (labels, types) = (serde_json::json!(link.labels), serde_json::json!(link.type_ids));
            format!("{}|{}|{}|{labels}|{types}", link.from, link.to, u8::from(link.is_primary))
        })
        .collect();
    found.sort();
    expected.sort();
    let first_difference = (0..found.len().max(expected.len())).find(|&at| found.get(at) != expected.get(at));
    first_difference
        .map_or(Ok(()), |at| equal(found.get(at), expected.get(at)).map_err(|e| format!("{from}_to_{to}: {e}")))
}
