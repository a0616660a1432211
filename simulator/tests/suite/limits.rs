use std::time::Duration;

use reqwest::Method;
use serde_json::json;
use spoke_simulator::{Config, Endpoint, Lane, Limits};

use crate::http::{CONTACTS, Hub, contacts, send};

#[test]
fn the_ten_second_window_is_full_until_its_oldest_call_leaves() {
    let hub = Hub::new(contacts(1).limits(Limits { per_ten_seconds: 3, ..Limits::UNLIMITED }));
    assert_eq!(hub.get(CONTACTS).header("x-hubspot-ratelimit-remaining"), Some("2"));
    hub.spend_window(2);
    let refused = hub.get(CONTACTS);
    assert_eq!((refused.status, &refused.json["policyName"]), (429, &json!("TEN_SECONDLY_ROLLING")));
    assert_eq!(refused.header("retry-after"), None);
    assert_eq!(hub.post(&format!("{CONTACTS}/search"), json!({})).status, 200);
    hub.advance(Duration::from_secs(10));
    assert_eq!(hub.get(CONTACTS).status, 200);
    let calls = hub.calls();
    assert_eq!(
        (calls.total(), calls.lane(Lane::Search), calls.endpoint(Endpoint::List), calls.status(429)),
        (4, 1, 3, 1)
    );
}

#[test]
fn search_has_a_lane_of_its_own() {
    let hub = Hub::new(contacts(1).limits(Limits { searches_per_second: 0, ..Limits::UNLIMITED }));
    assert_eq!(hub.post(&format!("{CONTACTS}/search"), json!({})).json["policyName"], "SECONDLY");
    assert_eq!(hub.get(CONTACTS).status, 200);
}

#[test]
fn the_daily_quota_resets_at_the_accounts_midnight() {
    // 2027-01-15T04:00:00Z is 23:00 in New York.
    let config = Config { start: Some(1_799_985_600_000), ..contacts(1) };
    let hub = Hub::new(config.limits(Limits { daily: 1, ..Limits::UNLIMITED }));
    assert_eq!(hub.get(CONTACTS).header("x-hubspot-ratelimit-daily-remaining"), Some("0"));
    hub.advance(Duration::from_secs(3599));
    let refused = hub.get(CONTACTS);
    assert_eq!(
        (&refused.json["policyName"], refused.header("date")),
        (&json!("DAILY"), Some("Fri, 15 Jan 2027 04:59:59 GMT"))
    );
    hub.advance(Duration::from_secs(1));
    assert_eq!(hub.get(CONTACTS).status, 200);
}

#[test]
fn a_wrong_token_gets_401_with_no_limit_headers() {
    let hub = Hub::new(contacts(1));
    let lower_case = hub
        .client
        .request(Method::GET, hub.url() + CONTACTS)
        .header("authorization", format!("bearer {}", hub.token()));
    let refused = send(lower_case);
    assert_eq!((refused.status, refused.header("x-hubspot-ratelimit-max")), (401, None));
    assert_eq!(refused.header("x-hubspot-correlation-id"), refused.json["correlationId"].as_str());
}
