use std::time::Duration;

use serde_json::{Value, json};
use spoke_simulator::{Config, IdLayout, Kind, MergeMode, Property, State};

use crate::http::{Answer, CONTACTS, Hub, contacts, ids};

fn read(hub: &Hub, query: &str, ids: &[u64]) -> Answer {
    hub.batch("contacts", &format!("read{query}"), ids.iter().map(|id| json!({ "id": id })).collect())
}

fn all_names(hub: &Hub) -> String {
    hub.properties("contacts").into_iter().map(|property| property.name).collect::<Vec<_>>().join(",")
}

#[test]
fn a_realistic_contact_has_the_size_of_a_real_one() {
    let hub = Hub::new(Config::instant().records("contacts", 100).properties("contacts", 400));
    let names = all_names(&hub);
    let page = hub.get(&format!("{CONTACTS}?limit=100&properties={names}"));
    let properties = page.results()[0]["properties"].as_object().unwrap();
    assert_eq!((properties.len(), properties.values().filter(|value| !value.is_null()).count()), (400, 55));
    assert!((12_000..14_500).contains(&(page.text.len() / 100)), "{} bytes", page.text.len() / 100);
    assert!((8500..10_000).contains(&names.len()), "{} characters", names.len());
}

#[test]
fn the_same_seed_gives_the_same_account() {
    let account = |seed| {
        let config = Config { start: Some(1_800_000_000_000), ..contacts(20).ids(IdLayout::Clustered).seed(seed) };
        Hub::new(config).records("contacts").collect::<Vec<_>>()
    };
    assert_eq!(account(1), account(1));
    assert_ne!(account(1), account(2));
}

#[test]
fn long_urls_give_414_and_a_batch_read_takes_every_name() {
    let hub = Hub::new(contacts(1).properties("contacts", 2500));
    let names = all_names(&hub);
    let refused = hub.get(&format!("{CONTACTS}?properties={}", &names[..16_200]));
    assert_eq!((refused.status, refused.json), (414, Value::Null));
    assert_eq!(hub.get(&format!("{CONTACTS}?properties={}", &names[..15_000])).status, 200);
    hub.switch("short_url_limit");
    assert_eq!(hub.get(&format!("{CONTACTS}?properties={}", &names[..8000])).status, 414);
    let body = json!({ "inputs": [{ "id": "1" }], "properties": names.split(',').collect::<Vec<_>>() });
    let whole = hub.post(&format!("{CONTACTS}/batch/read"), body);
    assert_eq!(whole.results()[0]["properties"].as_object().unwrap().len(), 2500);
}

#[test]
fn an_invented_cursor_works_unless_a_switch_says_otherwise() {
    let hub = Hub::new(contacts(25));
    let invented = format!("{CONTACTS}?limit=2&after=20");
    assert_eq!(hub.get(&invented).ids(), [20, 21]);
    hub.switch("list_refuses_invented_cursor");
    assert_eq!(hub.get(&invented).status, 400);
    assert_eq!(ids(&hub.all(CONTACTS)), hub.ids("contacts"));
    hub.switch("list_ignores_invented_cursor");
    assert_eq!(hub.get(&invented).ids(), [1, 2]);
    hub.switch("list_descending");
    assert_eq!(ids(&hub.all(CONTACTS)), (1..=25).rev().collect::<Vec<_>>());
    assert_eq!(hub.get(&format!("{CONTACTS}?limit=101")).status, 400);
}

#[test]
fn both_spellings_answer_until_the_numbered_one_is_retired() {
    let hub = Hub::new(contacts(3));
    assert_eq!(hub.get("/crm/v3/objects/0-1").json, hub.get(CONTACTS).json);
    hub.switch("numbered_paths_retired");
    assert_eq!((hub.get("/crm/v3/objects/contacts").status, hub.get(CONTACTS).status), (404, 200));
    assert_eq!(hub.get("/marketing/v3/forms").status, 200);
}

#[test]
fn the_bin_keeps_a_record_for_90_days_and_its_modified_time() {
    let hub = Hub::new(contacts(3));
    let modified = hub.record("contacts", 2).updated_at;
    hub.archive("contacts", 2);
    assert_eq!(hub.record("contacts", 2).updated_at, modified);
    let bin = format!("{CONTACTS}?archived=true");
    assert_eq!((hub.get(CONTACTS).ids(), hub.get(&bin).ids()), (vec![1, 3], vec![2]));
    let live_only = read(&hub, "", &[1, 2]);
    assert_eq!((live_only.status, &live_only.json["errors"][0]["context"]["ids"]), (207, &json!(["2"])));
    assert_eq!(read(&hub, "?archived=true", &[1, 2]).results().len(), 2);
    assert_eq!(hub.get("/crm/objects/2026-09/meetings?archived=true").status, 400);

    hub.advance(Duration::from_secs(90 * 86_400 - 1));
    assert_eq!(hub.get(&bin).ids(), [2]);
    hub.advance(Duration::from_secs(1));
    assert!(hub.get(&bin).ids().is_empty());
    assert_eq!((hub.record("contacts", 2).state, read(&hub, "?archived=true", &[2]).status), (State::Expired, 207));
}

#[test]
fn every_id_of_a_chain_of_merges_leads_to_the_survivor() {
    let hub = Hub::new(contacts(4));
    let lost_email = hub.record("contacts", 2).properties["email"].clone();
    assert_eq!(hub.merge_with("contacts", 1, 2, MergeMode::KeepPrimary), 1);
    let last = hub.merge_with("contacts", 3, 1, MergeMode::NewId);
    let answer = read(&hub, "", &[1, 2, 3]);
    assert_eq!((answer.status, answer.ids()), (200, vec![last]));
    assert_eq!(hub.record("contacts", last).get("hs_merged_object_ids"), Some("1;2;3"));
    assert_eq!(hub.record("contacts", 2).state, State::MergedInto(last));
    assert_eq!(hub.find("contacts", "email", &lost_email).unwrap().id, last);
    let again = json!({ "primaryObjectId": "4", "objectIdToMerge": "2" });
    assert_eq!(hub.post(&format!("{CONTACTS}/merge"), again).status, 400);
    hub.erase("contacts", last);
    assert_eq!(hub.records("contacts").map(|record| record.id).collect::<Vec<_>>(), [4]);
}

#[test]
fn calculated_values_change_without_the_modified_time() {
    let hub = Hub::new(contacts(1));
    let get = || hub.get(&format!("{CONTACTS}/1?properties=hubspotscore,hs_time_in_lead")).json;
    let before = get();
    hub.advance(Duration::from_secs(1));
    hub.recalculate("contacts", 1, "hubspotscore", "1234");
    let after = get();
    assert_eq!((&after["updatedAt"], &after["properties"]["hubspotscore"]), (&before["updatedAt"], &json!("1234")));
    assert_ne!(after["properties"]["hs_time_in_lead"], before["properties"]["hs_time_in_lead"]);
}

#[test]
fn history_is_newest_first_and_halves_the_page() {
    let hub = Hub::new(contacts(1));
    hub.edit("contacts", 1, &[("country", "\"Peru\"\n")]);
    hub.clear("contacts", 1, "country");
    let record = hub.get(&format!("{CONTACTS}/1?properties=country&propertiesWithHistory=country")).json;
    let history = record["propertiesWithHistory"]["country"].as_array().unwrap();
    assert_eq!(history.iter().map(|entry| entry["value"].as_str().unwrap()).collect::<Vec<_>>(), ["", "\"Peru\"\n"]);
    assert_eq!(record["properties"]["country"], "");
    assert_eq!(hub.get(&format!("{CONTACTS}?limit=51&propertiesWithHistory=country")).status, 400);
}

#[test]
fn sensitive_properties_are_hidden_and_need_their_scope() {
    let hub = Hub::new(contacts(1));
    hub.add_property("contacts", Property::new("passport", Kind::String).sensitive().filled_with(&["X1"]));
    assert!(!hub.get("/crm/properties/2026-09/contacts").text.contains("passport"));
    assert_eq!(hub.get("/crm/properties/2026-09/contacts?dataSensitivity=sensitive").results().len(), 1);
    let path = format!("{CONTACTS}/1?properties=passport");
    assert_eq!(hub.get(&path).json["properties"]["passport"], "X1");
    hub.revoke_scope("crm.objects.contacts.sensitive.read");
    assert_eq!(hub.get(&path).status, 403);
}

#[test]
fn a_custom_object_is_addressed_by_its_type_id() {
    let hub = Hub::new(Config::instant());
    let type_id = hub.add_custom_object("cars", vec![Property::new("vin", Kind::String)]);
    let id = hub.create("p_cars", &[("vin", "A1")]);
    assert_eq!(hub.get("/crm-object-schemas/2026-09/schemas").results()[0]["objectTypeId"], type_id);
    assert_eq!(hub.get(&format!("/crm/objects/2026-09/{type_id}")).ids(), [id]);
    assert_eq!(hub.get("/crm/objects/2026-09/cars").status, 400);
}

#[test]
fn the_paths_of_other_connectors_answer() {
    let hub = Hub::new(contacts(2));
    for path in ["/properties/v2/contact/properties", "/properties/v2/form/properties", "/companies/v2/properties"] {
        assert!(hub.get(path).json[0]["name"].is_string(), "{path}");
    }
    let body = json!({ "filters": [{ "propertyName": "hs_object_id", "operator": "GT", "value": 1 }] });
    assert_eq!(hub.post("/crm/v3/objects/contact/search", body).ids(), [2]);
}

#[test]
fn the_control_api_changes_the_account_without_counting() {
    let hub = Hub::new(contacts(3));
    assert_eq!(hub.post("/_sim/edit/contacts/1", json!({ "city": "Quito" })).json["properties"]["city"], "Quito");
    assert_eq!(hub.post("/_sim/merge/contacts/1/2?keep_id=true", Value::Null).json["id"], 1);
    assert_eq!(hub.post("/_sim/archive/contacts/3", Value::Null).json["state"], "archived");
    assert_eq!(hub.post("/_sim/edit/contacts/1", json!({ "cty": "Quito" })).status, 404);
    let truth = hub.get("/_sim/truth/contacts").json;
    assert_eq!((&truth["live"], &truth["records"][1]["state"]), (&json!(1), &json!({ "merged_into": 1 })));
    hub.get(CONTACTS);
    assert_eq!(hub.get("/_sim/calls").json["total"], 1);
}
