use std::time::Duration;

use futures::future::try_join_all;
use spoke_hubspot::{HubSpotSettings, Purpose, Search};
use spoke_proto::ErrorKind;
use spoke_simulator::{Config, Endpoint, Limits, Simulator};

use crate::{account, command, eventually, first_page, object, service, settings, spawn_first_page};

fn professional() -> Simulator {
    Simulator::start(Config::instant().records("contacts", 1).limits(Limits::PROFESSIONAL))
}

#[tokio::test]
async fn a_load_past_the_window_is_never_refused_and_a_poll_overtakes_it() {
    let sim = professional();
    let client = service(&settings(&sim));
    let load: Vec<_> = (0..230).map(|_| spawn_first_page(&client, Purpose::Load)).collect();
    eventually(|| sim.calls().endpoint(Endpoint::List) >= 180).await;
    first_page(&client, Purpose::Poll).await.unwrap();
    assert!(sim.calls().endpoint(Endpoint::List) < 230);
    assert!(try_join_all(load).await.unwrap().iter().all(Result::is_ok));
    assert_eq!(sim.calls().status(429), 0);
}

#[tokio::test]
async fn what_others_spend_of_the_window_is_left_to_them() {
    let sim = professional();
    sim.spend_window(160);
    let client = service(&settings(&sim));
    try_join_all((0..40).map(|_| first_page(&client, Purpose::Load))).await.unwrap();
    assert_eq!(sim.calls().status(429), 0);
}

#[tokio::test]
async fn searches_leave_other_apps_one_in_five() {
    let sim = Simulator::start(Config::instant().limits(Limits { searches_per_second: 4, ..Limits::PROFESSIONAL }));
    let (client, contacts, search) = (service(&settings(&sim)), object("contacts"), Search::default());
    try_join_all((0..10).map(|_| client.search(Purpose::Poll, &contacts, &search, |_| ()))).await.unwrap();
    assert_eq!((sim.calls().endpoint(Endpoint::Search), sim.calls().status(429)), (10, 0));
}

#[tokio::test]
async fn a_daily_429_says_so_and_waits_for_the_accounts_midnight() {
    let sim = Simulator::start(Config { start: Some(1_800_000_000_000), ..Config::instant().records("contacts", 1) });
    let client = service(&settings(&sim));
    client.account().await.unwrap();
    assert_eq!(client.budget().resets_ms, sim.next_midnight());
    sim.exhaust_daily_quota();
    let call = spawn_first_page(&client, Purpose::Poll);
    eventually(|| client.trouble().is_some_and(|error| error.to_string().contains("midnight"))).await;
    sim.advance(Duration::from_millis((sim.next_midnight() - sim.now()) as u64));
    assert_eq!(call.await.unwrap().unwrap().len(), 1);
    assert_eq!((sim.calls().status(429), client.trouble()), (1, None));
}

#[tokio::test]
async fn the_days_calls_are_counted_across_a_restart() {
    let sim = Simulator::start(Config { start: Some(1_800_000_000_000), ..Config::instant() });
    let settings = HubSpotSettings { daily_calls: Some(12), ..settings(&sim) };
    let first = command(&settings);
    try_join_all((0..4).map(|_| first_page(&first, Purpose::Poll))).await.unwrap();
    let second = command(&settings);
    second.hear("first", &first.budget());
    let results = futures::future::join_all((0..20).map(|_| first_page(&second, Purpose::Poll))).await;
    let error = results.into_iter().find_map(Result::err).unwrap();
    assert!(error.is(ErrorKind::Transient) && error.hint.unwrap().contains("daily_calls"));
    assert_eq!((sim.calls().total(), second.budget().spent_elsewhere), (12, 5));
}

#[tokio::test]
async fn the_last_tenth_of_the_accounts_day_is_left() {
    let config = Config { start: Some(1_800_000_000_000), ..Config::instant() };
    let sim = Simulator::start(config.limits(Limits { daily: 1000, ..Limits::UNLIMITED }));
    sim.spend_daily(890);
    let client = command(&settings(&sim));
    while first_page(&client, Purpose::Poll).await.is_ok() {}
    assert_eq!(sim.calls().total(), 10);
}

#[tokio::test]
async fn the_clock_is_hubspots_and_a_load_waits_for_its_hours() {
    let sim = account(0);
    sim.advance(Duration::from_hours(24 * 400));
    let client = service(&settings(&sim));
    client.account().await.unwrap();
    assert!((sim.now() - 60_000..=sim.now()).contains(&client.now_ms()));
    let hour = (sim.now() / 3_600_000 + 3) % 24;
    let hours = format!("{hour}:00-{hour}:59 UTC").parse().unwrap();
    let opens_ms = client.closed_until(&hours).unwrap();
    sim.advance(Duration::from_millis((opens_ms - sim.now()) as u64));
    client.wait_for_hours(&hours).await.unwrap();
    assert!(client.now_ms() >= opens_ms);
    assert_eq!(sim.calls().total(), 1);
}
