//! Faults that people reported in other tools that write to HubSpot.

use serde_json::json;
use spoke_proto::ErrorKind;
use spoke_simulator::{Config, IndexLag, Kind, Property, Switches};

use super::rig::{COMPANIES, CONTACTS, Rig, account, layout};

fn either_way(test: impl Fn(spoke_simulator::Simulator)) {
    [Switches::default(), Switches::all()]
        .into_iter()
        .for_each(|switches| test(account(Config::instant().switches(switches))));
}

#[test]
fn one_bad_row_does_not_fail_its_batch() {
    either_way(|sim| {
        let mut rig = Rig::on(sim, "id|email|name", CONTACTS);
        rig.put((0..99).map(|n| format!("k{n}|p{n}@example.com|Pat")));
        rig.put(["bad|a@example.con|Ann"]);
        assert_eq!(rig.once(), "99 created, 1 set aside");
        let reject = &rig.rejects()["bad"];
        assert_eq!((&*reject.source, &*reject.code), ("syncs.s", "invalid_email"));
        assert_eq!((reject.column.as_deref(), reject.value.as_deref()), (Some("email"), Some("a@example.con")));
        assert_eq!(rig.sim.count("contacts"), 99);
        assert!(rig.sim.calls().writes() <= 3);
    });
}

#[test]
fn two_events_for_one_record_are_folded_and_the_latest_wins() {
    let mut rig = Rig::new("id", &COMPANIES.replace("\"rows\"", "\"changes\""));
    rig.declare(&layout("changes", "event|id|name|score").append_only());
    ["e1|a|Acme|1", "e2|a|Acme|2"].into_iter().for_each(|row| rig.put_into("changes", row));
    assert_eq!(rig.once(), "1 created");
    rig.put_into("changes", "e3|a|Acme|3");
    assert_eq!(rig.once(), "1 updated");
    assert_eq!(rig.table("companies", "wid|score"), ["a|3"]);
}

#[test]
fn a_record_id_is_sent_without_id_property_and_a_domain_cannot_upsert() {
    let mut rig = Rig::new("id|name|score", &COMPANIES.replace("upsert", "update").replace("\"wid\"", "\"_id\""));
    let id = rig.sim.create("companies", &[("name", "Old")]);
    rig.put([format!("{id}|New|1")]);
    assert_eq!(rig.once(), "1 updated");
    assert_eq!(
        rig.written(),
        [json!({ "id": id.to_string(), "objectWriteTraceId": "0", "properties": { "name": "New", "score": "1" } })]
    );

    rig.settings = COMPANIES.replace("\"wid\"", "\"domain\"");
    let error = rig.try_once().unwrap_err();
    assert!(error.is(ErrorKind::Settings) && error.to_string().contains("does not have unique values"), "{error}");
    assert_eq!(rig.sim.calls().writes(), 0);
}

#[test]
fn a_lagging_index_and_a_second_address_make_no_duplicate() {
    for field in ["\"name\"", "{ column = \"name\", write = \"if_empty\" }"] {
        either_way(|sim| {
            sim.set_index_lag(IndexLag::fixed(std::time::Duration::from_secs(3600)));
            let mut rig = Rig::on(sim, "id|email|name", &CONTACTS.replace("\"name\"", field));
            let [a, b, _] =
                ["a", "b", "c"].map(|it| rig.sim.create("contacts", &[("email", &format!("{it}@example.com"))]));
            rig.sim.merge("contacts", a, b);
            rig.put(["1|B@example.com|Bea", "2|c@example.com|Cy"]);
            assert_eq!(rig.once(), "2 updated");
            assert_eq!(rig.table("contacts", "email|firstname"), ["a@example.com|Bea", "c@example.com|Cy"]);
        });
    }
}

#[test]
fn values_go_in_the_form_that_hubspot_takes() {
    let fields = "{ name = \"name\", paying = \"paying\", renewal = \"renewal\", score = \"score\" }";
    let mut rig =
        Rig::new("id|name|score|paying|renewal", &COMPANIES.replace("{ name = \"name\", score = \"score\" }", fields));
    rig.sim.add_property("companies", Property::new("paying", Kind::Bool));
    rig.sim.add_property("companies", Property::new("renewal", Kind::Date));
    rig.put(["a|A|5|1|2024-05-01T15:00:00Z", "b|B|5|True|", "c|C|5|perhaps|"]);
    assert_eq!((rig.once(), rig.codes()), ("2 created, 1 set aside".into(), "c invalid_boolean".into()));
    assert_eq!(rig.written()[0]["properties"]["renewal"], "2024-05-01");
    rig.put(["a|A||1|2024-05-01"]);
    assert_eq!(rig.once(), "1 updated");
    assert_eq!(rig.written()[0]["properties"], json!({ "score": "" }));
    assert_eq!(rig.table("companies", "score|paying"), ["5|true", "|true"]);
}

#[test]
fn rows_that_were_all_refused_are_shown_and_can_be_sent_again() {
    let mut rig = Rig::companies("");
    rig.sim.add_property("companies", Property::new("region", Kind::String));
    rig.sim.require_property_when("companies", "region", ("score", "1"));
    rig.put((0..10).map(|n| format!("k{n}|Company|1")));
    assert_eq!(rig.once(), "10 set aside");
    assert!(
        rig.rejects().values().all(|reject| reject.code.starts_with("missing_") && reject.reason.contains("region"))
    );
    assert_eq!((rig.once(), rig.status().rejected), (String::new(), 10));
    rig.retry();
    assert_eq!(rig.once(), "10 set aside");

    rig.settings = rig.settings.replace("score = \"score\"", "score = \"score\", region = { value = \"EU\" }");
    assert_eq!((rig.once(), rig.codes(), rig.status().rejected), ("10 created".into(), String::new(), 0));
}

#[test]
fn results_beside_errors_are_matched_by_key() {
    either_way(|sim| {
        let mut rig = Rig::on(sim, "id|name|score", &COMPANIES.replace("upsert", "update"));
        for n in (0..20).step_by(2) {
            rig.sim.create("companies", &[("name", "Old"), ("wid", &format!("k{n}"))]);
        }
        rig.put_companies(20);
        assert_eq!(rig.once(), "10 updated, 10 set aside");
        assert!(
            rig.rejects()
                .values()
                .all(|reject| reject.code == "no_match" && reject.key[1..].parse::<u8>().unwrap() % 2 == 1)
        );
        rig.put(["k4|Company 4|44"]);
        assert_eq!(rig.once(), "1 updated, 10 set aside");
        assert_eq!(rig.sim.record("companies", rig.id("companies", "k4")).get("score"), Some("44"));
    });
}
