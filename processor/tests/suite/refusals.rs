//! What `check` says of a query.

use std::collections::BTreeMap;

use spoke_processor::{QueryReport, QuerySettings, SqlError, check};

use crate::crm;

fn queries(all: &[(&str, &str)]) -> BTreeMap<String, QuerySettings> {
    all.iter().map(|(name, sql)| ((*name).to_owned(), QuerySettings::new(*sql))).collect()
}

fn check_one(sql: &str) -> Result<QueryReport, SqlError> {
    check(&queries(&[("q", sql)]), &crm::all()).remove("q").unwrap()
}

#[test]
fn an_error_points_into_the_sql_and_says_what_to_do() {
    for (sql, marked, said) in [
        (
            "select _id,\r\n 'é', amont from deals",
            "amont",
            "column \"amont\" does not exist on deals; did you mean \"amount\"?",
        ),
        ("select _id, \"amont\" from deals", "\"amont\"", "did you mean \"amount\"?"),
        ("select _id from deals where stage = \"closed\"", "\"closed\"", "For text, write 'closed'"),
        ("select _id from daels", "daels", "did you mean \"deals\"?"),
        ("select x._id from deals d", "x", "no table in FROM"),
        ("select _id from deals, companies", "_id", "deals._id or companies._id"),
        ("select _id, lowr(stage) from deals", "lowr", "did you mean \"lower\"?"),
        ("select _id, to_char(closedate, 'YYYY') from deals", "to_char", "strftime"),
        ("select _id from deals where closedate > now() + interval '-1 day 2 hours'", "'-1 day 2 hours'", "negative"),
        ("select unnest(tags) from deals", "unnest", "belongs in FROM"),
        ("select _id, random() from deals", "random", "no function"),
        ("select _id, load_extension('x') from deals", "load_extension", "no function"),
        ("select * from sqlite_master", "sqlite_master", "no stream"),
        ("select * from q", "q", "cycle: q reads q"),
        ("delete from deals", "delete", "one SELECT"),
        ("ATTACH 'x.db' AS x", "ATTACH", "one SELECT"),
        ("select _id from deals; drop table deals", "drop", "one SELECT"),
        ("select _id into other from deals", "select", "SELECT INTO is not supported"),
        ("select distinct on (stage) _id from deals", "select", "DISTINCT ON is not supported"),
        ("select stage, amount from deals group by stage", "amount", "neither grouped nor aggregated"),
        ("select _id from deals where sum(amount) > 1", "sum", "HAVING"),
        ("select _id from deals where _id = 5", "5", "quote a constant"),
        ("select _id from deals where amount", "amount", "Write a condition"),
        ("select _id from deals where closedate > 2027", "2027", "'2027-01-31'"),
        ("select _id from deals where closedate > '31/01/2027'", "'31/01/2027'", "is not a time"),
        ("select _id from deals where amount > 'lots'", "'lots'", "is not a number"),
        ("select _id from deals where stage = null", "stage = null", "IS NULL"),
        ("select _id, closedate - 30 as x from deals", "closedate - 30", "interval '30 days'"),
        ("select _id, date(closedate, '+1 dya') from deals", "'+1 dya'", "modifier"),
        ("select _id, date_trunc('day', closedate, 'Europe/Pariss') from deals", "'Europe/Pariss'", "Europe/Paris"),
        ("select _id from deals where stage ~ '('", "'('", "regular expression"),
        ("select _id, amount + 1 from deals", "amount + 1", "Name it with AS"),
        ("select _id, _version from deals", "_version", "its own"),
        ("select stage from deals", "stage", "key ="),
        ("select _id, before(stage) from deals", "before", "deals_changes"),
        ("select count(*) from deals_changes", "count", "second query"),
        ("select _id from deals join companies", "companies", "no ON"),
        ("select _id from deals where", "where", "syntax error"),
    ] {
        let error = check_one(sql).expect_err(sql);
        assert_eq!(&sql[error.span.clone().unwrap()], marked, "{sql}: {error}");
        let text = error.into_error(sql).to_string();
        assert!(text.contains(said) && text.contains('^'), "{sql}: {text}");
    }
}

#[test]
fn a_cycle_is_named_and_leaves_other_queries_alone() {
    let reports = check(
        &queries(&[("a", "select * from b"), ("b", "select * from a"), ("c", "select _id from deals;")]),
        &crm::all(),
    );
    assert!(reports["a"].as_ref().unwrap_err().message.contains("a reads b reads a"));
    assert!(reports["b"].is_err() && reports["c"].is_ok());
}

#[test]
fn size_and_nesting_have_limits() {
    let chain = |term: &str, count| format!("select _id, {} as x from deals", vec![term; count].join(" + "));
    let nested = |count| format!("select _id, {}1{} as x from deals", "(".repeat(count), ")".repeat(count));
    let unions = |count| vec!["select _id from deals"; count].join(" union ");
    let subqueries = |count| format!("{}select _id from deals{}", "select _id from (".repeat(count), ")".repeat(count));
    let listed = format!("select _id from deals where amount in ({})", vec!["1.5"; 9000].join(","));
    for fits in [chain("amount", 150), nested(150), unions(150), subqueries(50), listed] {
        check_one(&fits).unwrap();
    }
    for (sql, said) in [
        (chain("1", 9000), "nests"),
        (nested(9000), "nests"),
        (unions(3000), "nests"),
        (subqueries(3000), "nests"),
        (chain("1", 20_000), "longer"),
        (format!("select '{}'", "x".repeat(1 << 20)), "longer"),
    ] {
        let error = check_one(&sql).unwrap_err();
        assert!(error.message.contains(said), "{error}");
    }
}

#[test]
fn lineage_and_inputs_reach_through_other_queries() {
    let all = queries(&[
        ("won", "with deals as (select * from deals_all) select _id, owner, amount from deals where won"),
        (
            "shares",
            "select q.owner, sum(w.amount) as total, max(q.quota) as quota from quotas q join won w on w.owner = q.owner group by 1",
        ),
        ("stage_changes", "select _id from companies_changes"),
        ("counted", "select count(*) from stage_changes"),
    ]);
    assert_eq!(Vec::from_iter(spoke_processor::inputs(&all)), ["companies", "deals", "quotas"]);
    let report = check(&all, &crm::all()).remove("shares").unwrap().unwrap();
    let sources =
        |column: &str| Vec::from_iter(report.lineage[column].iter().map(|(stream, name)| format!("{stream}.{name}")));
    assert_eq!(sources("total"), ["deals.amount", "deals.owner", "deals.won", "quotas.owner"]);
    assert_eq!(sources("quota"), ["deals.owner", "deals.won", "quotas.owner", "quotas.quota"]);
    assert_eq!(Vec::from_iter(&report.inputs), ["quotas", "won"]);
}

#[test]
fn an_event_query_that_fires_on_any_change_depends_on_every_write() {
    let depends = |filter: &str| {
        let report = check_one(&format!("select _id, _changed_at from deals_changes where {filter}")).unwrap();
        report.lineage["_changed_at"].contains(&("deals".to_owned(), "_version".to_owned()))
    };
    assert_eq!(["won", "changed(stage)", "_op = 'c'", "_reason = 'merged'"].map(depends), [true, false, false, false]);
}
