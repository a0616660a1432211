//! Sends the simulator the requests that HubSpot was once sent, and compares the answers. The recordings are not part
//! of the project: they are read from `$SPOKE_RECORDED`, or `../shared/recorded` beside the checkout.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::{Value, json};
use spoke_simulator::{Config, Limits};

use crate::http::{Answer, CONTACTS, Hub, send};

fn load(name: &str) -> Value {
    let beside = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../shared/recorded");
    let path = std::env::var_os("SPOKE_RECORDED").map_or_else(beside, PathBuf::from).join(name);
    let text = std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}. Set SPOKE_RECORDED.", path.display()));
    serde_json::from_slice(&text).unwrap()
}

/// Every path in a document with the type found there. A record's `properties` differ by account, so they are a leaf.
fn shape(value: &Value, path: &str, found: &mut BTreeSet<String>) {
    match value {
        Value::Object(members) if !path.ends_with(".properties") => {
            members.iter().for_each(|(name, member)| shape(member, &format!("{path}.{name}"), found))
        }
        Value::Array(items) => items.iter().for_each(|item| shape(item, &format!("{path}[]"), found)),
        Value::Object(_) => drop(found.insert(format!("{path}: object"))),
        Value::String(_) => drop(found.insert(format!("{path}: string"))),
        Value::Number(_) => drop(found.insert(format!("{path}: number"))),
        Value::Bool(_) => drop(found.insert(format!("{path}: boolean"))),
        Value::Null => {}
    }
}

/// All that HubSpot sent must be in our answer with the same type, but for the `excused` members.
#[track_caller]
fn assert_covers(ours: &Value, theirs: &Value, excused: &[&str]) {
    let (mut have, mut want) = Default::default();
    shape(ours, "", &mut have);
    shape(theirs, "", &mut want);
    let lacking: Vec<_> =
        want.difference(&have).filter(|path| !excused.iter().any(|name| path.contains(name))).collect();
    assert!(lacking.is_empty(), "{ours}\nlacks {lacking:?}");
    for pointer in ["/status", "/category", "/errors/0/category", "/errors/0/subCategory"] {
        assert_eq!(ours.pointer(pointer), theirs.pointer(pointer), "{pointer}");
    }
}

/// The recordings come from free accounts.
fn free_account() -> Hub {
    Hub::new(Config::instant().limits(Limits::FREE))
}

/// Replays a recording, with the id that a first create returns in place of the recorded one.
fn replay(hub: &Hub, name: &str, excused: &[&str]) -> Vec<(Answer, Value)> {
    let mut renamed = (String::from("/"), String::from("/"));
    let mut replay_one = |exchange: &Value| {
        let path = exchange["path"].as_str().unwrap().replace(&renamed.0, &renamed.1);
        let mut request = hub.request(exchange["method"].as_str().unwrap().parse().unwrap(), &path);
        if let Some(body) = exchange["request_body"].as_str() {
            request = request.header("content-type", "application/json").body(body.to_owned());
        }
        let (ours, theirs) =
            (send(request), serde_json::from_str(exchange["body"].as_str().unwrap()).unwrap_or(Value::Null));
        assert_eq!(ours.status, exchange["status"], "{name} {path}: {}", ours.text);
        assert_covers(&ours.json, &theirs, excused);
        for (header, value) in exchange["headers"].as_object().unwrap() {
            let expected = value.as_str().filter(|_| !header.ends_with("remaining"));
            assert!(
                ours.header(header).is_some_and(|sent| expected.is_none_or(|value| sent == value)),
                "{name}: {header}"
            );
        }
        if let (201, Some(recorded), Some(id)) = (ours.status, theirs["id"].as_str(), ours.json["id"].as_str()) {
            renamed = (recorded.into(), id.into());
        }
        (ours, theirs)
    };
    load(&format!("exchanges/{name}.json")).as_array().unwrap().iter().map(&mut replay_one).collect()
}

fn names(record: &Value) -> Vec<&String> {
    record["properties"].as_object().unwrap().keys().collect()
}

#[test]
fn contacts_are_created_listed_searched_and_archived_as_recorded() {
    let hub = free_account();
    let (created, _) = replay(&hub, "contacts-batch-create", &[]).remove(0);
    let order: Vec<_> = created.results().iter().map(|record| record["properties"]["firstname"].to_string()).collect();
    assert_ne!(order, (1..=10).map(|n| format!("\"Test {n}\"")).collect::<Vec<_>>());
    assert!(created.results().iter().all(|record| record["createdAt"] == created.results()[0]["createdAt"]));

    let (listed, real) = replay(&hub, "contacts-list", &[]).remove(0);
    assert_eq!(names(&listed.results()[0]), names(&real["results"][0]));
    assert_eq!(listed.json["paging"]["next"]["after"], (listed.ids()[0] + 1).to_string());

    let (found, real) = replay(&hub, "contacts-search", &[]).remove(0);
    assert_eq!((&found.json["total"], &found.json["paging"]), (&real["total"], &real["paging"]));
    assert_eq!(found.header("x-hubspot-ratelimit-max"), None);
    replay(&hub, "contacts-batch-archive", &[]);
}

#[test]
fn single_records_behave_as_recorded() {
    let hub = free_account();
    let company = replay(&hub, "company-create-get-delete-404", &[]);
    assert_eq!(names(&company[1].0.json), names(&company[1].1));
    hub.create_with_id("contacts", 73_133_404_393, &[("email", "patchme@example.com"), ("lastname", "Meyup")]);
    for (ours, theirs) in replay(&hub, "contact-patch", &[]) {
        assert_eq!(ours.json["properties"]["lastname"], theirs["properties"]["lastname"]);
    }
}

#[test]
fn refusals_are_as_recorded() {
    let hub = free_account();
    let (refused, _) = replay(&hub, "400-invalid-long", &[]).remove(0);
    assert!(refused.json["message"].as_str().unwrap().contains(r#""error":"INVALID_LONG""#));
    // This one is from 2022, when association calls still carried the general window's headers.
    hub.switch("lanes_share_limits");
    hub.create_with_id("deals", 9_755_347_466, &[]);
    let (ours, theirs) = replay(&hub, "207-association-create", &[]).remove(0);
    assert_eq!(ours.json["errors"], theirs["errors"]);

    hub.set_scopes(&[]);
    replay(&hub, "403-missing-scopes", &["requiredScopes"]);
    replay(&hub, "403-properties-no-category", &[]);
    assert_covers(&hub.get("/crm/v3/schemas").json, &load("errors/403-schemas-scope.json"), &[]);
}

#[test]
fn error_bodies_are_as_recorded() {
    let hub = free_account();
    let id = hub.create("contacts", &[("email", "taken@example.com")]);
    let (taken, free) = (json!({ "email": "taken@example.com" }), json!({ "email": "free@example.com" }));
    let row = |id: Value| json!({ "id": id, "properties": {} });
    let link = |to: Value| json!({ "from": { "id": id }, "to": { "id": to } });
    let traced =
        json!([{ "properties": taken, "objectWriteTraceId": "0" }, { "properties": free, "objectWriteTraceId": "1" }]);
    let links = json!({ "inputs": [link(json!("unknown_id")), link(json!(id))] });
    for (name, ours) in [
        ("409-conflict", hub.batch("contacts", "create", json!([{ "properties": taken }]))),
        ("207-create-conflict", hub.batch("contacts", "create", traced)),
        ("400-property-doesnt-exist", hub.post(CONTACTS, json!({ "properties": { "first000name": "x" } }))),
        ("400-duplicate-ids", hub.batch("contacts", "update", json!([row(json!(id)), row(json!(id))]))),
        ("207-update-not-found", hub.batch("contacts", "update", json!([row(json!(id)), row(json!("unknown"))]))),
        ("400-unknown-object-type", hub.post("/crm/v3/objects/butterflies/search", json!({}))),
        ("207-association-invalid", hub.post("/crm/v4/associations/contacts/contacts/batch/associate/default", links)),
    ] {
        assert_eq!(ours.status.to_string(), name[..3], "{name}: {}", ours.text);
        assert_covers(&ours.json, &load(&format!("errors/{name}.json")), &[]);
    }
}

/// Each property that both listings have must agree in its type and in whether it can be written.
fn assert_definitions_agree(ours: &Value, theirs: &Value, read_only: &str, at_least: usize) {
    let mut shared = 0;
    for own in ours.as_array().unwrap() {
        if let Some(real) = theirs.as_array().unwrap().iter().find(|real| real["name"] == own["name"]) {
            assert_eq!(
                (&own["type"], own.pointer(read_only)),
                (&real["type"], real.pointer(read_only)),
                "{}",
                own["name"]
            );
            shared += 1;
        }
    }
    assert!(shared >= at_least, "only {shared} names are real");
}

#[test]
fn property_definitions_are_as_recorded() {
    let hub = free_account();
    let (ours, theirs) = (hub.get("/crm/v3/properties/contacts").json, load("properties/contacts.v3.2024-10.json"));
    assert_covers(&ours, &json!({ "results": [theirs["results"][0]] }), &[]);
    assert_definitions_agree(&ours["results"], &theirs["results"], "/modificationMetadata/readOnlyValue", 25);
    let mut legacy = hub.get("/properties/v1/deals/properties").json;
    // A known difference: HubSpot lets a deal be backdated, and the simulator does not.
    legacy.as_array_mut().unwrap().retain(|property| property["name"] != "createdate");
    assert_definitions_agree(&legacy, &load("properties/deals.v1.2022-08.json"), "/readOnlyValue", 13);
}
