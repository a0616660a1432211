use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use serde_json::json;
use spoke_simulator::{Config, Simulator};
use spoke_test_services::{install, output};
use spoke_tests::receiver::Receiver;
use spoke_tests::{Backend, Pipeline, Process, equal, wait_for};

const SECRET: &str = "whsec_c3Bva2UgdGVzdCBzaWduaW5nIGtleQ==";

fn account(contacts: usize) -> Simulator {
    Simulator::start(Config::instant().records("contacts", contacts))
}

fn pipeline(sim: &Simulator, backend: Backend, receiver: &Receiver, more: &str) -> Pipeline {
    let reader = "[reader]\nobjects = [\"contacts\"]\npoll_interval = \"200ms\"\n";
    let target = format!("[targets.hook]\nurl = \"{}/in\"\nstreams = [\"contacts\"]\n{more}\n", receiver.url);
    Pipeline::new(sim, backend, &[reader, Pipeline::TARGET, &target].concat())
}

#[test]
fn changes_after_the_load_are_posted_signed_and_their_replies_form_a_stream() {
    let (sim, receiver) = (account(20), Receiver::start(|_| (201, r#"{"data":{"id":77}}"#.into())));
    let more = format!("signing_secret = \"{SECRET}\"\nheaders = {{ X-Team = \"ops\" }}\nreply_id = \"/data/id\"");
    let pipeline = pipeline(&sim, Backend::Embedded, &receiver, &more);
    pipeline.run(&["run", "--once"]).exits(0);
    let id = sim.ids("contacts")[3];
    sim.edit("contacts", id, &[("city", "Tromsø")]);
    pipeline.run(&["run", "--once", "--dry-run"]).exits(0);
    assert_eq!(receiver.posted().len(), 0);

    pipeline.run(&["run", "--once"]).exits(0);
    let [posted] = &receiver.posted()[..] else { panic!("{:?}", receiver.posted()) };
    assert_eq!((&posted.json()["op"], &posted.json()["after"]["city"]), (&json!("u"), &json!("Tromsø")));
    assert_eq!(posted.headers["x-team"], "ops");
    let verify = "import json, sys, standardwebhooks as s
print(s.Webhook(sys.argv[1]).verify(sys.argv[2], json.loads(sys.argv[3]))['op'])";
    let arguments = [SECRET, str::from_utf8(&posted.body).unwrap(), &json!(posted.headers).to_string()];
    let python = install::python("webhooks", &["standardwebhooks"]);
    assert_eq!(output(Command::new(python).args(["-c", verify]).args(arguments)).trim(), "u");
    assert_eq!(pipeline.select("select key, status, reply_id from hook_replies").unwrap(), [format!("{id}|201|77")]);

    sim.erase("contacts", id);
    pipeline.run(&["run", "--once", "--sweep"]).exits(0);
    assert_eq!(receiver.posted()[1].json()["before"], json!({ "_id": id.to_string() }));
    assert_eq!(pipeline.select("select count(*) from hook_replies").unwrap(), ["0"]);
}

#[test]
fn a_row_says_which_values_are_cleared() {
    let (sim, receiver) = (account(2), Receiver::start(|_| (200, String::new())));
    let id = sim.ids("contacts")[0];
    sim.edit("contacts", id, &[("city", "Tromsø")]);
    let pipeline = pipeline(&sim, Backend::Embedded, &receiver, "body = \"row\"");
    pipeline.run(&["run", "--once"]).exits(0);
    sim.clear("contacts", id, "city");
    pipeline.run(&["run", "--once"]).exits(0);
    assert_eq!(receiver.posted()[0].json().get("city"), Some(&json!(null)));
}

#[test]
fn a_refused_row_is_set_aside_until_it_is_retried() {
    let (sim, strict) = (account(10), Arc::new(AtomicBool::new(true)));
    let (bad, refusing) = (sim.ids("contacts")[4].to_string(), strict.clone());
    let key = format!("contacts/{bad}");
    let receiver = Receiver::start(move |posted| match posted.json()["_id"] == bad && refusing.load(SeqCst) {
        true => (422, "no such plan".into()),
        false => (204, String::new()),
    });
    let pipeline = pipeline(&sim, Backend::Embedded, &receiver, "body = \"row\"\nsend_existing = true");
    pipeline.run(&["run", "--once"]).exits(3);
    assert_eq!(receiver.accepted().len(), 9);
    assert_eq!(
        pipeline.select("select key, code, value from rejects").unwrap(),
        [format!("{key}|http_422|no such plan")]
    );

    strict.store(false, SeqCst);
    pipeline.run(&["rejects", "--retry"]).exits(0);
    pipeline.run(&["run", "--once"]).exits(0);
    assert_eq!((receiver.accepted().len(), pipeline.select("select * from rejects").unwrap().len()), (10, 0));
}

#[test]
fn an_outage_holds_up_no_other_target_and_keeps_each_key_in_order() {
    let (sim, down) = (account(6), Arc::new(AtomicBool::new(true)));
    let (failing, calls) = (down.clone(), Arc::new(AtomicUsize::new(0)));
    let receiver = Receiver::start(move |_| match (failing.load(SeqCst), calls.fetch_add(1, SeqCst) % 7) {
        (true, 0) => (307, String::new()),
        (true, _) | (false, 0) => (503, "<html>".into()),
        (false, _) => (200, String::new()),
    });
    let pipeline = pipeline(&sim, Backend::kafka(), &receiver, "");
    let running = pipeline.start(&["run"]);
    pipeline.wait_for_rows("select count(*) from contacts", &[6]);
    wait_for("the target", || pipeline.select("select * from hook_replies"));
    for city in ["a", "b", "c"] {
        sim.edit_all("contacts", &sim.ids("contacts"), &[("city", city)]);
        pipeline.wait_for_rows("select distinct city from contacts", &[city]);
    }
    down.store(false, SeqCst);
    wait_for("every change", || equal(receiver.accepted().len(), 18));
    running.stop().exits(0);
    let mut cities = BTreeMap::<String, String>::new();
    for after in receiver.accepted().iter().map(|posted| posted.json()["after"].take()) {
        *cities.entry(after["_id"].to_string()).or_default() += after["city"].as_str().unwrap();
    }
    assert_eq!(cities.into_values().collect::<Vec<_>>(), ["abc"; 6]);
    assert!(receiver.posted().iter().all(|posted| posted.path == "/in"));
}

#[test]
fn a_crash_before_the_commit_repeats_requests_only_under_their_own_ids() {
    let (sim, receiver) = (account(30), Receiver::start(|_| (200, String::new())));
    let pipeline = pipeline(&sim, Backend::Embedded, &receiver, "send_existing = true\nrequests_per_second = 500");
    let mut crashing = pipeline.command(&["run", "--once"]);
    assert_eq!(Process::spawn(crashing.env("SPOKE_CRASH_AT", "http.after_send_before_commit")).wait().code, None);
    pipeline.run(&["run", "--once"]).exits(0);
    let posted = receiver.posted();
    let distinct: BTreeSet<_> = posted.iter().map(|posted| (&posted.headers["webhook-id"], &posted.body)).collect();
    assert!(posted.len() > 30 && distinct.len() == 30, "{} requests, {} distinct", posted.len(), distinct.len());
    pipeline.run(&["run", "--once"]).exits(0);
    assert_eq!(receiver.posted().len(), posted.len());
}

#[test]
fn a_target_that_names_no_streams_is_refused() {
    let pipeline = Pipeline::new(&account(0), Backend::Embedded, "[targets.hook]\nurl = \"http://127.0.0.1:9/\"\n");
    pipeline.run(&["run", "--once"]).exits(2).says("must name its streams");
}
