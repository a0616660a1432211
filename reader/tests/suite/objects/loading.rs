//! The three modes, and loads of every awkward kind.

use std::time::Duration;

use serde_json::json;
use spoke_proto::raw::Origin;
use spoke_proto::status::Phase;
use spoke_proto::{ErrorKind, time};
use spoke_reader::Source;
use spoke_simulator::{Config, Endpoint, Fault, IdLayout, Switches, When};

use super::replica::What;
use super::rig::{DAY, HOUR, MINUTE, Rig, account, event, spent};

#[tokio::test]
async fn a_load_sends_each_live_and_archived_record_once_whatever_the_cursors_are() {
    let cursors = ["", "list_refuses_invented_cursor", "list_ignores_invented_cursor", "list_descending"];
    for switch in cursors {
        let config = account(&[("notes", 1500)]).ids(IdLayout::Clustered);
        let mut rig =
            Rig::new(config.switches(Switches::from_names(|name| name == switch)), json!({ "objects": ["notes"] }));
        rig.sim.ids("notes").iter().step_by(10).for_each(|&id| rig.sim.archive("notes", id));
        let events = rig.poll().await;
        assert_eq!(events.len(), 1500, "{switch}");
        assert!(events.iter().all(|(.., what)| *what == What::Put(Origin::Load)) && rig.replica.needless.is_empty());
        assert!(rig.replica.loaded.contains("notes"));
        rig.assert_equal("notes");
        let status = &rig.ctx.board.snapshot().sources["notes"];
        assert_eq!((status.phase, status.loaded, status.expected), (Phase::Live, 1350, Some(1350)));
        assert!(status.last_poll_ms.is_some() && rig.replica.clock_ms > 0);

        let mut scanned = 0;
        let source = Source::open(&rig.client(), &rig.settings, "notes").await.unwrap();
        let count = |_| {
            scanned += 1;
            Ok(())
        };
        source.scan(count).await.unwrap();
        assert_eq!(scanned, 1350, "{switch}");
    }
}

#[tokio::test]
async fn an_interrupted_load_resumes_and_keeps_an_edit_made_behind_it_case_17() {
    let mut rig = Rig::new(account(&[("notes", 4000)]), json!({ "objects": ["notes"] }));
    rig.sim.inject(Fault::Hang, When::always().endpoint(Endpoint::List).after(20));
    let (sim, ctx) = (rig.sim.account(), rig.ctx.clone());
    rig.interrupt(|_| ctx.board.snapshot().sources.get("notes").is_some_and(|notes| notes.loaded >= 1500)).await;
    assert!(!rig.replica.loaded.contains("notes"));
    sim.clear_faults();
    // The later edit lies ahead of the load, so a cursor that took the largest time seen would pass the earlier one.
    sim.advance(HOUR);
    sim.edit("notes", rig.id("notes", 0), &[("hs_note_body", "behind")]);
    sim.advance(HOUR);
    sim.edit("notes", rig.id("notes", 3999), &[("hs_note_body", "ahead")]);
    sim.reset_calls();
    rig.after(HOUR).await;
    rig.assert_equal("notes");
    assert!(sim.calls().endpoint(Endpoint::List) < 40, "{:?}", sim.calls());
}

#[tokio::test]
async fn a_page_that_arrives_late_undoes_no_newer_change() {
    let config = Config::instant().records("deals", 5);
    let mut rig = Rig::loaded(config, json!({ "objects": ["deals"], "poll_interval": "50ms" })).await;
    rig.stop().await;
    let [edited, archived, erased] = [0, 1, 2].map(|position| rig.id("deals", position));
    let (release, released) = std::sync::mpsc::channel::<()>();
    rig.sim.after(When::next(1).endpoint(Endpoint::List), move |sim| {
        sim.edit("deals", edited, &[("dealname", "newer")]);
        sim.archive("deals", archived);
        sim.erase("deals", erased);
        _ = released.recv();
    });
    rig.ctx.sweep = true;
    let running = tokio::spawn(spoke_reader::run(rig.ctx.clone(), rig.client(), rig.settings.clone()));
    // These arrive while the sweep's page is held up, which also shows that a poll does not wait for a sweep.
    rig.eventually(|rig| rig.replica.events.len() == 3).await;
    let reads = rig.sim.calls().endpoint(Endpoint::BatchRead);
    drop(release);
    rig.eventually(|rig| rig.sim.calls().endpoint(Endpoint::BatchRead) >= reads + 3).await;
    rig.ctx.stop.cancel();
    running.await.unwrap().unwrap();
    rig.replica.catch_up(&rig.ctx);
    assert_eq!((rig.replica.events.len(), rig.replica.needless.len()), (3, 0));
    rig.assert_equal("deals");
}

#[tokio::test]
async fn a_poll_does_not_wait_for_the_load_of_another_object() {
    let config = Config::instant().records("deals", 5).records("notes", 5000);
    let mut rig = Rig::new(config, json!({ "objects": ["deals", "notes"], "poll_interval": "50ms" }));
    rig.sim.inject(Fault::Hang, When::always().endpoint(Endpoint::List).object("notes").after(3));
    let running = tokio::spawn(spoke_reader::run(rig.ctx.clone(), rig.client(), rig.settings.clone()));
    rig.eventually(|rig| rig.replica.loaded.contains("deals") && rig.sim.faults_injected() > 3).await;
    let id = rig.sim.create("deals", &[("dealname", "new")]);
    rig.eventually(|rig| rig.replica.row("deals", id).is_some()).await;
    assert_eq!(rig.ctx.board.snapshot().sources["notes"].phase, Phase::Loading);
    rig.ctx.stop.cancel();
    running.await.unwrap().unwrap();
}

#[tokio::test]
async fn every_property_arrives_when_the_names_overflow_a_url_case_13() {
    for (properties, short_url_limit) in [(2000, false), (400, true)] {
        let switches = Switches { short_url_limit, ..Switches::default() };
        let config = account(&[("deals", 110)]).properties("deals", properties).switches(switches);
        let mut rig = Rig::new(config, json!({ "objects": ["deals"] }));
        rig.poll().await;
        assert_eq!(rig.replica.layouts["deals"].columns.len(), 9 + properties);
        rig.assert_equal("deals");
        assert_eq!(rig.sim.calls().endpoint(Endpoint::BatchRead), 2);
    }
}

#[tokio::test]
async fn initial_mode_loads_and_then_calls_for_nothing() {
    let mut rig = Rig::new(account(&[("deals", 30)]), json!({ "objects": ["deals"], "mode": "initial" }));
    spoke_reader::run(rig.ctx.clone(), rig.client(), rig.settings.clone()).await.unwrap();
    assert_eq!(rig.ctx.board.snapshot().sources["deals"].phase, Phase::Done);
    rig.sim.reset_calls();
    rig.sim.edit("deals", rig.id("deals", 0), &[("dealname", "later")]);
    assert_eq!(rig.after(2 * DAY).await.len(), 30);
    assert_eq!(spent(&rig.sim.calls()), 0);

    rig.change_settings(json!({ "objects": ["deals"] })).await;
    assert_eq!(rig.poll().await, [event("deals", rig.id("deals", 0), What::Put(Origin::Change))]);
}

#[tokio::test]
async fn incremental_mode_sends_changes_from_the_given_time_and_their_archives() {
    let mut rig = Rig::new(account(&[("deals", 30)]), json!({}));
    let [before, since, later] = [0, 1, 2].map(|position| rig.id("deals", position));
    rig.sim.advance(DAY);
    rig.sim.edit("deals", before, &[("dealname", "a")]);
    rig.sim.advance(MINUTE);
    let start = time::iso(rig.sim.now()).to_string();
    rig.sim.edit("deals", since, &[("dealname", "b")]);
    rig.change_settings(json!({ "objects": ["deals"], "mode": "incremental", "since": start })).await;
    assert_eq!(rig.after(HOUR).await, [event("deals", since, What::Put(Origin::Change))]);
    assert!(rig.replica.loaded.contains("deals"));

    rig.sim.edit("deals", later, &[("dealname", "c")]);
    rig.sim.archive("deals", since);
    rig.sim.archive("deals", before);
    assert_eq!(rig.two_polls().await.len(), 2);
    assert!(rig.replica.row("deals", since).unwrap().is_archived());
    rig.sim.erase("deals", later);
    assert_eq!(rig.after(DAY).await, [event("deals", later, What::Erased)]);
}

#[tokio::test]
async fn a_history_window_holds_recent_records_until_it_is_widened() {
    let settings = |window| json!({ "objects": ["deals"], "streams": { "deals": window } });
    let mut rig = Rig::new(account(&[("deals", 30)]), settings(json!({ "changed_since": "7d" })));
    for days in [30, 10, 5] {
        rig.sim.advance(days * DAY);
        rig.sim.edit("deals", rig.id("deals", days as usize - 1), &[("dealname", "recent")]);
    }
    assert_eq!(rig.poll().await.len(), 2);
    rig.change_settings(settings(json!({ "changed_since": "20d" }))).await;
    assert_eq!(rig.poll().await, [event("deals", rig.id("deals", 29), What::Put(Origin::Load))]);
    rig.change_settings(settings(json!({}))).await;
    let events = rig.poll().await;
    assert!(events.len() == 27 && events.iter().all(|(.., what)| *what == What::Put(Origin::Load)));
    rig.sim.erase("deals", rig.id("deals", 0));
    rig.two_polls().await;
    rig.assert_equal("deals");
}

#[tokio::test]
async fn a_load_waits_for_its_hours_and_polls_do_not() {
    let config = Config { start: time::parse_time("2027-03-03T12:00:00-05:00"), ..account(&[("deals", 30)]) };
    let mut rig = Rig::new(config, json!({ "objects": ["deals"], "load_hours": "22:00-06:00" }));
    assert_eq!(rig.after(9 * HOUR).await, []);
    assert_eq!(rig.ctx.board.snapshot().sources["deals"].phase, Phase::Waiting);
    assert_eq!(rig.after(2 * HOUR).await.len(), 30);
    rig.sim.edit("deals", rig.id("deals", 0), &[("dealname", "by day")]);
    assert_eq!(rig.after(12 * HOUR).await.len(), 1);
}

#[tokio::test]
async fn the_default_is_all_that_the_token_may_read_and_a_new_custom_object_joins() {
    let switches = Switches { marketing_events_unsearchable: true, ..Switches::default() };
    let config = account(&[("contacts", 3), ("marketing_events", 3), ("cars", 3)]).switches(switches);
    let mut rig = Rig::new(config, json!({}));
    rig.sim.forbid("tickets");
    assert_eq!(rig.poll().await.len(), 9);
    let status = rig.ctx.board.snapshot();
    assert!(status.problems.is_empty() && !status.sources.contains_key("tickets"));
    assert!(!rig.replica.layouts.contains_key("tickets") && rig.replica.loaded.contains("notes_to_deals"));

    rig.sim.add_custom_object("boats", Vec::new());
    rig.sim.create("boats", &[]);
    rig.sim.touch("marketing_events", rig.id("marketing_events", 0));
    rig.sim.archive("marketing_events", rig.id("marketing_events", 1));
    assert_eq!(rig.after(15 * MINUTE).await.len(), 3);
    ["contacts", "marketing_events", "p_cars", "p_boats"].into_iter().for_each(|object| rig.assert_equal(object));
}

#[tokio::test]
async fn a_lost_scope_is_named_stops_one_object_and_deletes_nothing_case_28() {
    let config = account(&[("contacts", 5), ("tickets", 5)]);
    let mut rig = Rig::loaded(config, json!({ "objects": ["contacts", "tickets"] })).await;
    rig.sim.forbid("tickets");
    rig.sim.edit("contacts", rig.id("contacts", 0), &[("firstname", "Ada")]);
    let error = rig.try_after(2 * DAY).await.unwrap_err();
    assert!(error.is(ErrorKind::Denied) && error.to_string().contains("crm.objects.tickets.read"), "{error}");
    assert_eq!(rig.replica.events.len(), 1);
    assert_eq!(rig.ctx.board.snapshot().sources["tickets"].phase, Phase::Failing);

    rig.change_settings(json!({ "objects": ["contacts", "tick*"] })).await;
    rig.after(Duration::ZERO).await;
    assert!(rig.ctx.board.snapshot().problems.contains_key("reader.tickets"));
    rig.sim.allow("tickets");
    assert_eq!(rig.after(HOUR).await, []);
    let status = rig.ctx.board.snapshot();
    assert!(status.problems.is_empty() && status.sources["tickets"].phase == Phase::Live);
    rig.assert_equal("tickets");
}

#[tokio::test]
async fn odd_answers_and_an_expiring_token_cost_a_load_nothing_cases_27_and_32() {
    let mut rig = Rig::new(account(&[("notes", 700)]), json!({ "objects": ["notes"] }));
    rig.hubspot.token = None;
    rig.hubspot.client_id = Some(spoke_simulator::CLIENT_ID.to_owned());
    rig.hubspot.client_secret = Some(spoke_proto::settings::Secret::new(spoke_simulator::CLIENT_SECRET));
    rig.hubspot.refresh_token = Some(spoke_proto::settings::Secret::new(&rig.sim.refresh_token()));
    rig.sim.inject(Fault::Status(429), When::next(1).endpoint(Endpoint::Token));
    for fault in [Fault::Status(520), Fault::Status(477), Fault::HalfBody, Fault::ExpireToken] {
        rig.sim.inject(fault, When::next(1).endpoint(Endpoint::List).after(1));
    }
    assert_eq!(rig.poll().await.len(), 700);
    assert_eq!((rig.sim.faults_injected(), rig.replica.needless.len()), (5, 0));
}
