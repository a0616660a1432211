//! What expressions give, above all where SQLite alone would give something else.

use crate::crm::{deals, load};
use crate::rig::Rig;

#[track_caller]
fn assert_values(cases: &[(&str, &str)]) {
    let mut rig = Rig::new();
    let only = "_id=1, amount=1234567890123456789, closedate=2027-01-31T23:30:00Z, renewal=2027-01-31, tags=a;b;a, \
        extra={\"n\":12345678901234567890.5,\"list\":[\"x\",2]}";
    rig.apply(load(&deals(), &[only]));
    for (expression, expected) in cases {
        assert_eq!(rig.ask(&format!("select {expression} from deals")), [*expected], "{expression}");
    }
}

#[test]
fn numbers_are_exact() {
    assert_values(&[
        ("7 / 2, -7 / 2, count(*) / 4, 1 / 0, 7 % 0", "3.5|-3.5|0.25||"),
        ("0.1 + 0.2 = 0.3, 100 / 3 * 3, 1 / 3 * 1000000", "true|100|333333.333333333"),
        ("amount, amount + 0.01, amount * 10 / 10", "1234567890123456789|1234567890123456789.01|1234567890123456789"),
        ("amount = 1234567890123456788, amount > 1234567890123456788.5, amount > '9'", "false|true|true"),
        ("99999999999999999999999999999.999999999, 1e3, .5", "99999999999999999999999999999.999999999|1000|0.5"),
        ("round(2.675, 2), round(-2.5), round(1250, -2), trunc(-1.99), floor(-0.1), ceil(0.1)", "2.68|-3|1300|-1|-1|1"),
        ("cast(2.5 as integer), cast('1,234' || '.5' as numeric), try_cast('12abc' as numeric)", "3|1234.5|"),
        ("power(1.05, 3), sqrt(2), sqrt(-1), 2 in (1.5, 2.0), -1 < 0.5", "1.157625|1.414213562||true|true"),
        (
            "amount || '', extra ->> 'n', cast(extra ->> 'n' as numeric) * 2",
            "1234567890123456789|12345678901234567890.5|24691357802469135781",
        ),
        (
            "sum(won is null), (select sum(column1) from (values (9223372036854775807), (0.5)))",
            "1|9223372036854775807.5",
        ),
    ]);
}

#[test]
fn times_compare_with_literals_and_respect_zones() {
    assert_values(&[
        ("closedate > '2027-01-31', closedate < '2027-02-01', closedate = '2027-02-01 00:30+01:00'", "true|true|true"),
        (
            "renewal = '2027-01-31', renewal < '2027-01-31T00:00:01', closedate between renewal and date '2027-02-01'",
            "true|true|true",
        ),
        (
            "date(closedate), date(closedate, 'Europe/Paris'), date(renewal, 'America/Lima')",
            "2027-01-31|2027-02-01|2027-01-31",
        ),
        (
            "closedate + interval '1 month', renewal + 1, renewal - interval 2 day",
            "2027-02-28T23:30:00.000Z|2027-02-01|2027-01-29T00:00:00.000Z",
        ),
        (
            "date(closedate, 'start of month', '+1 day'), strftime('%Y-%m', closedate), julianday(renewal)",
            "2027-01-02|2027-01|2461436.5",
        ),
        ("closedate > datetime('now', '-100 years'), current_date = date(now())", "true|true"),
        (
            "date_diff('day', renewal, closedate), date_diff('month', '2026-01-31', renewal), (closedate - renewal) / interval '1 hour'",
            "0|12|23.5",
        ),
        ("date_trunc('quarter', renewal), date_part('hour', closedate, 'Asia/Tokyo')", "2027-01-01|8"),
        // In Paris, 2026-10-25 has 25 hours, and 02:30 comes twice.
        ("tumble('2026-10-25T22:30Z', '1 day', 'Europe/Paris')", "2026-10-24T22:00:00.000Z"),
        ("tumble('2026-10-25T00:30Z', '1 hour', 'Europe/Paris')", "2026-10-25T00:00:00.000Z"),
        ("tumble('2026-10-25T01:30Z', '1 hour', 'Europe/Paris')", "2026-10-25T01:00:00.000Z"),
        (
            "tumble('2026-10-25T00:30Z', '6 hours', 'Europe/Paris') = tumble('2026-10-25T04:30Z', '6 hours', 'Europe/Paris')",
            "true",
        ),
        (
            "date(timestamp '9999-12-31T12:00Z', 'Asia/Tokyo'), date_trunc('day', timestamp '1969-12-31T12:00Z')",
            "9999-12-31|1969-12-31T00:00:00.000Z",
        ),
        (
            "from_local('2027-07-01 09:00', 'Europe/Paris'), from_epoch_ms(epoch_ms(renewal) + 1)",
            "2027-07-01T07:00:00.000Z|2027-01-31T00:00:00.001Z",
        ),
    ]);
}

#[test]
fn crm_functions() {
    assert_values(&[
        (
            "has_option(tags, 'b'), has_option(tags, 'x', 'a'), has_option(stage, 'a'), option_count(tags), options(tags)",
            "true|true|false|2|[\"a\",\"b\"]",
        ),
        (
            "email_domain(' Ann@Example.COM '), email_domain('none'), mask_email('ann@example.com'), mask('5550123', 2), mask('12', 2)",
            "example.com||a***@example.com|*****23|**",
        ),
        (
            "left(sha256('abc'), 16), left(hmac_sha256('what do ya want for nothing?', 'Jefe'), 16)",
            "ba7816bf8f01cfea|5bdcc146bf60754e",
        ),
        (
            "regexp_extract('PO-123', '-(\\d+)'), regexp_replace('a.b.c', '\\.', '$', 'g'), 'ÉCOLE' ilike 'é%', 'A' like 'a'",
            "123|a$b$c|true|false",
        ),
        (
            "json_extract(extra, '$.list[0]'), extra -> 'list', has_option(extra -> 'list', 2), json_array_length(extra -> 'list')",
            "x|[\"x\",2]|true|2",
        ),
        (
            "json_object('n', amount, 'on', renewal, 'ok', true, 'no', null)",
            "{\"n\":1234567890123456789,\"on\":\"2027-01-31\",\"ok\":true,\"no\":null}",
        ),
        ("json_agg(amount), json_agg(extra -> 'list'), string_agg(stage, ',')", "[1234567890123456789]|[[\"x\",2]]|"),
        ("'it''s {} ?1 --', \"AMOUNT\" > 0, iif(won, 'y', 'n')", "it's {} ?1 --|true|n"),
    ]);
}

#[test]
fn what_sqlite_would_guess_at_is_an_error() {
    let mut rig = Rig::new();
    rig.apply(load(&deals(), &["_id=1, stage=secret", "_id=2"]));
    for (sql, cause) in [
        ("select 9223372036854775807 + 1", "64 bits"),
        ("select 1e20 * 1e20", "too large"),
        ("select (select _id from deals)", "several rows"),
        ("select cast(stage as numeric) from deals", "try_cast"),
        ("select date '9999-12-31' + 1", "years 1 to 9999"),
    ] {
        let error = rig.try_ask(sql).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("secret"), "{sql}: {error}");
    }
}
