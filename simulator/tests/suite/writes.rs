use reqwest::Method;
use serde_json::{Value, json};
use spoke_simulator::{Config, Kind, Listing, MergeMode, Property, State};

use crate::http::{Answer, CONTACTS, Hub, contacts, send};

fn update(hub: &Hub, object: &str, properties: Value) -> Answer {
    hub.batch(object, "update", json!([{ "id": "1", "properties": properties }]))
}

#[test]
fn one_bad_row_fails_the_batch_unless_every_row_has_a_trace_id() {
    let hub = Hub::new(Config::instant());
    let mut inputs =
        json!([{ "properties": { "email": "A@example.com" } }, { "properties": { "email": "b@example.con" } }]);
    assert_eq!((hub.batch("contacts", "create", inputs.clone()).status, hub.count("contacts")), (400, 0));
    (inputs[0]["objectWriteTraceId"], inputs[1]["objectWriteTraceId"]) = (json!("t1"), json!("t2"));
    let partial = hub.batch("contacts", "create", inputs);
    assert_eq!((partial.status, &partial.results()[0]["properties"]["email"]), (207, &json!("a@example.com")));
    let error = &partial.json["errors"][0];
    assert_eq!(error["context"]["objectWriteTraceId"], json!(["t2"]));
    assert!(error["message"].as_str().unwrap().contains("INVALID_EMAIL"));
}

#[test]
fn bad_values_are_refused_with_their_code() {
    let hub = Hub::new(contacts(1).records("deals", 1));
    hub.add_item(Listing::Pipelines, json!({ "stages": [{ "id": "77", "label": "Elsewhere" }] }));
    hub.add_property("deals", Property::new("signed", Kind::Bool));
    hub.require_property_when("deals", "description", ("dealtype", "newbusiness"));
    for (object, name, value, code) in [
        ("deals", "amont", "1", "PROPERTY_DOESNT_EXIST"),
        ("deals", "amount", "1,000", "INVALID_INTEGER"),
        ("deals", "signed", "True", "INVALID_OPTION"),
        ("deals", "dealstage", "Closed Won", "INVALID_OPTION"),
        ("deals", "dealstage", "77", "INVALID_OPTION"),
        ("deals", "hubspot_owner_id", "80001", "INVALID_OPTION"),
        ("deals", "closedate", "soon", "INVALID_LONG"),
        ("deals", "hs_is_closed", "true", "READ_ONLY_VALUE"),
        ("deals", "dealtype", "newbusiness", "MISSING_CONDITIONAL_REQUIRED_PROPERTY"),
        ("contacts", "hs_renewal_date", "2024-05-01T15:00:00Z", "INVALID_DATE"),
    ] {
        let refused = update(&hub, object, json!({ name: value }));
        assert_eq!((refused.status, &refused.json["errors"][0]["code"]), (400, &json!(code)), "{name} = {value}");
    }
    let unnamed = hub.batch("deals", "create", json!([{ "properties": { "dealstage": "closedwon" } }]));
    assert_eq!(unnamed.json["errors"][0]["code"], "MISSING_REQUIRED_PROPERTY");
    assert_eq!(hub.batch("contacts", "create", json!(vec![json!({ "properties": {} }); 101])).status, 400);
}

#[test]
fn values_are_stored_as_hubspot_stores_them() {
    let hub = Hub::new(contacts(1));
    hub.edit("contacts", 1, &[("hs_buying_role", "CHAMPION"), ("lifecyclestage", "customer"), ("country", "Peru")]);
    let values = json!({
        "hs_buying_role": ";END_USER", "lifecyclestage": "lead", "country": null, "city": "",
        "hs_renewal_date": "1743465600000", "closedate": "2025-04-01T02:00:00+02:00",
    });
    assert_eq!(update(&hub, "contacts", values.clone()).status, 200);
    let record = hub.record("contacts", 1);
    let names = ["hs_buying_role", "lifecyclestage", "country", "city", "hs_renewal_date", "closedate"];
    let expected = ["CHAMPION;END_USER", "customer", "Peru", "", "2025-04-01", "2025-04-01T00:00:00.000Z"];
    assert_eq!(names.map(|name| record.get(name).unwrap_or_default()), expected);

    update(&hub, "contacts", values.clone());
    assert_eq!(hub.record("contacts", 1).updated_at, record.updated_at);
    hub.switch("unchanged_write_moves_modified");
    update(&hub, "contacts", values);
    assert!(hub.record("contacts", 1).updated_at > record.updated_at);
}

#[test]
fn an_upsert_needs_a_unique_key_and_finds_a_secondary_address() {
    let hub = Hub::new(contacts(2));
    let upsert = |object, key, id: &str| {
        hub.batch(object, "upsert", json!([{ "id": id, "idProperty": key, "properties": { "name": "Acme" } }]))
    };
    assert_eq!(
        (upsert("companies", "domain", "example.com").status, upsert("companies", "hs_object_id", "1").status),
        (400, 400)
    );
    let key = json!({
        "name": "warehouse_id", "label": "Warehouse id", "type": "string", "fieldType": "text",
        "groupName": "companyinformation", "hasUniqueValue": true,
    });
    assert_eq!([(); 2].map(|()| hub.post("/crm/properties/2026-09/companies", key.clone()).status), [201, 409]);
    assert_eq!([(); 2].map(|()| upsert("companies", "warehouse_id", "w1").results()[0]["new"] == true), [true, false]);
    let taken = hub.batch("companies", "create", json!([{ "properties": { "name": "Twin", "warehouse_id": "w1" } }]));
    assert!(taken.json["message"].as_str().unwrap().starts_with("Cannot set PropertyValueCoordinates"));

    let secondary = hub.record("contacts", 2).properties["email"].clone();
    hub.merge_with("contacts", 1, 2, MergeMode::KeepPrimary);
    assert_eq!(hub.post(CONTACTS, json!({ "properties": { "email": secondary } })).status, 409);
    assert_eq!(
        hub.batch("contacts", "upsert", json!([{ "id": secondary, "idProperty": "email", "properties": {} }])).ids(),
        [1]
    );
}

#[test]
fn only_a_single_update_follows_a_merge_and_erasure_is_final() {
    let hub = Hub::new(contacts(2));
    hub.merge_with("contacts", 2, 1, MergeMode::KeepPrimary);
    assert_eq!(update(&hub, "contacts", json!({ "city": "Quito" })).status, 207);
    let single =
        hub.request(Method::PATCH, &format!("{CONTACTS}/1")).json(&json!({ "properties": { "city": "Quito" } }));
    assert_eq!(send(single).json["id"], "2");
    assert_eq!(hub.post(&format!("{CONTACTS}/gdpr-delete"), json!({ "objectId": "2" })).status, 204);
    assert_eq!(hub.record("contacts", 1).state, State::Erased);
}

#[test]
fn an_event_id_is_kept_once() {
    let hub = Hub::new(contacts(1));
    let name = hub.define_event("feature_used", "contacts", &[]);
    let event = |name: &str| {
        let inputs = json!([{ "eventName": name, "objectId": "1", "uuid": "u1" }]);
        hub.post("/events/custom/2026-09/send/batch", json!({ "inputs": inputs })).status
    };
    assert_eq!([event(&name), event(&name), event("pe1_unknown")], [204, 204, 400]);
    let timeline = json!({ "eventTemplateId": "5", "id": "t1", "objectId": "1" });
    assert_eq!([(); 2].map(|()| hub.post("/integrators/timeline/v3/events", timeline.clone()).status), [201, 409]);
    assert_eq!((hub.events().len(), hub.timeline_events().len(), hub.repeated_events()), (1, 1, 2));
}

#[test]
fn only_a_manual_list_takes_members() {
    let hub = Hub::new(contacts(3));
    let add = |list: &str| {
        send(
            hub.request(Method::PUT, &format!("/crm/lists/2026-09/{list}/memberships/add"))
                .json(&json!(["2", "3", "99"])),
        )
    };
    let list = hub.add_list("VIP & friends", "contacts");
    hub.add_members(&list, &[3]);
    assert_eq!(add(&list).json, json!({ "recordsIdsAdded": ["2"], "recordIdsMissing": ["99"] }));
    assert_eq!(hub.all(&format!("/crm/lists/2026-09/{list}/memberships?limit=1")).len(), 2);
    assert_eq!(hub.get("/crm/lists/2026-09/object-type-id/0-1/name/VIP%20&%20friends").json["list"]["listId"], list);
    assert_eq!(add(&hub.add_item(Listing::Lists, json!({ "processingType": "DYNAMIC" }))).status, 400);
}
