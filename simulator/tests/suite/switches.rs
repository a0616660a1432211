//! Each switch that no other test turns must change what a client can see.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use spoke_simulator::{CLIENT_ID, Config, Kind, Limits, Listing, Property, Switches};

use crate::http::{Answer, CONTACTS, Hub, contacts, send};
use crate::oauth;

type Probe = fn(&Hub) -> Value;

/// Runs each probe on a fresh account with its switch off and on, and expects the two results given.
#[track_caller]
fn check(cases: &[(&str, Probe, Value)]) {
    for (name, probe, expected) in cases {
        let seen = [false, true].map(|on| {
            let config =
                Config { start: Some(1_800_000_000_000), ..contacts(120).records("companies", 1).records("deals", 1) };
            probe(&Hub::new(config.switches(Switches::from_names(|known| on && known == *name))))
        });
        assert_eq!(&json!(seen), expected, "{name}");
    }
}

fn moved(hub: &Hub, object: &str, id: u64) -> Value {
    (hub.record(object, id).updated_at >= 1_800_000_000_000).into()
}

fn merged_ids(hub: &Hub, survivor: u64) -> Value {
    hub.record("contacts", survivor).properties["hs_merged_object_ids"].split(';').count().into()
}

fn read(hub: &Hub, property: &str) -> Value {
    hub.get(&format!("{CONTACTS}/1?properties={property}")).json["properties"]
        .get(property)
        .cloned()
        .unwrap_or("absent".into())
}

fn search(hub: &Hub, body: Value) -> Answer {
    hub.post(&format!("{CONTACTS}/search"), body)
}

fn links(hub: &Hub, path: &str, inputs: Value) -> Answer {
    hub.post(&format!("/crm/associations/2026-09/companies/contacts/batch/{path}"), json!({ "inputs": inputs }))
}

fn update(hub: &Hub, object: &str, properties: Value) -> Answer {
    send(
        hub.request(Method::PATCH, &format!("/crm/objects/2026-09/{object}/1"))
            .json(&json!({ "properties": properties })),
    )
}

/// One traced input.
fn traced(hub: &Hub, action: &str, key: Option<&str>, id: &str, properties: Value) -> Answer {
    hub.batch(
        "contacts",
        action,
        json!([{ "id": id, "idProperty": key, "properties": properties, "objectWriteTraceId": "t" }]),
    )
}

#[test]
fn switches_on_changes() {
    check(&[
        ("merge_keeps_id", |hub| (hub.merge("contacts", 1, 2) == 1).into(), json!([false, true])),
        ("merge_lists_own_id", |hub| merged_ids(hub, hub.merge("contacts", 1, 2)), json!([2, 3])),
        (
            "merge_forgets_ancestors",
            |hub| merged_ids(hub, hub.merge("contacts", 3, hub.merge("contacts", 1, 2))),
            json!([4, 2]),
        ),
        (
            "merge_losers_in_bin",
            |hub| {
                hub.merge("contacts", 1, 2);
                hub.get(&format!("{CONTACTS}?archived=true")).ids().into()
            },
            json!([[], [1, 2]]),
        ),
        (
            "merge_touches_linked",
            |hub| {
                hub.merge("contacts", 1, 2);
                moved(hub, "companies", 1)
            },
            json!([false, true]),
        ),
        (
            "restore_keeps_modified",
            |hub| {
                hub.archive("deals", 1);
                moved(hub, "deals", hub.restore("deals", 1))
            },
            json!([true, false]),
        ),
        (
            "restore_mints_id",
            |hub| {
                hub.archive("deals", 1);
                (hub.restore("deals", 1) == 1).into()
            },
            json!([true, false]),
        ),
        (
            "recalculation_moves_modified",
            |hub| {
                hub.recalculate("deals", 1, "hs_deal_score", "500");
                moved(hub, "deals", 1)
            },
            json!([false, true]),
        ),
        (
            "links_move_modified",
            |hub| {
                hub.unlink("deals", 1, "companies", 1);
                moved(hub, "companies", 1)
            },
            json!([false, true]),
        ),
        ("ids_out_of_order", |hub| search(hub, json!({ "limit": 1 })).ids().into(), json!([[1], [120]])),
        (
            "removed_options_vanish",
            |hub| {
                hub.edit("contacts", 1, &[("hs_buying_role", "CHAMPION;END_USER")]);
                hub.remove_option("contacts", "hs_buying_role", "CHAMPION");
                read(hub, "hs_buying_role")
            },
            json!(["CHAMPION;END_USER", "END_USER"]),
        ),
    ]);
}

#[test]
fn switches_on_reads() {
    check(&[
        ("omit_unset_properties", |hub| read(hub, "country"), json!([null, "absent"])),
        (
            "cleared_is_null",
            |hub| {
                hub.clear("contacts", 1, "city");
                read(hub, "city")
            },
            json!(["", null]),
        ),
        ("dates_as_epoch", |hub| read(hub, "hs_renewal_date").as_str().unwrap().len().into(), json!([10, 13])),
        (
            "custom_bin_unlisted",
            |hub| {
                hub.get(&format!("/crm/v3/objects/{}?archived=true", hub.add_custom_object("cars", vec![])))
                    .status
                    .into()
            },
            json!([200, 400]),
        ),
        (
            "search_caps_in",
            |hub| {
                search(hub, json!({ "filters": [{ "propertyName": "hs_object_id", "operator": "IN", "values": vec![1; 101] }] })).status.into()
            },
            json!([200, 400]),
        ),
        (
            "search_ties_reversed",
            |hub| search(hub, json!({ "sorts": ["country"], "limit": 1 })).ids().into(),
            json!([[1], [120]]),
        ),
        (
            "search_cap_has_no_category",
            |hub| search(hub, json!({ "after": 10_000 })).json["category"].clone(),
            json!(["VALIDATION_ERROR", null]),
        ),
        (
            "search_epoch_zero_fails",
            |hub| {
                search(hub, json!({ "filters": [{ "propertyName": "createdate", "operator": "GT", "value": 0 }] }))
                    .status
                    .into()
            },
            json!([200, 500]),
        ),
        (
            "marketing_events_unsearchable",
            |hub| hub.post("/crm/v3/objects/0-54/search", json!({})).status.into(),
            json!([200, 404]),
        ),
        (
            "retry_after_on_429",
            |hub| {
                hub.set_limits(Limits { daily: 0, ..Limits::FREE });
                hub.get(CONTACTS).header("retry-after").is_some().into()
            },
            json!([false, true]),
        ),
        (
            "association_pages_of_100",
            |hub| links(hub, "read", json!([{ "id": 1 }])).results()[0]["to"].as_array().unwrap().len().into(),
            json!([108, 100]),
        ),
        (
            "association_ids_as_strings",
            |hub| links(hub, "read", json!([{ "id": 1 }])).results()[0]["to"][0]["toObjectId"].clone(),
            json!([1, "1"]),
        ),
        (
            "email_events_oldest_first",
            |hub| {
                let events = &hub.get("/email/public/v1/events").json["events"];
                (events[0]["created"].as_i64() < events[1]["created"].as_i64()).into()
            },
            json!([false, true]),
        ),
    ]);
}

#[test]
fn switches_on_writes() {
    check(&[
        (
            "association_writes_capped",
            |hub| links(hub, "archive", vec![json!({ "from": { "id": 1 }, "to": [] }); 101].into()).status.into(),
            json!([204, 400]),
        ),
        (
            "results_omit_trace_id",
            |hub| traced(hub, "update", None, "1", json!({})).results()[0]["objectWriteTraceId"].clone(),
            json!(["t", null]),
        ),
        (
            "update_all_or_nothing",
            |hub| traced(hub, "update", None, "1", json!({ "nope": "1" })).status.into(),
            json!([207, 400]),
        ),
        (
            "email_upsert_all_or_nothing",
            |hub| traced(hub, "upsert", Some("email"), "a@example.con", json!({})).status.into(),
            json!([207, 400]),
        ),
        (
            "upsert_conflict_fails_batch",
            |hub| {
                traced(hub, "upsert", Some("email"), "a@example.com", json!({ "email": read(hub, "email") }))
                    .status
                    .into()
            },
            json!([207, 409]),
        ),
        (
            "upsert_on_domain",
            |hub| {
                hub.batch(
                    "companies",
                    "upsert",
                    json!([{ "id": "example.com", "idProperty": "domain", "properties": {} }]),
                )
                .status
                .into()
            },
            json!([400, 200]),
        ),
        (
            "unique_flag_can_be_added",
            |hub| {
                hub.add_property("deals", Property::new("code", Kind::String));
                send(
                    hub.request(Method::PATCH, "/crm/v3/properties/deals/code")
                        .json(&json!({ "hasUniqueValue": true })),
                )
                .status
                .into()
            },
            json!([400, 200]),
        ),
        (
            "foreign_stage_error_is_bare",
            |hub| {
                hub.add_item(Listing::Pipelines, json!({ "stages": [{ "id": "77", "label": "Elsewhere" }] }));
                update(hub, "deals", json!({ "dealstage": "77" })).json["errors"][0]["code"].clone()
            },
            json!(["INVALID_OPTION", null]),
        ),
        (
            "backward_lifecycle_refused",
            |hub| {
                hub.edit("contacts", 1, &[("lifecyclestage", "customer")]);
                update(hub, "contacts", json!({ "lifecyclestage": "lead" })).status.into()
            },
            json!([200, 400]),
        ),
        (
            "writes_echo",
            |hub| {
                update(hub, "contacts", json!({}));
                hub.advance(Duration::from_secs(17));
                moved(hub, "contacts", 1)
            },
            json!([false, true]),
        ),
        (
            "bad_date_is_invalid_long",
            |hub| update(hub, "contacts", json!({ "hs_renewal_date": 1 })).json["errors"][0]["code"].clone(),
            json!(["INVALID_DATE", "INVALID_LONG"]),
        ),
        (
            "repeated_event_refused",
            |hub| {
                let event =
                    json!({ "eventName": hub.define_event("seen", "contacts", &[]), "objectId": "1", "uuid": "u" });
                hub.post("/events/v3/send/batch", json!({ "inputs": [event, event] })).status.into()
            },
            json!([204, 409]),
        ),
        ("repeated_timeline_event_ignored", |hub| timeline(hub, 2), json!([207, 201])),
        ("small_destination_batches", |hub| timeline(hub, 101), json!([207, 400])),
    ]);
}

fn timeline(hub: &Hub, copies: usize) -> Value {
    let events = vec![json!({ "eventTemplateId": "5", "id": "t", "objectId": "1" }); copies];
    hub.post("/integrators/timeline/v3/events/batch/create", json!({ "inputs": events })).status.into()
}

#[test]
fn switches_on_oauth() {
    check(&[
        (
            "bad_refresh_token_is_401",
            |hub| oauth::post(hub, "", &[("grant_type", "refresh_token")]).status.into(),
            json!([400, 401]),
        ),
        (
            "optional_scopes_plural",
            |hub| {
                let back = hub.url();
                let consent = hub.get(&format!(
                    "/oauth/authorize?client_id={CLIENT_ID}&scope=oauth&optional_scope=forms&redirect_uri={back}"
                ));
                let code = consent.header("location").unwrap().split_once("code=").unwrap().1;
                oauth::post(hub, "", &[("grant_type", "authorization_code"), ("code", code), ("redirect_uri", &back)])
                    .json["scopes"]
                    .clone()
            },
            json!([["forms", "oauth"], ["oauth"]]),
        ),
    ]);
}
