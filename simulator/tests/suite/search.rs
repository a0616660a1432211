use std::time::Duration;

use serde_json::{Value, json};
use spoke_simulator::{Churn, Config, IdLayout, IndexLag, Record, Switches};

use crate::http::{Answer, CONTACTS, Hub, contacts};

fn filter(name: &str, operator: &str, value: impl ToString) -> Value {
    json!({ "propertyName": name, "operator": operator, "value": value.to_string() })
}

fn search(hub: &Hub, filters: &[Value]) -> Answer {
    let body = json!({ "filterGroups": [{ "filters": filters }], "sorts": ["hs_object_id"], "limit": 200 });
    hub.post(&format!("{CONTACTS}/search"), body)
}

#[test]
fn the_index_lags_and_fills_out_of_order() {
    let hub = Hub::new(contacts(5));
    let changed = [filter("lastmodifieddate", "GTE", hub.now())];
    hub.set_index_lag(IndexLag::fixed(Duration::from_secs(600)));
    hub.edit("contacts", 1, &[("country", "Peru")]);
    hub.archive("contacts", 3);
    hub.set_index_lag(IndexLag::fixed(Duration::from_secs(1)));
    hub.edit("contacts", 2, &[("country", "Peru")]);
    hub.advance(Duration::from_secs(10));
    assert_eq!(search(&hub, &changed).ids(), [2]);
    assert_eq!(search(&hub, &[filter("country", "EQ", "peru")]).ids(), [2]);
    assert_eq!(search(&hub, &[]).json["total"], 5);
    hub.advance(Duration::from_secs(590));
    assert_eq!(search(&hub, &changed).ids(), [1, 2]);
    assert_eq!(search(&hub, &[]).ids(), [1, 2, 4, 5]);
    assert_eq!(search(&hub, &[filter("hs_lastmodifieddate", "GTE", 1)]).json["total"], 0);
}

#[test]
fn paging_stops_at_10000_but_total_does_not() {
    let hub = Hub::new(contacts(10_300));
    let page =
        |after: u32, limit: u32| hub.post(&format!("{CONTACTS}/search"), json!({ "after": after, "limit": limit }));
    let last = page(9998, 2);
    assert_eq!((last.ids(), &last.json["total"]), (vec![9999, 10_000], &json!(10_300)));
    assert_eq!((page(9999, 2).status, page(0, 201).status, page(0, 0).ids()), (400, 400, vec![]));
}

#[test]
fn oversized_requests_are_refused() {
    let hub = Hub::new(contacts(1));
    assert_eq!(search(&hub, &vec![filter("hs_object_id", "GT", 0); 7]).status, 400);
    assert_eq!(search(&hub, &[filter("city", "EQ", "x".repeat(3000))]).status, 400);
    let many_names = || hub.post(&format!("{CONTACTS}/search"), json!({ "properties": vec!["email"; 500] })).status;
    assert_eq!(many_names(), 200);
    hub.switch("search_counts_properties");
    assert_eq!(many_names(), 400);
}

/// The index answers by arithmetic on positions. Hold that against a plain scan of the truth.
#[test]
fn ranges_agree_with_the_truth_after_random_changes() {
    type Key = fn(&Record) -> i64;
    let keys: [(&str, Key); 3] = [
        ("hs_object_id", |record| record.id as i64),
        ("createdate", |record| record.created_at),
        ("lastmodifieddate", |record| record.updated_at),
    ];
    for seed in 0..4 {
        let switches = Switches::from_seed(seed);
        let config = contacts(300).ids(IdLayout::Clustered).seed(seed).switches(switches);
        let hub = Hub::new(config.index_lag(IndexLag::REALISTIC));
        let mut churn = Churn::new(&hub, seed);
        for _ in 0..200 {
            churn.step();
            hub.advance(Duration::from_secs(1));
        }
        hub.advance(Duration::from_secs(3600));
        let live: Vec<_> = hub.live("contacts").collect();
        for (n, pivot) in live.iter().enumerate().step_by(7) {
            let ((first, low), (second, high)) = (keys[n % 3], keys[n / 3 % 3]);
            let other = &live[(n * 31 + 5) % live.len()];
            let fits = |record: &&Record| low(record) >= low(pivot) && high(record) < high(other);
            let expected: Vec<_> = live.iter().filter(fits).map(|record| record.id).collect();
            let found = search(&hub, &[filter(first, "GTE", low(pivot)), filter(second, "LT", high(other))]);
            assert_eq!(found.json["total"], expected.len(), "seed {seed}, {first} and {second}");
            assert_eq!(found.ids(), expected[..expected.len().min(200)], "seed {seed}, {first} and {second}");
        }
    }
}

#[test]
fn one_erasure_among_a_million_shows_in_the_total_of_either_group() {
    let hub = Hub::new(Config::instant().ids(IdLayout::Dense).records("contacts", 1_000_000));
    hub.erase("contacts", 700_000);
    let unset = json!({ "propertyName": "createdate", "operator": "NOT_HAS_PROPERTY" });
    let total = |from: u64| {
        let group = |created: &Value| json!({ "filters": [filter("hs_object_id", "GT", from), created] });
        let groups = [group(&filter("createdate", "LT", hub.now())), group(&unset)];
        hub.post(&format!("{CONTACTS}/search"), json!({ "filterGroups": groups, "limit": 1 })).json["total"].clone()
    };
    assert_eq!((total(500_000), total(750_000)), (json!(499_999), json!(250_000)));
    let by_id = json!({ "propertyName": "hs_object_id", "operator": "IN", "values": ["5", "700000", "999999"] });
    assert_eq!(search(&hub, &[by_id]).ids(), [5, 999_999]);
}
