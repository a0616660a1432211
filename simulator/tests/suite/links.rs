use serde_json::{Value, json};
use spoke_simulator::MergeMode;

use crate::http::{Answer, CONTACTS, Hub, contacts};

fn call(hub: &Hub, path: &str, inputs: Value) -> Answer {
    hub.post(&format!("/crm/associations/2026-09/{path}"), json!({ "inputs": inputs }))
}

fn pairs(hub: &Hub, from: &str, to: &str) -> Vec<(u64, u64)> {
    hub.links(from, to).map(|link| (link.from, link.to)).collect()
}

#[test]
fn links_page_for_each_input_and_none_is_a_207() {
    let hub = Hub::new(contacts(600).records("companies", 1));
    let first = call(&hub, "companies/contacts/batch/read", json!([{ "id": "1" }])).results()[0].clone();
    let rest =
        call(&hub, "companies/contacts/batch/read", json!([{ "id": "1", "after": first["paging"]["next"]["after"] }]));
    let count = |result: &Value| result["to"].as_array().unwrap().len();
    assert_eq!((count(&first), count(&rest.results()[0])), (500, 40));

    let mixed = call(&hub, "contacts/companies/batch/read", json!([{ "id": "1" }, { "id": "10" }]));
    assert_eq!((mixed.status, &mixed.json["errors"][0]["context"]["fromObjectId"]), (207, &json!(["10"])));
    assert_eq!(mixed.results()[0]["to"][0]["toObjectId"], 1);
    let inline = hub.get(&format!("{CONTACTS}/1?associations=companies")).json;
    assert_eq!(inline["associations"]["companies"]["results"].as_array().unwrap().len(), 2);
}

#[test]
fn writing_labels_replaces_them_and_the_unlabelled_type_is_the_link() {
    let hub = Hub::new(contacts(1).records("companies", 2));
    let (modified, label) = (hub.record("contacts", 1).updated_at, hub.add_label("contacts", "companies", "Adviser"));
    let write = |action: &str, category: &str, id: u32| {
        let types = json!([{ "associationCategory": category, "associationTypeId": id }]);
        let inputs = json!([{ "from": { "id": "1" }, "to": { "id": "2" }, "types": types }]);
        call(&hub, &format!("contacts/companies/batch/{action}"), inputs).status
    };
    let types = || hub.links_of("contacts", 1, "companies").into_iter().map(|link| link.type_ids).collect::<Vec<_>>();
    assert_eq!((write("create", "USER_DEFINED", label), types()), (201, vec![vec![1, 279], vec![279, label]]));
    assert_eq!((write("create", "HUBSPOT_DEFINED", 1), types()), (201, vec![vec![279], vec![1, 279]]));
    assert_eq!(write("create", "HUBSPOT_DEFINED", 280), 400);
    assert_eq!((write("labels/archive", "HUBSPOT_DEFINED", 279), types()), (204, vec![vec![279]]));
    assert_eq!(hub.record("contacts", 1).updated_at, modified);
}

#[test]
fn links_follow_a_merge_and_hide_while_an_end_is_archived() {
    let hub = Hub::new(contacts(2).records("companies", 2));
    let survivor = hub.merge_with("contacts", 1, 2, MergeMode::NewId);
    assert_eq!(pairs(&hub, "companies", "contacts"), [(1, survivor), (2, survivor)]);
    assert_eq!(hub.links("contacts", "companies").map(|link| link.is_primary).collect::<Vec<_>>(), [true, false]);
    hub.archive("companies", 1);
    assert_eq!(pairs(&hub, "contacts", "companies"), [(survivor, 2)]);
    hub.restore("companies", 1);
    assert_eq!(pairs(&hub, "contacts", "companies").len(), 2);
}
