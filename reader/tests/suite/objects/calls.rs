//! What reading costs, as the simulator counts it.

use std::time::Duration;

use serde_json::json;
use spoke_hubspot::ObjectType;
use spoke_proto::time::parse_time;
use spoke_simulator::{ChangeKind, Churn, Config, Endpoint, IdLayout, IndexLag, Kind, Property};

use super::replica::What;
use super::rig::{DAY, HOUR, MINUTE, Rig, account, event, scaled, spent};

#[track_caller]
fn assert_near(predicted: u64, counted: u64) {
    println!("predicted {predicted}, counted {counted}");
    assert!(predicted.abs_diff(counted) * 100 <= counted * 15, "predicted {predicted}, counted {counted}");
}

#[tokio::test]
async fn ten_thousand_contacts_with_links_load_in_150_calls_as_predicted() {
    let config = account(&[("contacts", 10_000), ("companies", 500), ("deals", 500)]).ids(IdLayout::Clustered);
    let settings = json!({
        "objects": ["contacts"],
        "associations": ["contacts:companies", "contacts:deals"],
        "streams": { "contacts": { "properties": ["email"] } },
    });
    let mut rig = Rig::new(config, settings);
    let plan = spoke_reader::plan(&rig.client(), &rig.settings).await.unwrap();
    let streams: Vec<_> = plan.streams.iter().map(|stream| (&*stream.name, stream.rows)).collect();
    assert_eq!(streams, [("contacts", Some(10_000)), ("contacts_to_companies", None), ("contacts_to_deals", None)]);
    rig.sim.reset_calls();
    rig.poll().await;
    assert!(rig.sim.calls().total() <= 150, "{:?}", rig.sim.calls());
    assert_near(plan.load_calls(), rig.sim.calls().total());
    assert_eq!(rig.replica.rows("contacts").count(), 10_000);
    rig.assert_links_equal("contacts", "companies");
}

#[tokio::test]
async fn an_idle_poll_costs_two_calls_an_object_also_after_a_restart() {
    let config = account(&[("contacts", 50), ("companies", 50), ("meetings", 50)]);
    let mut rig = Rig::loaded(config, json!({ "objects": ["contacts", "companies", "meetings"] })).await;
    for restart in [false, true, false] {
        if restart {
            rig.stop().await;
        }
        rig.poll().await;
        assert_eq!(spent(&rig.sim.reset_calls()), 6);
    }
}

#[tokio::test]
async fn one_erased_record_among_a_million_is_found_in_30_calls() {
    let count = scaled(8_000, 1_000_000);
    let settings = json!({
        "objects": ["notes"],
        "full_sweep": "1000d",
        "streams": { "notes": { "properties": ["hs_object_id"] } },
    });
    let mut rig = Rig::loaded(account(&[("notes", count)]).ids(IdLayout::Clustered), settings).await;
    for position in [0, count / 3, count - 3] {
        let id = rig.id("notes", position);
        rig.sim.erase("notes", id);
        assert_eq!(rig.poll().await, [event("notes", id, What::Erased)]);
        let calls = spent(&rig.sim.reset_calls());
        println!("{calls} calls among {count}");
        // Each doubling of the records takes one more.
        assert!(calls <= 30 - u64::from((1_000_000 / count).ilog2()), "{calls}");
    }
}

#[tokio::test]
async fn steady_creates_set_off_no_bisection() {
    let config = account(&[("deals", 1000)]).index_lag(IndexLag::up_to(2 * MINUTE));
    let mut rig = Rig::loaded(config, json!({ "objects": ["deals"] })).await;
    for _ in 0..30 {
        for _ in 0..4 {
            rig.sim.create("deals", &[("dealname", "new")]);
            rig.sim.advance(MINUTE / 4);
        }
        rig.after(Duration::ZERO).await;
        assert!(rig.sim.reset_calls().endpoint(Endpoint::Search) <= 2);
    }
}

#[tokio::test]
async fn a_day_of_new_contacts_with_the_usual_links_costs_as_predicted() {
    let objects = ["contacts", "deals", "notes", "calls"];
    let config = account(&objects.map(|object| (object, 5)));
    let mut rig = Rig::loaded(config, json!({ "objects": objects, "poll_interval": "20m" })).await;
    for _ in 0..72 {
        for _ in 0..3 {
            rig.sim.create("contacts", &[("firstname", "New")]);
        }
        rig.after(20 * MINUTE).await;
    }
    let calls = spent(&rig.sim.calls());
    assert_near(spoke_reader::plan(&rig.client(), &rig.settings).await.unwrap().daily_calls(), calls);
}

#[tokio::test]
async fn while_the_budget_is_short_new_properties_share_one_backfill_a_day() {
    let start = parse_time("2027-03-03T01:00:00-05:00");
    let mut rig = Rig::new(Config { start, ..account(&[("notes", 2000)]) }, json!({ "objects": ["notes"] }));
    rig.hubspot.daily_calls = Some(150);
    rig.poll().await;
    let id = rig.id("notes", 0);
    // Twelve backfills would take 250 calls.
    for hour in 0..12 {
        rig.sim.add_property("notes", Property::new(&format!("new_{hour}"), Kind::Number).filled_with(&["1"]));
        rig.sim.edit("notes", id, &[("hs_note_body", &hour.to_string())]);
        rig.after(HOUR + HOUR / 2).await;
        assert_eq!(rig.replica.value("notes", id, "hs_note_body"), Some(hour.to_string()));
    }
    let filled = |rig: &Rig, column| rig.replica.rows("notes").any(|row| row.get(column).is_some());
    assert!(filled(&rig, "new_0") && !filled(&rig, "new_11"));
    rig.after(DAY).await;
    assert!(filled(&rig, "new_11"));
    rig.assert_equal("notes");
}

/// A day of 20 objects, one association, a million records and 50,000 edits. The small one has a fifth of the objects
/// and a tenth of the polls, and so a fiftieth of the calls.
struct Day {
    rig: Rig,
    objects: Vec<String>,
    churn: Churn,
}

impl Day {
    fn share(calls: u64) -> u64 {
        calls / scaled(50, 1)
    }

    async fn loaded() -> Self {
        let searchable = ObjectType::standard().map(|kind| kind.name).filter(|name| name != "marketing_events");
        let objects: Vec<_> = searchable.take(scaled(4, 20)).collect();
        let (records, each) = (scaled(2_500, 1_000_000), scaled(50, 2_000));
        let counts = objects
            .iter()
            .map(|name| (&**name, if name == "contacts" { records - each * (objects.len() - 1) } else { each }));
        // The first step of each day then comes just after the account's midnight.
        let start = parse_time(scaled("2027-03-03T22:50:05-05:00", "2027-03-03T22:59:05-05:00"));
        let config = Config { start, keep_requests: 0, ..account(&Vec::from_iter(counts)) };
        let settings =
            json!({ "objects": objects, "associations": ["contacts:companies"], "poll_interval": scaled("10m", "1m") });
        let mut rig = Rig::loaded(config.index_lag(IndexLag::REALISTIC), settings).await;
        rig.after(HOUR).await;
        let churn = Churn::new(&rig.sim, 1).kinds(&[ChangeKind::Edit]);
        Self { rig, objects, churn }
    }

    /// Returns the calls that it took.
    async fn pass(&mut self) -> u64 {
        let step = self.rig.settings.poll_interval.0;
        let (steps, edits) = ((DAY.as_secs() / step.as_secs()) as usize, Self::share(50_000) as usize);
        self.rig.sim.reset_calls();
        for done in 0..steps {
            self.churn.steps(edits * (done + 1) / steps - edits * done / steps);
            let outcome = self.rig.try_after(step).await;
            assert!(
                outcome.is_ok() || done >= steps * 47 / 48,
                "the budget ran out early, at step {done}: {outcome:?}"
            );
            self.rig.replica.events.clear();
        }
        spent(&self.rig.sim.reset_calls())
    }

    async fn assert_converges(&mut self) {
        // What the index showed late is found by an audit, and a busy object has one only at every second poll.
        self.rig.after(2 * HOUR).await;
        self.rig.after(2 * HOUR).await;
        self.objects.iter().for_each(|object| self.rig.assert_equal(object));
        assert_eq!(self.rig.replica.needless, []);
    }
}

#[tokio::test]
async fn a_busy_day_stays_under_120_000_calls_as_predicted_and_under_25_000_when_told_to() {
    let mut day = Day::loaded().await;
    let calls = day.pass().await;
    assert!(calls < Day::share(120_000), "{calls}");
    assert_near(spoke_reader::plan(&day.rig.client(), &day.rig.settings).await.unwrap().daily_calls(), calls);

    day.rig.stop().await;
    // The rig's own call at each step counts against the budget too.
    let steps = DAY.as_secs() / day.rig.settings.poll_interval.0.as_secs();
    day.rig.hubspot.daily_calls = Some(Day::share(25_000) + scaled(steps, 0));
    let calls = day.pass().await;
    println!("{calls} calls within the budget");
    assert!(calls <= Day::share(25_000) + scaled(5, 0), "{calls}");
    day.assert_converges().await;
}
