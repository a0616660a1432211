//! Values, property selection, masks, history and changing definitions.

use serde_json::json;
use spoke_log::read;
use spoke_proto::raw::Origin;
use spoke_proto::{ColumnType, ErrorKind};
use spoke_reader::Source;
use spoke_simulator::{Kind, Property};

use super::replica::What;
use super::rig::{DAY, HOUR, Rig, account, event};

const KEY: &str = "a key of some length";

fn deals(stream: serde_json::Value) -> serde_json::Value {
    json!({ "objects": ["deals"], "hash_key": KEY, "streams": { "deals": stream } })
}

#[tokio::test]
async fn values_are_typed_and_what_does_not_fit_is_kept_cases_8_9_11_12() {
    let mut rig = Rig::new(account(&[]), deals(json!({})));
    let cases = [
        (Kind::Number, "1234;5678;9098", None),
        (Kind::Bool, "true;false", None),
        (Kind::Number, "", None),
        (Kind::DateTime, "", None),
        (Kind::DateTime, "1743465600000", Some("2025-04-01T00:00:00.000Z")),
        (Kind::Date, "2022-03-25T11:08:03.459000+00:00", Some("2022-03-25")),
        (Kind::DateTime, "1633996800000.0", Some("2021-10-12T00:00:00.000Z")),
        (Kind::Number, "8.600000000000000477395900588817312382161617279052734375", Some("8.6")),
    ];
    let id = rig.sim.create("deals", &[]);
    for (at, (kind, text, _)) in cases.into_iter().enumerate() {
        rig.sim.add_property("deals", Property::new(&format!("case_{at}"), kind));
        rig.sim.edit("deals", id, &[(&format!("case_{at}"), text)]);
    }
    rig.poll().await;
    let row = rig.replica.row("deals", id).unwrap();
    for (at, (.., typed)) in cases.into_iter().enumerate() {
        assert_eq!(row.get(&format!("case_{at}")).as_deref(), typed, "case_{at}");
    }
    assert_eq!(row.unparsed().into_values().collect::<Vec<_>>(), ["1234;5678;9098", "true;false"]);
    assert_eq!(rig.ctx.board.snapshot().sources["deals"].unparsed, 1);
}

#[tokio::test]
async fn a_large_record_lands_and_an_oversized_one_is_set_aside_until_it_fits_case_36() {
    let mut rig = Rig::of("notes", 5).await;
    let (large, huge) = (rig.id("notes", 0), rig.id("notes", 1));
    rig.sim.edit("notes", large, &[("hs_note_body", &"x".repeat(2 << 20))]);
    rig.sim.edit("notes", huge, &[("hs_note_body", &"x".repeat(5 << 20))]);
    rig.two_polls().await;
    assert_eq!(rig.replica.value("notes", large, "hs_note_body").unwrap().len(), 2 << 20);
    let rejects: Vec<_> =
        rig.replica.rows("rejects").map(|row| (row.get("key").unwrap(), row.get("code").unwrap())).collect();
    assert_eq!(rejects, [(huge.to_string(), "too_large".to_owned())]);
    assert_eq!(rig.ctx.board.snapshot().sources["notes"].rejected, 1);

    rig.sim.archive("notes", huge);
    rig.two_polls().await;
    assert!(rig.replica.row("notes", huge).unwrap().is_archived());
    rig.sim.restore("notes", huge);
    rig.sim.edit("notes", huge, &[("hs_note_body", "short")]);
    rig.poll().await;
    assert_eq!((rig.replica.rows("rejects").count(), rig.ctx.board.snapshot().sources["notes"].rejected), (0, 0));
    rig.assert_equal("notes");
}

#[tokio::test]
async fn added_retyped_and_removed_properties_are_filled_in_for_existing_records() {
    let mut rig = Rig::of("deals", 120).await;
    rig.sim.archive("deals", rig.id("deals", 7));
    rig.two_polls().await;
    rig.sim.add_property("deals", Property::new("tier", Kind::Number).filled_with(&["1", "2"]));
    let events = rig.after(HOUR).await;
    assert!(events.len() > 50 && events.iter().all(|(.., what)| *what == What::Put(Origin::Backfill)));
    rig.assert_equal("deals");

    rig.sim.add_property("deals", Property::new("blank", Kind::String));
    assert_eq!(rig.after(HOUR).await, []);
    assert!(rig.replica.layouts["deals"].position("blank").is_some());

    rig.sim.retype_property("deals", "tier", Kind::String);
    assert_eq!(rig.after(HOUR).await.len(), events.len());
    let layout = &rig.replica.layouts["deals"];
    assert_eq!(layout.columns[layout.position("tier").unwrap()].ty, ColumnType::Text);

    rig.sim.remove_property("deals", "tier");
    assert_eq!(rig.after(HOUR).await.len(), events.len());
    assert!(rig.replica.layouts["deals"].position("tier").is_none() && rig.replica.needless.is_empty());
    rig.sim.recalculate("deals", rig.id("deals", 0), "hs_deal_score", "1.5");
    assert_eq!(rig.after(2 * DAY).await[0].2, What::Put(Origin::Recalculation));
}

#[tokio::test]
async fn a_run_that_finds_a_change_sees_a_new_property_at_once() {
    let mut rig = Rig::of("deals", 5).await;
    rig.stop().await;
    rig.sim.add_property("deals", Property::new("tier", Kind::String));
    let id = rig.id("deals", 0);
    rig.sim.edit("deals", id, &[("tier", "gold")]);
    assert_eq!(rig.poll().await, [event("deals", id, What::Put(Origin::Change))]);
    assert_eq!(rig.replica.value("deals", id, "tier").unwrap(), "gold");
}

#[tokio::test]
async fn properties_are_chosen_by_wildcard_and_sensitive_ones_only_when_asked_for() {
    let mut rig =
        Rig::new(account(&[("deals", 5)]), deals(json!({ "properties": ["deal*"], "exclude_properties": ["*type"] })));
    rig.sim.add_property("deals", Property::new("deal_secret", Kind::String).sensitive().filled_with(&["s"]));
    rig.sim.add_property("deals", Property::new("deal_top_secret", Kind::String).highly_sensitive());
    let columns = |rig: &Rig| Vec::from_iter(rig.replica.layouts["deals"].columns[9..].iter().map(|c| c.name.clone()));
    rig.poll().await;
    assert_eq!(columns(&rig), ["dealname", "dealstage"]);
    // Merges and the audit need properties that are not columns.
    rig.sim.merge("deals", rig.id("deals", 0), rig.id("deals", 1));
    rig.sim.erase("deals", rig.id("deals", 0));
    rig.two_polls().await;
    rig.assert_equal("deals");

    rig.change_settings(deals(json!({ "properties": ["deal_*", "Amount"], "sensitive": "sensitive" }))).await;
    rig.poll().await;
    assert_eq!(columns(&rig), ["amount", "deal_secret"]);
    rig.assert_equal("deals");

    rig.change_settings(deals(json!({ "hash": ["amont"] }))).await;
    let error = rig.try_after(HOUR).await.unwrap_err();
    assert!(error.is(ErrorKind::Settings) && error.message.contains("did you mean \"amount\""), "{error}");
}

#[tokio::test]
async fn nothing_of_a_dropped_or_hashed_column_reaches_the_log() {
    let mut rig = Rig::new(account(&[]), deals(json!({ "drop": ["dealname"], "hash": ["amount*"], "history": ["*"] })));
    let id = rig.sim.create("deals", &[("dealname", "PRIVATE name"), ("amount", "PRIVATE number"), ("dealstage", "x")]);
    rig.poll().await;
    let row = rig.replica.row("deals", id).unwrap();
    let digest = rig.settings.mask("deals").digest("PRIVATE number");
    assert_eq!((row.get("dealname"), row.get("amount"), row.unparsed().len()), (None, Some(digest), 0));
    assert!(rig.replica.rows("deals_property_history").any(|row| row.get("property").unwrap() == "dealstage"));
    let check = |message: spoke_log::Message| {
        assert!(!String::from_utf8_lossy(&message.value.unwrap()).contains("PRIVATE"));
        Ok(())
    };
    read::to_end(&*rig.ctx.log, &[rig.ctx.topics.raw().name], check).unwrap();

    let source = Source::open(&rig.client(), &rig.settings, "deals").await.unwrap();
    let rows = source.by_ids(&[id, id + 1]).await.unwrap();
    assert_eq!(source.layout(), &*rig.replica.layouts["deals"]);
    assert_eq!(
        rows.iter().map(|row| row.text(source.layout().position("amount").unwrap())).collect::<Vec<_>>(),
        [row.get("amount").as_deref()]
    );
}

#[tokio::test]
async fn history_gains_each_value_once_and_goes_with_a_later_mask_or_an_erasure() {
    let mut rig = Rig::loaded(account(&[]), deals(json!({ "history": ["dealstage", "amount"] }))).await;
    let id = rig.sim.create("deals", &[("dealstage", "first"), ("amount", "1")]);
    let values =
        |rig: &Rig| Vec::from_iter(rig.replica.rows("deals_property_history").map(|row| row.get("value").unwrap()));
    for stage in ["second", "third"] {
        rig.poll().await;
        rig.sim.edit("deals", id, &[("dealstage", stage)]);
    }
    rig.poll().await;
    assert_eq!(
        (values(&rig), rig.replica.needless.len()),
        (["1", "first", "second", "third"].map(String::from).into(), 0)
    );

    // In two steps, so that the mask alone has to set off the removal.
    rig.change_settings(deals(json!({ "history": ["dealstage"] }))).await;
    rig.poll().await;
    rig.change_settings(deals(json!({ "history": ["dealstage"], "drop": ["amount"] }))).await;
    rig.poll().await;
    assert_eq!(values(&rig), ["first", "second", "third"]);
    assert_eq!(rig.replica.value("deals", id, "amount"), None);
    rig.sim.erase("deals", id);
    rig.two_polls().await;
    assert!(values(&rig).is_empty());
}

#[tokio::test]
async fn an_object_with_too_many_properties_stops_alone_until_some_are_left_out() {
    let config = account(&[("deals", 1), ("notes", 1)]).properties("deals", 10_001);
    let mut rig = Rig::new(config, json!({ "objects": ["deals*", "notes"], "associations": [] }));
    let error = rig.try_after(HOUR).await.unwrap_err().to_string();
    assert!(error.contains("10000") && error.contains("exclude_properties"), "{error}");
    assert_eq!(Vec::from_iter(&rig.replica.loaded), ["notes"]);
    rig.change_settings(deals(json!({ "properties": ["deal*"] }))).await;
    rig.poll().await;
    rig.assert_equal("deals");
}
