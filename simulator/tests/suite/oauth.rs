use std::time::Duration;

use reqwest::Url;
use serde_json::json;
use spoke_simulator::{CLIENT_ID, CLIENT_SECRET};

use crate::http::{Answer, CONTACTS, Hub, contacts, send};

pub fn post(hub: &Hub, path: &str, form: &[(&str, &str)]) -> Answer {
    let form = [form, &[("client_id", CLIENT_ID), ("client_secret", CLIENT_SECRET)]].concat();
    send(hub.client.post(format!("{}/oauth/2026-09/token{path}", hub.url())).form(&form))
}

#[test]
fn consent_gives_a_token_with_those_scopes_for_30_minutes() {
    let hub = Hub::new(contacts(1));
    let redirect = hub.url() + "/back";
    let consent = hub.get(&format!(
        "/oauth/authorize?client_id={CLIENT_ID}&scope=crm.objects.contacts.read&state=s1&redirect_uri={redirect}"
    ));
    let location = Url::parse(consent.header("location").unwrap()).unwrap();
    let query: Vec<_> = location.query_pairs().map(|(_, value)| value.into_owned()).collect();
    assert_eq!(query[1], "s1");
    let exchange =
        || post(&hub, "", &[("grant_type", "authorization_code"), ("code", &query[0]), ("redirect_uri", &redirect)]);
    let token = exchange().json["access_token"].as_str().unwrap().to_owned();
    assert_eq!(exchange().status, 400);

    let get = |path: &str| send(hub.client.get(hub.url() + path).bearer_auth(&token));
    let allowed = get(CONTACTS);
    assert_eq!((allowed.status, allowed.header("x-hubspot-ratelimit-daily")), (200, None));
    assert_eq!(get("/crm/objects/2026-09/deals").status, 403);
    assert_eq!(post(&hub, "/introspect", &[("token", &token)]).json["scopes"], json!(["crm.objects.contacts.read"]));
    hub.advance(Duration::from_secs(1800));
    assert_eq!(get(CONTACTS).json["category"], "EXPIRED_AUTHENTICATION");
    assert_eq!(post(&hub, "/introspect", &[("token", &token)]).json, json!({ "active": false }));
}

#[test]
fn a_rotated_refresh_token_works_once() {
    let hub = Hub::new(contacts(0));
    let token = hub.refresh_token();
    let refresh = || post(&hub, "", &[("grant_type", "refresh_token"), ("refresh_token", &token)]).json;
    assert_eq!(refresh()["refresh_token"], token);
    hub.switch("refresh_token_rotates");
    assert_ne!(refresh()["refresh_token"], token);
    assert_eq!(refresh()["status"], "BAD_REFRESH_TOKEN");
}
