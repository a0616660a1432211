use spoke_test_services::clickhouse::database;

use crate::{only_reads_and_can_be_stopped, read};

#[test]
fn types_arrive_in_utc_and_exactly() {
    let sql = "SELECT toInt32(7) AS id, toUInt64(18446744073709551615) AS big, toDecimal64('1.50', 2) AS mrr, false AS paid,
        toDate('2026-01-05') AS since, toDateTime64('2026-01-05 09:00:00.123', 3, 'Asia/Tokyo') AS seen, ['a', 'b'] AS tags,
        toLowCardinality(toNullable('x')) AS `the plan`, nan AS odd, CAST(NULL AS Nullable(DateTime)) AS nothing";
    let result = read(&database().url(), sql).unwrap();
    assert_eq!(
        result.columns,
        "id integer, big number, mrr number, paid bool, since date, seen time, tags json, the plan text, odd number, nothing time"
    );
    assert_eq!(
        result.rows,
        [
            r#"{"_unparsed":{"odd":"nan"},"id":7,"big":18446744073709551615,"mrr":1.5,"paid":false,"since":"2026-01-05","seen":"2026-01-05T00:00:00.123Z","tags":["a","b"],"the plan":"x"}"#
        ]
    );
}

#[test]
fn it_only_reads() {
    let database = database();
    database.query("CREATE TABLE accounts ENGINE = MergeTree ORDER BY id AS SELECT toInt32(1) AS id");
    only_reads_and_can_be_stopped(&database.url(), "SELECT sleep(3) AS nap");
}
