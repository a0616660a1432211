use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use reqwest::Method;
use serde_json::json;
use spoke_simulator::{Config, Endpoint, Fault, Simulator, When};

use crate::http::{CONTACTS, Hub, contacts, ids};

#[test]
fn faults_take_their_turns_on_matching_calls() {
    let hub = Hub::new(contacts(1));
    hub.inject(Fault::Status(502), When::next(1).object("contacts"));
    hub.inject(Fault::RetryAfter(477, 60), When::next(1).endpoint(Endpoint::List).object("0-1"));
    assert_eq!(hub.get("/crm/objects/2026-09/deals").status, 200);
    assert!(hub.get(CONTACTS).text.starts_with("<html>"));
    assert_eq!(hub.get(CONTACTS).header("retry-after"), Some("60"));
    assert_eq!((hub.get(CONTACTS).status, hub.faults_injected()), (200, 2));
}

#[test]
fn a_rate_is_drawn_from_the_seed() {
    let statuses = || {
        let hub = Hub::new(contacts(1));
        hub.inject(Fault::Status(503), When::rate(0.5));
        (0..20).map(|_| hub.get(CONTACTS).status).collect::<Vec<_>>()
    };
    let first = statuses();
    assert!(first.contains(&200) && first.contains(&503));
    assert_eq!(first, statuses());
}

#[test]
fn a_broken_connection_may_or_may_not_have_written() {
    let hub = Hub::new(Config::instant());
    let create = || hub.request(Method::POST, CONTACTS).json(&json!({ "properties": {} }));
    hub.inject(Fault::Disconnect, When::next(1).writes());
    assert!(create().send().is_err());
    assert_eq!(hub.count("contacts"), 0);
    hub.inject(Fault::LostReply, When::next(1));
    assert!(create().send().is_err());
    hub.inject(Fault::HalfBody, When::next(1));
    assert!(create().send().unwrap().text().is_err());
    hub.inject(Fault::Hang, When::next(1));
    assert!(create().timeout(Duration::from_millis(200)).send().unwrap_err().is_timeout());
    assert_eq!(hub.count("contacts"), 2);
}

#[test]
fn hooks_change_the_account_between_pages_and_under_a_reply() {
    let hub = Hub::new(contacts(4));
    hub.after(When::next(1), |account| account.archive("contacts", 1));
    hub.before(When::next(1).after(1), |account| account.archive("contacts", 3));
    assert_eq!(ids(&hub.all(&format!("{CONTACTS}?limit=2"))), [1, 2, 4]);
    assert_eq!(hub.ids("contacts"), [2, 4]);
}

#[tokio::test]
async fn it_starts_and_stops_inside_a_runtime_and_compresses() {
    let simulator = Simulator::start(contacts(10));
    let address = simulator.url().replace("http://", "");
    let mut stream = TcpStream::connect(&address).unwrap();
    let head = format!("Authorization: Bearer {}\r\nAccept-Encoding: gzip\r\nConnection: close", simulator.token());
    write!(stream, "GET {CONTACTS} HTTP/1.1\r\nHost: {address}\r\n{head}\r\n\r\n").unwrap();
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply).unwrap();
    assert!(String::from_utf8_lossy(&reply).contains("content-encoding: gzip"));

    let mut idle = TcpStream::connect(&address).unwrap();
    drop(simulator);
    assert_eq!(idle.read(&mut [0]).unwrap_or(0), 0);
}
