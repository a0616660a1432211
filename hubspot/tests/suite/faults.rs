use std::time::{Duration, Instant};

use serde_json::{Value, json};
use spoke_hubspot::{Client, ClientOptions, HubSpotSettings, Outcome, Purpose, Request, paths};
use spoke_proto::ErrorKind;
use spoke_proto::settings::Interval;
use spoke_simulator::{Endpoint, Fault, When};

use crate::{account, command, eventually, first_page, service, settings, spawn_first_page};

fn create(email: &str) -> Request {
    let body = json!({ "inputs": [{ "properties": { "email": email } }] });
    Request::post(paths::BATCH_CREATE, &["contacts"]).json(&body).unrepeatable()
}

#[tokio::test]
async fn field_case_32_passing_faults_are_waited_out() {
    let sim = account(3);
    let client = service(&HubSpotSettings { timeout: Interval::seconds(3), ..settings(&sim) });
    let statuses = [520, 502, 477, 429, 423].map(Fault::Status);
    for fault in [Fault::HalfBody, Fault::Disconnect, Fault::LostReply, Fault::Hang].into_iter().chain(statuses) {
        sim.inject(fault, When::next(1).endpoint(Endpoint::List));
    }
    assert_eq!(first_page(&client, Purpose::Load).await.unwrap(), sim.ids("contacts"));
    assert_eq!((sim.faults_injected(), client.trouble()), (9, None));
}

#[tokio::test]
async fn a_lock_is_given_two_seconds() {
    let sim = account(1);
    sim.inject(Fault::Status(423), When::next(1).endpoint(Endpoint::List));
    let began = Instant::now();
    first_page(&command(&settings(&sim)), Purpose::Write).await.unwrap();
    assert!(began.elapsed() >= Duration::from_secs(2));
}

#[tokio::test]
async fn a_command_gives_up_where_a_service_goes_on_until_stopped() {
    let sim = account(1);
    sim.inject(Fault::Status(503), When::always().endpoint(Endpoint::List));
    let error = first_page(&command(&settings(&sim)), Purpose::Load).await.unwrap_err();
    assert!(error.is(ErrorKind::Transient) && error.to_string().contains("503"));
    assert_eq!(sim.reset_calls().endpoint(Endpoint::List), 7);

    let options = ClientOptions::default();
    let client = Client::new(&settings(&sim), options.clone()).unwrap();
    let call = spawn_first_page(&client, Purpose::Load);
    eventually(|| sim.calls().endpoint(Endpoint::List) > 8).await;
    assert!(client.trouble().is_some());
    options.stop.cancel();
    assert!(call.await.unwrap().unwrap_err().is(ErrorKind::Transient));
}

#[tokio::test]
async fn a_command_does_not_wait_out_a_move_between_data_centres() {
    let sim = account(1);
    sim.inject(Fault::RetryAfter(477, 86_400), When::always().endpoint(Endpoint::List));
    assert!(first_page(&command(&settings(&sim)), Purpose::Load).await.unwrap_err().to_string().contains("477"));
    assert_eq!(sim.calls().endpoint(Endpoint::List), 1);
}

#[tokio::test]
async fn an_unrepeatable_call_is_sent_again_only_if_it_surely_had_no_effect() {
    let sim = account(0);
    let client = service(&settings(&sim));
    for (n, fault) in [Fault::LostReply, Fault::HalfBody, Fault::StatusAfterEffect(502)].into_iter().enumerate() {
        sim.inject(fault, When::next(1).writes());
        let outcome = client.call::<Value>(Purpose::Write, &create(&format!("{n}@example.com"))).await.unwrap();
        assert!(matches!(outcome, Outcome::Unclear(_)), "{outcome:?}");
    }
    assert_eq!(sim.count("contacts"), 3);
    sim.inject(Fault::Status(429), When::next(1).writes());
    let outcome = client.call::<Value>(Purpose::Write, &create("last@example.com")).await.unwrap();
    assert!(matches!(outcome, Outcome::Done(_)));
    assert_eq!((sim.count("contacts"), sim.calls().writes()), (4, 5));
}

#[tokio::test]
async fn a_refusal_keeps_its_values_out_of_the_error() {
    let sim = account(0);
    let outcome = command(&settings(&sim)).call::<Value>(Purpose::Write, &create("marked-value")).await.unwrap();
    let Outcome::Refused(refusal) = outcome else { panic!("{outcome:?}") };
    assert_eq!((refusal.status, refusal.error.kind), (400, ErrorKind::Refused));
    assert!(refusal.body.message.contains("marked-value") && !refusal.error.to_string().contains("marked-value"));
}
