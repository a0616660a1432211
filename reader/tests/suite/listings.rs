use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;
use spoke_hubspot::{Client, ClientOptions, HubSpotSettings, ObjectType};
use spoke_log::{StageContext, send_command};
use spoke_proto::command::Action;
use spoke_proto::raw::Origin;
use spoke_proto::settings::Interval;
use spoke_proto::{ErrorKind, Result};
use spoke_reader::listing::{self, ListingPlan, Selected};
use spoke_reader::{Mode, StreamSettings};
use spoke_simulator::{Config, Endpoint, Fault, Listing, Simulator, Switches, When};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::sent::{Sent, eventually, texts};

const HOUR: Duration = Duration::from_hours(1);

struct Bench {
    sim: Simulator,
    ctx: StageContext,
    plan: ListingPlan,
    runtime: Runtime,
    _folder: TempDir,
}

impl Bench {
    fn new(names: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let selected = |name: &&str| Selected { name: (*name).to_owned(), explicit: true };
        let objects = ["contacts", "deals", "tickets"].map(|name| ObjectType::named(name).unwrap()).into();
        Self {
            sim: Simulator::start(Config { marketing: true, ..Config::instant() }.records("contacts", 600)),
            ctx: StageContext::embedded(folder.path()).unwrap(),
            plan: ListingPlan { streams: names.iter().map(selected).collect(), objects, ..ListingPlan::default() },
            runtime: Runtime::new().unwrap(),
            _folder: folder,
        }
    }

    fn client(&self, once: bool) -> Client {
        let mut settings = HubSpotSettings::with_token(&self.sim.url(), &self.sim.token());
        settings.retry.min_delay = Interval(Duration::from_millis(1));
        Client::new(&settings, ClientOptions { once, ..ClientOptions::default() }).unwrap()
    }

    /// A `run --once` in a new process.
    fn run(&self) -> Result<()> {
        let ctx = StageContext { once: true, ..self.ctx.clone() };
        self.runtime.block_on(listing::run(ctx, self.client(true), self.plan.clone()))
    }

    fn run_after(&self, time: Duration) {
        self.sim.advance(time);
        self.run().unwrap();
    }

    fn sent(&self, stream: &str) -> Sent {
        Sent::of(&self.ctx, stream)
    }

    fn resync(&self, stream: &str) -> String {
        send_command(&*self.ctx.log, &self.ctx.topics, Action::ResyncStream { stream: stream.into() }).unwrap()
    }
}

#[test]
fn every_listing_loads_at_the_predicted_cost_and_a_second_read_sends_nothing() {
    let names: Vec<_> = listing::names().collect();
    let bench = Bench::new(&names);
    let list = bench.sim.add_list("All", "contacts");
    bench.sim.add_members(&list, &bench.sim.ids("contacts"));
    let client = bench.client(true);
    let estimates = bench.runtime.block_on(listing::estimate(&client, &bench.plan)).unwrap();
    bench.sim.reset_calls();
    bench.run().unwrap();
    assert_eq!(estimates.iter().map(|estimate| estimate.load_calls).sum::<u64>() + 1, bench.sim.calls().total());
    bench.run_after(25 * HOUR);
    for estimate in &estimates {
        let (name, sent, mut read) = (&estimate.name, bench.sent(&estimate.name), BTreeMap::new());
        let mut keep = |row| {
            read.insert(estimate.layout.key_of(&row), texts(&estimate.layout, &row));
            Ok(())
        };
        assert!(bench.runtime.block_on(listing::read_rows(&client, &bench.plan, name, &mut keep)).unwrap());
        assert!(sent.loaded && !read.is_empty() && sent.rows == read, "{name}");
        assert_eq!((sent.puts.len(), Some(read.len() as u64)), (read.len(), estimate.rows), "{name}");
        assert!(read.values().all(|row| !row.contains_key("_unparsed")), "{name}");
    }
    use Listing::*;
    let kinds = [
        ("owners", Owners),
        ("pipelines", Pipelines),
        ("lists", Lists),
        ("forms", Forms),
        ("form_submissions", FormSubmissions),
        ("email_events", EmailEvents),
        ("subscription_changes", SubscriptionChanges),
        ("email_campaigns", EmailCampaigns),
        ("marketing_emails", MarketingEmails),
        ("marketing_campaigns", MarketingCampaigns),
        ("workflows", Workflows),
    ];
    for (name, kind) in kinds {
        assert_eq!(bench.sent(name).rows.len(), bench.sim.items(kind).len(), "{name}");
    }
    assert_eq!(bench.sent("list_memberships").column("list_id").iter().filter(|id| **id == list).count(), 600);
    assert!(bench.sent("rejects").rows.is_empty());
}

#[test]
fn a_whole_listing_is_read_when_due_and_sends_changes_and_removals() {
    let bench = Bench::new(&["owners"]);
    bench.run().unwrap();
    let ids = bench.sim.item_ids(Listing::Owners);
    bench.sim.change_item(Listing::Owners, &ids[0], json!({ "archived": true }));
    bench.sim.remove_item(Listing::Owners, &ids[1]);
    bench.sim.reset_calls();
    bench.run_after(HOUR / 2);
    assert_eq!(bench.sim.calls().endpoint(Endpoint::Owners), 0);
    bench.run_after(HOUR);
    let sent = bench.sent("owners");
    assert_eq!((&sent.puts[ids.len()..], &sent.removes[..]), (&[(ids[0].clone(), Origin::Change)][..], &ids[1..2]));
    assert!(sent.rows[&ids[0]]["archived"] == "true" && sent.rows[&ids[0]].contains_key("user_id"));
}

#[test]
fn a_run_from_cron_that_is_a_minute_early_still_reads_a_listing() {
    let bench = Bench::new(&["owners"]);
    bench.run().unwrap();
    bench.sim.remove_item(Listing::Owners, &bench.sim.item_ids(Listing::Owners)[0]);
    bench.run_after(HOUR - HOUR / 60);
    assert_eq!(bench.sent("owners").removes.len(), 1);
}

#[test]
fn a_row_that_moves_between_pages_or_a_read_that_breaks_off_removes_nothing() {
    let bench = Bench::new(&["owners"]);
    bench.run().unwrap();
    let former = bench.sim.item_ids(Listing::Owners).pop().unwrap();
    bench.sim.before(When::next(1).after(1).endpoint(Endpoint::Owners), move |account| {
        account.change_item(Listing::Owners, &former, json!({ "archived": false }));
    });
    bench.run_after(2 * HOUR);
    bench.sim.inject(Fault::Status(502), When::always().after(1).endpoint(Endpoint::Owners));
    bench.sim.advance(2 * HOUR);
    assert!(bench.run().unwrap_err().is(ErrorKind::Transient));
    let sent = bench.sent("owners");
    assert!(sent.removes.is_empty() && !sent.column("archived").contains(&"true"));
}

#[test]
fn members_leave_with_their_list_and_a_round_goes_on_where_it_stopped() {
    let bench = Bench::new(&["list_memberships"]);
    let lists = bench.sim.item_ids(Listing::Lists);
    bench.sim.inject(Fault::Status(502), When::always().after(1).endpoint(Endpoint::Memberships));
    assert!(bench.run().is_err());
    bench.sim.clear_faults();
    bench.sim.reset_calls();
    bench.run().unwrap();
    assert_eq!(bench.sim.calls().endpoint(Endpoint::Memberships), 1);
    bench.sim.remove_item(Listing::Lists, &lists[0]);
    bench.sim.remove_members(&lists[1], &bench.sim.members(&lists[1])[..5]);
    bench.run_after(25 * HOUR);
    let mut members: Vec<u64> =
        bench.sent("list_memberships").column("record_id").iter().map(|id| id.parse().unwrap()).collect();
    members.sort_unstable();
    assert_eq!(members, bench.sim.members(&lists[1]));
}

#[test]
fn late_events_arrive_once_in_either_order() {
    for email_events_oldest_first in [false, true] {
        let bench = Bench::new(&["email_events", "form_submissions"]);
        bench.sim.set_switches(Switches { email_events_oldest_first, ..Switches::default() });
        let kinds = [Listing::EmailEvents, Listing::FormSubmissions];
        (0..1100).for_each(|_| _ = bench.sim.add_item(Listing::EmailEvents, json!({})));
        for (kind, minutes) in kinds.into_iter().flat_map(|kind| [(kind, 0), (kind, 40), (kind, 600)]) {
            bench.sim.add_item(kind, json!({ "_visibleAt": bench.sim.now() + minutes * 60_000 }));
        }
        let missing = || {
            let sent = ["email_events", "form_submissions"].map(|name| bench.sent(name));
            assert!(sent.iter().all(|sent| sent.puts.len() == sent.rows.len()));
            [0, 1].map(|at| bench.sim.items(kinds[at]).len() - sent[at].rows.len())
        };
        bench.run_after(HOUR / 6);
        assert_eq!(missing(), [2, 2]);
        bench.run_after(HOUR + HOUR / 6);
        bench.run_after(2 * HOUR);
        assert_eq!(missing(), [1, 1]);
        bench.run_after(24 * HOUR);
        bench.run_after(24 * HOUR);
        assert_eq!(missing(), [0, 0]);
        assert_eq!(bench.sent("email_events").puts.last().unwrap().1, Origin::Change);
    }
}

#[test]
fn incremental_mode_begins_at_the_first_run_and_masks_apply() {
    let mut bench = Bench::new(&["email_events"]);
    bench.plan.settings.mode = Mode::Incremental;
    let masked = StreamSettings { drop: vec!["recipient".into()], ..StreamSettings::default() };
    bench.plan.settings.streams.insert("email_events".into(), masked);
    bench.run().unwrap();
    let id = bench.sim.add_item(Listing::EmailEvents, json!({}));
    bench.run_after(HOUR);
    let sent = bench.sent("email_events");
    assert_eq!((sent.column("id"), sent.column("recipient")), (vec![&*id], vec![""]));
}

#[test]
fn a_missing_scope_is_named_deletes_nothing_and_fails_only_a_named_listing() {
    let mut bench = Bench::new(&["owners", "forms", "properties"]);
    bench.sim.revoke_scope("forms");
    let error = bench.run().unwrap_err();
    assert!(error.is(ErrorKind::Denied) && error.hint.unwrap().contains("scope forms"));
    assert!(bench.sent("owners").loaded && bench.sent("forms").layout.is_none());

    let properties = bench.sent("properties").rows;
    bench.plan.streams[1].explicit = false;
    bench.sim.forbid("tickets");
    bench.run_after(25 * HOUR);
    bench.resync("properties");
    bench.run().unwrap();
    assert!(bench.sent("properties").rows == properties);
}

#[test]
fn stored_listings_refuse_another_account() {
    let mut bench = Bench::new(&["owners"]);
    bench.run().unwrap();
    bench.sim = Simulator::start(Config { account_id: 42, ..Config::instant() });
    bench.sim.advance(2 * HOUR);
    assert!(bench.run().unwrap_err().message.contains("account 42"));
    assert_eq!(bench.sim.calls().endpoint(Endpoint::Owners), 0);
}

#[test]
fn a_service_follows_changes_and_resyncs_while_another_listing_hangs() {
    let mut bench = Bench::new(&["workflows", "owners"]);
    let often = StreamSettings { poll_interval: Some("300ms".parse().unwrap()), ..StreamSettings::default() };
    bench.plan.settings.streams.insert("owners".into(), often);
    bench.sim.inject(Fault::Hang, When::always().endpoint(Endpoint::Workflows));
    let service = bench.runtime.spawn(listing::run(bench.ctx.clone(), bench.client(false), bench.plan.clone()));
    eventually(|| bench.sent("owners").loaded);
    let id = bench.sim.add_item(Listing::Owners, json!({}));
    eventually(|| bench.sent("owners").rows.contains_key(&id));
    let command = bench.resync("owners");
    eventually(|| bench.ctx.board.snapshot().commands.iter().any(|done| done.id == command && done.error.is_none()));
    let sent = bench.sent("owners");
    assert_eq!((sent.loads, sent.puts.len()), (2, 2 * sent.rows.len()));
    bench.ctx.stop.cancel();
    bench.runtime.block_on(service).unwrap().unwrap();
}
