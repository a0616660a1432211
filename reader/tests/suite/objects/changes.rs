//! Each kind of change, alone.

use std::time::Duration;

use serde_json::json;
use spoke_proto::raw::Origin;
use spoke_simulator::{Endpoint, Fault, IndexLag, MergeMode, Switches, When};

use super::replica::What;
use super::rig::{DAY, HOUR, MINUTE, Rig, account, event, scaled};

const CHANGE: What = What::Put(Origin::Change);

#[tokio::test]
async fn an_edit_and_a_cleared_field_of_a_contact_arrive_once_cases_10_and_21() {
    let mut rig = Rig::of("contacts", 20).await;
    let id = rig.id("contacts", 3);
    rig.sim.edit("contacts", id, &[("firstname", "Ada")]);
    assert_eq!(rig.poll().await, [event("contacts", id, CHANGE)]);
    rig.sim.clear("contacts", id, "firstname");
    assert_eq!(rig.poll().await, [event("contacts", id, CHANGE)]);
    assert_eq!(rig.replica.value("contacts", id, "firstname"), None);
    // Meanwhile the time in a stage, which is computed at read time, has moved on for every contact.
    assert_eq!((rig.after(2 * DAY).await, rig.replica.needless.len()), (vec![], 0));
}

#[tokio::test]
async fn a_change_that_the_index_shows_late_arrives_case_18() {
    let mut rig = Rig::of("deals", 20).await;
    let (late, prompt) = (rig.id("deals", 1), rig.id("deals", 2));
    rig.sim.set_index_lag(IndexLag::fixed(50 * MINUTE));
    rig.sim.edit("deals", late, &[("dealname", "A")]);
    rig.sim.advance(Duration::from_secs(5));
    rig.sim.set_index_lag(IndexLag::fixed(3 * MINUTE));
    rig.sim.edit("deals", prompt, &[("dealname", "B")]);
    let mut events = Vec::new();
    for _ in 0..61 {
        events.extend(rig.poll().await);
    }
    assert_eq!(events, [event("deals", prompt, CHANGE), event("deals", late, CHANGE)]);
    assert_eq!(rig.sim.calls().endpoint(Endpoint::BatchRead), 2);
}

#[tokio::test]
async fn a_row_that_leaves_the_results_between_pages_hides_no_other_case_19() {
    let mut rig = Rig::of("notes", 400).await;
    let ids = rig.sim.ids("notes");
    rig.sim.edit_all("notes", &ids, &[("hs_note_body", "edited")]);
    rig.sim.before(When::next(1).endpoint(Endpoint::Search).after(1), move |sim| sim.archive("notes", ids[5]));
    rig.two_polls().await;
    rig.assert_equal("notes");
}

#[tokio::test]
async fn more_changes_than_the_search_cap_in_one_millisecond_arrive_once_across_a_restart_cases_31_33_34() {
    let count = scaled(10_100, 25_000);
    let settings = json!({ "objects": ["notes"], "streams": { "notes": { "properties": ["hs_note_body"] } } });
    let mut rig = Rig::loaded(account(&[("notes", count)]), settings).await;
    rig.sim.advance(DAY / 100);
    rig.sim.edit_all("notes", &rig.sim.ids("notes"), &[("hs_note_body", "month end")]);
    rig.sim.inject(Fault::Hang, When::always().endpoint(Endpoint::BatchRead).after(60));
    let sim = rig.sim.account();
    rig.interrupt(|_| sim.faults_injected() >= 4).await;
    rig.sim.clear_faults();
    rig.sim.reset_calls();
    let before = rig.replica.events.len();
    assert_eq!((rig.poll().await.len(), rig.replica.needless.len()), (count, 0));
    assert!(rig.sim.calls().endpoint(Endpoint::Search) as usize <= (count - before) / 200 + 10);
}

#[tokio::test]
async fn a_recalculation_arrives_with_the_sweep_case_20() {
    let mut rig = Rig::of("deals", 450).await;
    let id = rig.id("deals", 449);
    rig.sim.recalculate("deals", id, "hs_deal_score", "2");
    assert_eq!(rig.after(12 * HOUR).await, []);
    let half = rig.sim.calls().endpoint(Endpoint::List);
    assert!((1..5).contains(&half), "the sweep rolls: {half} of 5 pages in half a day");
    rig.stop().await;
    assert_eq!(rig.after(12 * HOUR + MINUTE).await, [event("deals", id, What::Put(Origin::Recalculation))]);
    assert_eq!(rig.sim.calls().endpoint(Endpoint::List), 5);

    rig.sim.recalculate("deals", id, "hs_deal_score", "3");
    rig.stop().await;
    rig.ctx.sweep = true;
    assert_eq!(rig.poll().await.len(), 1);
}

#[tokio::test]
async fn archives_restores_and_erasures_arrive_within_two_polls_with_or_without_a_bin_case_22() {
    for (object, restore_keeps_modified) in [("deals", false), ("meetings", true), ("p_cars", true)] {
        let switches = Switches { restore_keeps_modified, custom_bin_unlisted: true, ..Switches::default() };
        let config = account(&[(object.trim_start_matches("p_"), 500)]).switches(switches);
        let mut rig = Rig::loaded(config, json!({ "objects": [object] })).await;
        let id = rig.id(object, 321);
        rig.sim.archive(object, id);
        assert_eq!(rig.two_polls().await, [event(object, id, CHANGE)]);
        rig.assert_equal(object);
        rig.sim.restore(object, id);
        assert_eq!(rig.two_polls().await, [event(object, id, CHANGE)]);
        rig.assert_equal(object);
        rig.sim.erase(object, id);
        assert_eq!(rig.two_polls().await, [event(object, id, What::Erased)]);
    }
}

#[tokio::test]
async fn so_does_the_deletion_of_a_record_too_young_for_the_audit() {
    let mut rig = Rig::of("deals", 5).await;
    let id = rig.sim.create("deals", &[("dealname", "by mistake")]);
    rig.poll().await;
    rig.sim.erase("deals", id);
    assert_eq!(rig.poll().await, [event("deals", id, What::Erased)]);
}

#[tokio::test]
async fn a_record_that_leaves_the_bin_early_was_erased_and_one_that_expires_was_not() {
    let mut rig = Rig::of("deals", 5).await;
    let (erased, expires) = (rig.id("deals", 0), rig.id("deals", 1));
    [erased, expires].into_iter().for_each(|id| rig.sim.archive("deals", id));
    rig.two_polls().await;
    rig.sim.erase("deals", erased);
    assert_eq!(rig.after(HOUR).await, [event("deals", erased, What::Erased)]);
    assert_eq!([rig.after(91 * DAY).await, rig.after(2 * DAY).await].concat(), []);
    assert!(rig.replica.row("deals", expires).unwrap().is_archived());
}

#[tokio::test]
async fn merges_and_chains_of_them_flag_their_losers_cases_29_and_30() {
    let awkward = ["merge_lists_own_id", "merge_forgets_ancestors", "merge_losers_in_bin"];
    for switches in [Switches::default(), Switches::from_names(|name| awkward.contains(&name))] {
        let config = account(&[("contacts", 20)]).switches(switches);
        let mut rig = Rig::loaded(config, json!({ "objects": ["contacts"] })).await;
        let ids = rig.sim.ids("contacts");
        rig.sim.merge_with("contacts", ids[0], ids[1], MergeMode::KeepPrimary);
        let merged = event("contacts", ids[1], What::MergedInto(ids[0].to_string()));
        assert_eq!(rig.poll().await, [event("contacts", ids[0], CHANGE), merged]);

        let unseen = rig.sim.merge_with("contacts", ids[0], ids[2], MergeMode::NewId);
        let last = rig.sim.merge_with("contacts", ids[3], unseen, MergeMode::NewId);
        let events = [rig.two_polls().await, rig.after(2 * DAY).await].concat();
        assert!(events.iter().all(|(.., what)| *what != What::Erased));
        assert!(ids[..4].iter().all(|id| rig.replica.survivor("contacts", *id) == last));
        assert!(rig.replica.rows("contacts").all(|row| !row.is_archived()));
        rig.assert_equal("contacts");

        rig.sim.erase("contacts", last);
        rig.two_polls().await;
        assert_eq!(rig.replica.rows("contacts").count(), 16);
    }
}

#[tokio::test]
async fn an_index_that_is_behind_is_explained_once_and_hides_no_later_deletion() {
    let mut rig = Rig::of("deals", 2000).await;
    let (archived, erased) = (rig.id("deals", 10), rig.id("deals", 1500));
    rig.sim.set_index_lag(IndexLag::fixed(30 * DAY));
    rig.sim.archive("deals", archived);
    assert_eq!(rig.after(DAY).await, [event("deals", archived, CHANGE)]);
    rig.after(10 * MINUTE).await;
    rig.after(10 * MINUTE).await;
    rig.sim.reset_calls();
    rig.poll().await;
    assert_eq!(rig.sim.calls().endpoint(Endpoint::Search), 2);

    rig.sim.set_index_lag(IndexLag::NONE);
    rig.sim.erase("deals", erased);
    assert_eq!(rig.two_polls().await, [event("deals", erased, What::Erased)]);
}
