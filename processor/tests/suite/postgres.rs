//! The same SQL on the same rows gives the same answer in PostgreSQL.

use rand::SeedableRng;
use rand::rngs::StdRng;
use spoke_proto::{Column, ColumnType, Schema, StreamKind, Value};

use crate::crm::{self, load};
use crate::random::{INCREMENTAL, RECOMPUTED, add, change};
use crate::rig::Rig;

const SCALARS: &[(&str, &str, &str)] = &[
    (
        "numbers",
        "",
        "select _id, round(amount / 3, 2) as a, amount / 3 * 3 as b, floor(amount) as c, ceil(amount) as d, trunc(amount, 1) as e, abs(amount) % 7 as f, greatest(amount, 5) as g, least(amount, null, 0.15) as h, -amount as i, amount * 0.0825 as j from deals",
    ),
    (
        "times",
        "",
        "select _id, closedate + interval '1 month' as a, closedate - interval '36 hours' as b, renewal + 30 as c, renewal - date '2027-01-01' as d, extract(isodow from closedate) as e, extract(week from closedate) as f, extract(epoch from closedate - renewal) as g, closedate at time zone 'Europe/Paris' as h, date_trunc('week', closedate, 'America/New_York') as i, cast(closedate as date) as j, closedate >= '2027-01-31' as k, renewal < closedate as l, date_trunc('hour', closedate, 'Asia/Kolkata') as m from deals",
    ),
    (
        "zones",
        "",
        "select _id, date_trunc('day', closedate at time zone 'America/New_York') at time zone 'America/New_York' as a, timestamptz '2027-01-01 00:00:00+00' at time zone 'Asia/Tokyo' as b, timestamp '2027-01-01 09:00' at time zone 'Asia/Tokyo' as c, renewal::timestamp at time zone 'Europe/Paris' as d, (renewal + interval '9 hours') at time zone 'Europe/Paris' as e, (wall + interval '1 day') at time zone 'Europe/Paris' as f, coalesce(closedate, renewal) at time zone 'Asia/Tokyo' as g from (select _id, closedate, renewal, closedate at time zone 'Europe/Paris' as wall from deals) as deals",
    ),
    (
        "texts",
        "",
        "select _id, upper(stage) || '-' || dealname as a, concat(stage, owner) as b, stage like 'W%' as c, stage ilike 'W%' as d, split_part(tags, ';', 2) as e, regexp_replace(tags, '(.);(.)', '\\2+\\1') as f, stage ~ 'o[ns]' as g, left(stage, -1) as h, position('o' in stage) as i, case stage when 'won' then 1 when 'lost' then -0.5 end as j, stage not in ('won', 'new') as k, won is not true as l, owner is distinct from '1' as m, split_part(tags, ';', 9) = '' as n from deals",
    ),
];

fn sql_type(ty: ColumnType) -> &'static str {
    match ty {
        ColumnType::Text | ColumnType::Json => "text collate \"C\"",
        // PostgreSQL's quotients have as many places as their operands, which would be too few to round to nine.
        ColumnType::Number => "numeric(60, 20)",
        ColumnType::Integer => "bigint",
        ColumnType::Bool => "boolean",
        ColumnType::Date => "date",
        ColumnType::Time => "timestamptz",
    }
}

fn copy(rig: &Rig, schema: &Schema) -> String {
    let table = format!("{}{}", schema.stream, if schema.kind == StreamKind::Object { "_all" } else { "" });
    let columns: Vec<_> =
        schema.columns.iter().map(|column| format!("{} {}", column.name, sql_type(column.ty))).collect();
    let names: Vec<&str> = schema.columns.iter().map(|column| column.name.as_str()).collect();
    let values = |line: &String| {
        line.split('|')
            .map(|text| if text.is_empty() { "null".into() } else { format!("'{text}'") })
            .collect::<Vec<_>>()
            .join(", ")
    };
    let inserts = rig
        .rows_with(&schema.stream, &names)
        .iter()
        .map(|line| format!("insert into {table} values ({});", values(line)))
        .collect::<String>();
    let view = format!("create view {} as select * from {table} where not _archived and not _merged;", schema.stream);
    format!(
        "create table {table}({}); {inserts} {}",
        columns.join(", "),
        if table == schema.stream { "" } else { &view }
    )
}

#[test]
fn postgresql_agrees() {
    let (mut rig, mut random) = (Rig::new(), StdRng::seed_from_u64(3));
    let queries = [INCREMENTAL, RECOMPUTED, SCALARS].concat();
    add(&mut rig, &queries);
    rig.apply(crm::all().iter().flat_map(|schema| load(schema, &[])));
    for count in [80, 15, 15] {
        rig.apply(Vec::from_iter((0..count).map(|_| change(&mut random))));
    }
    rig.apply(
        ["owner=1, quota=3", "owner=2, quota=0", "owner=4, quota=1000.5"].map(|quota| crm::put(&crm::quotas(), quota)),
    );
    let postgres = spoke_test_services::postgres::database();
    postgres.psql(&crm::all().iter().map(|schema| copy(&rig, schema)).collect::<String>());
    let views = queries.iter().map(|(name, _, sql)| format!("create view {name} as {sql};"));
    postgres.psql(&views.collect::<String>());
    for (name, ..) in queries {
        let schema = rig.schema(name);
        let canonical = |(column, text): (&Column, &str)| {
            let text = match (column.ty, text) {
                (ColumnType::Bool, "t" | "f") => {
                    if text == "t" {
                        "true"
                    } else {
                        "false"
                    }
                }
                _ => text,
            };
            // Only a number that rounds to zero has text and no value.
            let value = Value::parse(column.ty, text).map(|value| value.to_string());
            value.unwrap_or_else(|| if text.is_empty() { String::new() } else { "0".into() })
        };
        let line = |line: &str| {
            schema.columns[Schema::FIRST_COLUMN..]
                .iter()
                .zip(line.split('\t').skip(1))
                .map(canonical)
                .collect::<Vec<_>>()
                .join("|")
        };
        let answer = postgres.psql(&format!("set time zone 'UTC'; select 'row', *, 'end' from {name}"));
        let mut expected: Vec<String> = answer.lines().filter(|line| line.starts_with("row")).map(line).collect();
        expected.sort();
        assert!(!expected.is_empty(), "{name} has no rows to compare");
        assert_eq!(rig.rows(name), expected, "{name}");
    }
}
