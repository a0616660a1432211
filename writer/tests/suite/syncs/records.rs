use std::time::Duration;

use serde_json::json;
use spoke_simulator::{Config, Kind, Listing, MergeMode, Property, Switches};

use super::rig::{COMPANIES, CONTACTS, Rig, account, layout};

#[test]
fn only_changed_rows_and_fields_are_sent() {
    let mut rig = Rig::companies("");
    rig.put_companies(250);
    assert_eq!((rig.once(), rig.sim.calls().writes()), ("250 created".into(), 3));
    rig.put_companies(250);
    assert_eq!((rig.once(), rig.sim.calls().writes()), (String::new(), 0));
    rig.put(["k1|Company 1|7", "k1|Company 1|8", "k2|Company 2|2.0"]);
    assert_eq!(rig.once(), "1 updated, 1 unchanged");
    assert_eq!(rig.written()[0]["properties"], json!({ "score": "8" }));
}

#[test]
fn sellers_keep_their_stage_and_names_become_ids() {
    let settings = r#"
        [s]
        from = "rows"
        object = "deals"
        mode = "upsert"
        match = { property = "wid", column = "id" }
        [s.fields]
        dealname = "name"
        pipeline = { value = "Renewals", write = "on_create" }
        dealstage = { column = "stage", write = "on_create" }
        hubspot_owner_id = { column = "owner", write = "if_empty" }
    "#;
    let mut rig = Rig::new("id|name|stage|owner", settings);
    let stages = json!([{ "id": "901", "label": "Closed Won" }, { "id": "902", "label": "Due" }]);
    rig.sim.add_item(Listing::Pipelines, json!({ "label": "Renewals", "stages": stages }));
    let ann =
        rig.sim.add_item(Listing::Owners, json!({ "email": "ann@example.com", "firstName": "Ann", "lastName": "Oak" }));
    let bob = rig.sim.add_item(Listing::Owners, json!({ "email": "bob@example.com" }));
    rig.put(["a|A|closed won|ann oak", "b|B|Due|", "c|C|Dew|"]);
    assert_eq!((rig.once(), rig.codes()), ("2 created, 1 set aside".into(), "c invalid_option".into()));
    assert!(rig.rejects()["c"].reason.contains("\"Dew\" is not an option"));
    rig.sim.edit("deals", rig.id("deals", "b"), &[("dealstage", "901")]);
    rig.put(["a|A2|Due|bob@example.com", "b|B2|Due|BOB@example.com"]);
    assert_eq!(rig.once(), "2 updated");
    assert_eq!(
        rig.table("deals", "dealname|dealstage|hubspot_owner_id"),
        [format!("A2|901|{ann}"), format!("B2|901|{bob}")]
    );
}

#[test]
fn create_only_never_changes_a_record_of_a_custom_object() {
    let settings =
        COMPANIES.replace("upsert", "create").replace("companies", "p_cars").replace("name = \"name\", ", "");
    let mut rig = Rig::new("id|name|score", &settings);
    rig.sim.add_custom_object(
        "cars",
        vec![Property::new("wid", Kind::String).unique(), Property::new("score", Kind::Number)],
    );
    rig.sim.create("cars", &[("wid", "a"), ("score", "9")]);
    rig.put(["a||1", "b||2"]);
    assert_eq!(rig.once(), "1 created, 1 unchanged");
    rig.put(["b||3"]);
    assert_eq!(rig.once(), "1 unchanged");
    assert_eq!(rig.table("cars", "wid|score"), ["a|9", "b|2"]);
}

#[test]
fn fallbacks_are_tried_in_order_and_never_take_another_rows_record() {
    let keys = "[{ property = \"wid\", column = \"id\" }, { property = \"email\", column = \"email\" }]";
    let mut rig = Rig::new("id|email|name", &CONTACTS.replace("{ property = \"email\", column = \"email\" }", keys));
    rig.sim.create("contacts", &[("wid", "a"), ("email", "old@example.com")]);
    rig.sim.create("contacts", &[("email", "b@example.com")]);
    rig.sim.create("contacts", &[("wid", "other"), ("email", "d@example.com")]);
    rig.put(["a|a@example.com|A", "b|b@example.com|B", "c|c@example.com|C", "d|d@example.com|D"]);
    assert_eq!((rig.once(), rig.codes()), ("1 created, 2 updated, 1 set aside".into(), "d conflict".into()));
    let expected = ["a|old@example.com|A", "b|b@example.com|B", "c|c@example.com|C", "other|d@example.com|"];
    assert_eq!(rig.table("contacts", "wid|email|firstname"), expected);
}

#[test]
fn a_domain_matches_only_one_company() {
    for switches in [Switches::default(), Switches::all()] {
        let settings = COMPANIES.replace("upsert", "update").replace("\"wid\"", "\"domain\"");
        let mut rig = Rig::on(account(Config::instant().switches(switches)), "id|name|score", &settings);
        for domain in ["one.example", "two.example", "two.example", "three.example"] {
            rig.sim.create("companies", &[("domain", domain)]);
        }
        rig.put([
            "One.example|One|1",
            "two.example|Two|2",
            "none.example|None|3",
            "three.example|3|3",
            "THREE.example|3|4",
        ]);
        assert_eq!(rig.once(), "1 updated, 4 set aside");
        let codes = "THREE.example duplicate_match, none.example no_match, three.example duplicate_match, two.example several_matches";
        assert_eq!(rig.codes(), codes);
        assert_eq!(rig.table("companies", "score"), ["", "", "", "1"]);
    }
}

#[test]
fn two_rows_for_one_record_wait_until_one_is_left() {
    let mut rig = Rig::new("id|email|name", CONTACTS);
    rig.put(["a|x@example.com|A", "b|X@example.com|B"]);
    assert_eq!((rig.once(), rig.sim.calls().writes()), ("2 set aside".into(), 0));
    rig.remove(["a"]);
    assert_eq!((rig.once(), rig.codes()), ("1 created".into(), String::new()));
    rig.put(["c|x@example.com|C"]);
    assert_eq!((rig.once(), rig.codes()), ("2 set aside".into(), "b duplicate_match, c duplicate_match".into()));
    assert_eq!(rig.table("contacts", "firstname"), ["B"]);
}

#[test]
fn a_changed_address_moves_the_record_along() {
    let mut rig = Rig::new("id|email|name", CONTACTS);
    rig.put(["a|a@example.com|A"]);
    rig.once();
    rig.put(["a|new@example.com|A"]);
    assert_eq!(rig.once(), "1 updated");
    assert_eq!(rig.table("contacts", "email|firstname"), ["new@example.com|A"]);
}

#[test]
fn what_people_deleted_is_not_created_again_and_a_merge_is_followed() {
    for (mode, switches) in [(MergeMode::NewId, Switches::default()), (MergeMode::KeepPrimary, Switches::all())] {
        let mut rig = Rig::on(account(Config::instant().switches(switches)), "id|name|score", COMPANIES);
        rig.put_companies(3);
        rig.once();
        let ids = ["k0", "k1", "k2"].map(|key| rig.id("companies", key));
        rig.sim.archive("companies", ids[0]);
        rig.sim.erase("companies", ids[1]);
        let primary = rig.sim.create("companies", &[("name", "Primary"), ("wid", "its own")]);
        rig.sim.merge_with("companies", primary, ids[2], mode);
        rig.put(["k0|A|10", "k1|B|11", "k2|C|12"]);
        assert_eq!((rig.once(), rig.codes()), ("1 updated, 2 set aside".into(), "k0 archived, k1 erased".into()));
        assert_eq!(rig.table("companies", "wid|score"), ["its own|12"]);

        rig.sim.restore("companies", ids[0]);
        rig.retry();
        assert_eq!((rig.once(), rig.codes()), ("1 updated, 1 set aside".into(), "k1 erased".into()));
        rig.settings += "on_missing = \"create\"";
        assert_eq!(rig.once(), "1 created, 2 unchanged");
    }
}

#[test]
fn two_rows_whose_records_were_merged_are_both_set_aside() {
    let mut rig = Rig::companies("");
    rig.put_companies(2);
    rig.once();
    rig.sim.merge("companies", rig.id("companies", "k0"), rig.id("companies", "k1"));
    rig.put(["k0|A|10", "k1|B|11"]);
    rig.once();
    assert_eq!((rig.codes(), rig.sim.count("companies")), ("k0 duplicate_match, k1 duplicate_match".into(), 1));
}

#[test]
fn a_reject_is_tried_again_when_it_or_its_definition_changes_and_daily() {
    let mut rig = Rig::new("id|name|score", &COMPANIES.replace("score = \"score\"", "tier = \"score\""));
    rig.sim.add_property("companies", Property::new("tier", Kind::Enumeration).labelled_options(&[("g", "Gold")]));
    rig.put(["a|A|Silver", "b|B|Tin", "c|C|Lead"]);
    assert_eq!((rig.once(), rig.sim.calls().writes()), ("3 set aside".into(), 0));
    rig.put(["b|B|Gold"]);
    assert_eq!(rig.once(), "1 created");
    rig.sim.change_property("companies", "tier", |tier| tier.options.push(("s".into(), "Silver".into())));
    assert_eq!((rig.once(), rig.codes()), ("1 created, 1 set aside".into(), "c invalid_option".into()));
    assert_eq!(rig.once(), "");
    rig.sim.advance(Duration::from_hours(25));
    assert_eq!(rig.once(), "1 set aside");
}

#[test]
fn a_lifecycle_stage_that_cannot_go_back_is_shown() {
    for switches in [Switches::default(), Switches::all()] {
        let mut rig = Rig::on(
            account(Config::instant().switches(switches)),
            "id|email|name",
            &CONTACTS.replace("firstname", "lifecyclestage"),
        );
        rig.sim.create("contacts", &[("email", "a@example.com"), ("lifecyclestage", "customer")]);
        rig.put(["a|a@example.com|lead"]);
        assert_eq!(rig.once(), "1 set aside");
    }
}

#[test]
fn a_mapped_column_that_disappears_stops_the_sync_and_clears_nothing() {
    let mut rig = Rig::companies("");
    rig.put(["a|A|1"]);
    rig.once();
    rig.declare(&layout("rows", "id|name"));
    rig.put(["a|A"]);
    assert!(rig.try_once().unwrap_err().to_string().contains("has no column \"score\""));
    rig.declare(&layout("rows", "id|name|score"));
    rig.put(["a|A|1"]);
    assert_eq!((rig.once(), rig.sim.calls().writes()), ("1 unchanged".into(), 0));
}

#[test]
fn a_row_whose_value_moves_on_leaves_its_record_to_the_row_that_now_has_the_old_value() {
    let mut rig = Rig::new("id|email|name", CONTACTS);
    rig.put(["a|one@example.com|A", "b|two@example.com|B"]);
    rig.once();
    rig.put(["a|new@example.com|A", "b|one@example.com|B"]);
    assert_eq!((rig.once(), rig.codes()), ("1 created, 1 updated".into(), String::new()));
    assert_eq!(
        rig.table("contacts", "email|firstname"),
        ["new@example.com|A", "one@example.com|B", "two@example.com|B"]
    );
}
