use spoke_test_services::postgres::database;

use crate::{only_reads_and_can_be_stopped, read};

#[test]
fn types_arrive_whatever_the_session_prefers() {
    let database = database();
    database.psql(&format!(
        "ALTER DATABASE {0} SET TimeZone = 'Asia/Kolkata'; ALTER DATABASE {0} SET DateStyle = 'German'",
        database.name
    ));
    let sql = "SELECT 9007199254740993 AS id, 1.50 AS mrr, 0.1::float8 AS ratio, '3.20'::money AS fee, false AS paid,
        date '2026-01-05' AS since, timestamptz '2026-01-05 09:00:00.123456+02' AS seen, array['a', 'b,c'] AS tags,
        'x'::varchar AS plan, 'NaN'::numeric AS odd, timestamp 'infinity' AS never, NULL::int AS nothing";
    let result = read(&database.url(), sql).unwrap();
    assert_eq!(
        result.columns,
        "id integer, mrr number, ratio number, fee number, paid bool, since date, seen time, tags json, plan text, odd number, never time, nothing integer"
    );
    assert_eq!(
        result.rows,
        [
            r#"{"_unparsed":{"never":"infinity","odd":"NaN"},"id":9007199254740993,"mrr":1.5,"ratio":0.1,"fee":3.2,"paid":false,"since":"2026-01-05","seen":"2026-01-05T07:00:00.123Z","tags":["a","b,c"],"plan":"x"}"#
        ]
    );
}

#[test]
fn a_query_that_fails_halfway_is_an_error_without_the_value() {
    let sql =
        "SELECT (CASE WHEN i < 5000 THEN i::text ELSE 'ann@example.com' END)::int FROM generate_series(1, 6000) AS i";
    let error = read(&database().url(), sql).unwrap_err().to_string();
    assert!(error.contains("invalid input") && !error.contains("ann@"), "{error}");
}

#[test]
fn it_only_reads() {
    let database = database();
    database.psql("CREATE TABLE accounts AS SELECT 1 AS id");
    only_reads_and_can_be_stopped(&database.url(), "SELECT pg_sleep(600)");
}
