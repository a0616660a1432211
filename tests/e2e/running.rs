//! How `run` starts and stops, what it refuses to run beside, and what it tells about itself.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use nix::sys::signal::Signal;
use serde_json::Value;
use spoke_simulator::{Config, Fault, Simulator, When};
use spoke_tests::truth::table_equals_account;
use spoke_tests::{Backend, Pipeline, Process, equal, wait_for};

const CONTACTS: &str =
    "[reader]\nobjects = [\"contacts\"]\npoll_interval = \"300ms\"\n[targets.local]\nurl = \"sqlite:crm.db\"\n";
const ONCE: &[&str] = &["run", "--once"];

fn contacts(backend: Backend) -> (Simulator, Pipeline) {
    let account = Simulator::start(Config::instant().records("contacts", 30));
    let pipeline = Pipeline::new(&account, backend, CONTACTS);
    (account, pipeline)
}

fn loaded(pipeline: &Pipeline, args: &[&str]) -> Process {
    let process = pipeline.start(args);
    pipeline.wait_for_rows("select count(*) from contacts", &[30]);
    process
}

fn status(pipeline: &Pipeline) -> Value {
    serde_json::from_str(&pipeline.run(&["status", "--json"]).exits(0).stdout).unwrap()
}

fn runs_alone(backend: Backend) {
    let (account, pipeline) = contacts(backend);
    let live = loaded(&pipeline, &["run"]);
    pipeline.run(ONCE).exits(1).says("already running");
    pipeline.run(&["run", "--once", "--dry-run"]).exits(0).says("Nothing was written");
    account.create("contacts", &[("email", "new@example.com")]);
    pipeline.wait_for_rows("select count(*) from contacts", &[31]);
    assert_eq!(status(&pipeline)["running"], true);

    live.kill();
    account.create("contacts", &[("email", "later@example.com")]);
    pipeline.run(ONCE).exits(0);
    table_equals_account(&pipeline, &account, "contacts").unwrap();
    let after = status(&pipeline);
    assert_eq!((&after["running"], after["processes"].as_array().unwrap().len()), (&false.into(), 1), "{after}");
}

#[test]
fn once_refuses_a_live_pipeline_and_follows_a_killed_one_embedded() {
    runs_alone(Backend::Embedded);
}

#[test]
fn once_refuses_a_live_pipeline_and_follows_a_killed_one_on_kafka() {
    runs_alone(Backend::kafka());
}

#[test]
fn a_second_run_on_one_folder_is_refused_and_ctrl_c_ends_the_first() {
    let (account, pipeline) = contacts(Backend::Embedded);
    let mut first = loaded(&pipeline, &["run"]);
    pipeline.run(&["run"]).exits(1).says("already running").says("hint: ");
    first.signal(Signal::SIGINT);
    first.wait().exits(0);
    table_equals_account(&pipeline, &account, "contacts").unwrap();
    pipeline.run(&["status"]).exits(0).says("stopped");
}

#[test]
fn a_single_run_that_is_stopped_early_does_not_claim_success() {
    let (account, pipeline) = contacts(Backend::Embedded);
    account.inject(Fault::Status(502), When::next(1000));
    let once = pipeline.start(ONCE);
    wait_for("a call", || equal(account.faults_injected() > 0, true));
    once.stop().exits(1).says("stopped before the run was complete");
}

#[test]
fn the_days_calls_add_up_across_runs() {
    let (account, pipeline) = contacts(Backend::Embedded);
    for _ in 0..3 {
        pipeline.run(ONCE).exits(0);
    }
    let spent =
        status(&pipeline)["budget"]["spent"].as_object().unwrap().values().filter_map(Value::as_u64).sum::<u64>();
    assert_eq!(spent, account.calls().total());

    let mut short = pipeline;
    short.hubspot += &format!("daily_calls = {spent}\n");
    short.configure(CONTACTS);
    account.reset_calls();
    short.run(ONCE).exits(1).says("daily_calls");
    assert_eq!(account.calls().total(), 1, "only the call that names the account is made");
}

#[test]
fn a_dry_run_leaves_no_trace_and_the_real_run_does_it_all() {
    let (_account, pipeline) = contacts(Backend::Embedded);
    let preview = pipeline.run(&["run", "--once", "--dry-run"]).exits(0);
    let words: Vec<_> = preview.stdout.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(words, ["contacts", "30", "0", "0", "0", "local"]);
    assert_eq!(std::fs::read_dir(pipeline.folder()).unwrap().count(), 1);
    pipeline.run(ONCE).exits(0).says("30 rows written");
}

#[test]
fn on_kafka_the_cache_can_be_placed_and_nothing_else_is_written() {
    let (_account, pipeline) = contacts(Backend::kafka());
    pipeline.configure("[reader]\nobjects = [\"contacts\"]\n");
    let cache = tempfile::tempdir().unwrap();
    pipeline.run(&["run", "--once", "--cache-dir", cache.path().to_str().unwrap()]).exits(0).says("30 events");
    assert_eq!(std::fs::read_dir(pipeline.folder()).unwrap().count(), 1);
    assert!(cache.path().join(&pipeline.name).is_dir());
}

#[test]
fn probes_and_metrics_hold_through_an_outage_of_hubspot() {
    let (account, pipeline) = contacts(Backend::Embedded);
    let process = loaded(&pipeline, &["run", "--listen", "127.0.0.1:0"]);
    let url = process.stderr().split("listening on ").nth(1).unwrap().split_whitespace().next().unwrap().to_owned();
    let get = |path: &str| {
        reqwest::blocking::get(format!("{url}{path}")).unwrap().error_for_status().unwrap().text().unwrap()
    };
    let shows =
        |line: &str| wait_for(line, || Some(get("/metrics")).filter(|text| !text.contains(line)).map_or(Ok(()), Err));
    shows("spoke_events_total{stream=\"contacts\",op=\"r\"} 30\n");
    shows("spoke_target_written_rows_total{target=\"local\"} 30\n");
    shows("spoke_source_poll_age_seconds{stream=\"contacts\"}");
    shows("spoke_hubspot_calls_total{lane=\"search\",status=\"200\"}");
    shows("\nspoke_budget_remaining_calls ");

    account.inject(Fault::Status(503), When::next(100_000));
    shows("spoke_problem{subject=\"hubspot\"");
    assert_eq!([get("/healthz"), get("/readyz")], ["alive\n", "ready\n"]);
    process.stop().exits(0);
}

/// A path and a body.
type Request = (String, Vec<u8>);

/// Stands in for an OTLP collector, and keeps what it is sent.
fn collector() -> (String, Arc<Mutex<Vec<Request>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, requests) = (format!("http://{}", listener.local_addr().unwrap()), Arc::new(Mutex::new(Vec::new())));
    let kept = requests.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().map(BufReader::new) {
            let head: Vec<_> = (&mut stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
            let mut body = vec![0; length.parse().unwrap()];
            stream.read_exact(&mut body).unwrap();
            kept.lock().unwrap().push((head[0].split(' ').nth(1).unwrap().to_owned(), body));
            stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n").unwrap();
        }
    });
    (url, requests)
}

/// The length-delimited fields of a protobuf message that have this number.
fn fields(mut message: &[u8], number: u64) -> Vec<&[u8]> {
    fn varint(bytes: &mut &[u8]) -> u64 {
        let used = bytes.split_off(..=bytes.iter().position(|byte| *byte < 0x80).unwrap()).unwrap();
        used.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7F))
    }
    let mut found = Vec::new();
    while !message.is_empty() {
        let tag = varint(&mut message);
        let length = match tag & 7 {
            0 => {
                varint(&mut message);
                0
            }
            1 => 8,
            2 => varint(&mut message),
            _ => 4,
        };
        let value = message.split_off(..length as usize).unwrap();
        found.extend((tag == number << 3 | 2).then_some(value));
    }
    found
}

#[test]
fn otlp_gets_the_metrics_and_one_trace_from_the_call_to_the_commit() {
    let ((account, mut pipeline), (url, requests)) = (contacts(Backend::kafka()), collector());
    pipeline.run(ONCE).exits(0);
    pipeline.env.push(("OTEL_EXPORTER_OTLP_ENDPOINT".into(), url));
    account.create("contacts", &[("email", "planted@example.com")]);
    pipeline.run(ONCE).exits(0).says("INFO started");

    let requests = requests.lock().unwrap();
    // Both signals nest their items as request, resource, scope.
    let items = |path: &str| -> Vec<&[u8]> {
        let resources = requests.iter().filter(|(to, _)| to == path).flat_map(|(_, body)| fields(body, 1));
        resources.flat_map(|resource| fields(resource, 2)).flat_map(|scope| fields(scope, 2)).collect()
    };
    assert!(items("/v1/metrics").iter().any(|metric| fields(metric, 1) == [b"spoke_events_total"]));
    let spans: Vec<_> = items("/v1/traces")
        .iter()
        .map(|span| (fields(span, 1)[0], String::from_utf8_lossy(fields(span, 5)[0])))
        .collect();
    let whole = |(trace, _): &(&[u8], _)| {
        let has = |stage: &&str| spans.iter().any(|(other, name)| other == trace && name.starts_with(stage));
        ["hubspot", "processor", "write"].iter().all(has)
    };
    assert!(spans.iter().any(whole), "{spans:x?}");
    for (_, body) in requests.iter() {
        let text = String::from_utf8_lossy(body);
        assert!(!text.contains("planted") && !text.contains(&account.token()));
    }
}
