//! `spoke check` for one sync: its mappings against the account and the stream, and what its first run costs.

use spoke_hubspot::write::LinkChange;
use spoke_hubspot::{Client, LINK_BATCH, PAGE, Purpose};
use spoke_proto::{Error, Result, Schema};

use super::columns::Columns;
use super::destination::{Destination, Target};
use super::hub::Hub;
use super::mapping::Field;
use super::settings::{Backfill, Mode, OnMissing, SyncSettings, Write};

/// What HubSpot wants of a new record: one property of each group.
const REQUIRED: [(&str, &[&[&str]]); 3] = [
    ("deals", &[&["dealname"], &["dealstage"]]),
    ("tickets", &[&["subject"], &["hs_pipeline"], &["hs_pipeline_stage"]]),
    ("companies", &[&["name", "domain"]]),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyncCheck {
    /// What it writes, in words.
    pub destination: String,
    pub warnings: Vec<String>,
    /// At most, if the number of rows is known and HubSpot refuses no batch.
    pub first_run_calls: Option<u64>,
    /// The same for each 100,000 new rows.
    pub calls_per_100k: u64,
}

/// Changes nothing. `schema` and `rows` are the input stream's, where they are known.
pub async fn check(
    client: &Client,
    name: &str,
    settings: &SyncSettings,
    schema: Option<&Schema>,
    rows: Option<u64>,
) -> Result<SyncCheck> {
    settings.validate(name)?;
    let owned = settings.clone();
    let to = Hub::on_thread(client, Purpose::Metadata, None, move |hub| Destination::resolve(hub, &owned)).await;
    let to = to.and_then(|to| schema.map_or(Ok(()), |schema| check_columns(settings, &to, schema)).map(|()| to));
    let to = to.map_err(|error| error.during(format!("[syncs.{name}] cannot be used")))?;
    let first_rows = rows.map(|rows| if settings.backfill == Some(Backfill::Skip) { 0 } else { rows });
    Ok(SyncCheck {
        destination: describe(&to),
        warnings: warnings(&to),
        first_run_calls: first_rows.map(|rows| calls(&to, rows)),
        calls_per_100k: calls(&to, 100_000),
    })
}

fn check_columns(settings: &SyncSettings, to: &Destination, schema: &Schema) -> Result<()> {
    Columns::new(&settings.columns(), schema, &[])?;
    let occurred_at = if let Target::Events(events) = &to.target { events.occurred_at.as_ref() } else { None };
    let links = to.associations().iter().map(|link| &link.key).filter(|key| !holds_json(key, schema));
    for field in to.mapping.keys.iter().chain(&to.mapping.fields).chain(links).chain(occurred_at) {
        let columns = || schema.columns.iter().filter(|column| Some(column.source()) == field.column());
        if let Some(column) = columns().next().filter(|_| !columns().any(|column| field.format.can_take(column.ty))) {
            let message =
                format!("no value of the {} column \"{}\" fits {}", column.ty.name(), column.name, field.property);
            return Err(Error::settings(message).hint("Convert it in the SQL, or map another column."));
        }
    }
    Ok(())
}

fn holds_json(key: &Field, schema: &Schema) -> bool {
    let column = key.column().and_then(|name| schema.position(name));
    column.is_some_and(|at| schema.columns[at].ty == spoke_proto::ColumnType::Json)
}

fn describe(to: &Destination) -> String {
    let keys: Vec<&str> = to.mapping.keys.iter().map(|key| key.property.as_str()).collect();
    let what = match &to.target {
        Target::Records(records) => match records.mode {
            Mode::Upsert => "creates and updates".to_owned(),
            Mode::Update => "updates".to_owned(),
            Mode::Create => "creates".to_owned(),
        },
        Target::Events(_) => "sends events for".to_owned(),
        Target::List(list) => format!("fills the list \"{}\" with", list.name),
    };
    format!("{what} {}, matched on {}", to.object.name, keys.join(", then "))
}

fn warnings(to: &Destination) -> Vec<String> {
    let links = to.associations().iter().map(|link| &link.key);
    let searched = to.mapping.keys.iter().chain(links).filter(|key| !key.unique).map(|key| {
        format!(
            "{} is not unique: it is looked up by search, and a row with several matches is set aside",
            key.property
        )
    });
    let required = REQUIRED.iter().filter(|(object, _)| to.creates() && *object == to.object.name);
    let unmapped = required
        .flat_map(|(_, groups)| *groups)
        .filter(|group| group.iter().all(|name| to.mapping.field(name).is_none()));
    let refused = unmapped.map(|group| format!("HubSpot creates no {} without {}", to.object.name, group.join(" or ")));
    searched.chain(refused).collect()
}

/// For this many rows that the sync has not seen before.
fn calls(to: &Destination, rows: u64) -> u64 {
    let (mapping, per) = (&to.mapping, |batch: usize| rows.div_ceil(batch as u64));
    let lookup = |key: &Field| per(PAGE) * if key.unique { 1 } else { 2 };
    let lookups: u64 = mapping.keys.iter().map(lookup).sum();
    let one_unique_key = matches!(mapping.keys.as_slice(), [key] if key.unique);
    match &to.target {
        Target::List(_) => lookups + per(PAGE),
        Target::Events(events) => {
            let by_address =
                events.on_missing == OnMissing::Create && mapping.keys.iter().all(|key| key.property == "email");
            per(events.channel.batch()) + if by_address { 0 } else { lookups }
        }
        Target::Records(records) => {
            let writes = |write| mapping.fields.iter().any(|field| field.write == write);
            let direct = match records.mode {
                Mode::Create => true,
                Mode::Upsert => !writes(Write::OnCreate) && !writes(Write::IfEmpty),
                Mode::Update => writes(Write::Always) && !writes(Write::IfEmpty),
            };
            let links = records
                .associations
                .iter()
                .map(|link| lookup(&link.key) + per(LINK_BATCH) + per(LinkChange::Set.batch()));
            let reads = if direct && one_unique_key { 0 } else { lookups };
            reads + if to.is_exclusive() { per(PAGE) } else { 0 } + links.sum::<u64>()
        }
    }
}
