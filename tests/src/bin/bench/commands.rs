//! Everything else that users call, on a tiny account and on larger ones, with few properties and with many.

use std::time::Instant;

use spoke_simulator::{Churn, Config, Simulator};
use spoke_test_services::free_port;
use spoke_tests::{Backend, Pipeline, wait_for};

use crate::meter::{Usage, report};
use crate::{Bench, contacts_with};

const ONCE: &[&str] = &["run", "--once"];
const JOIN: &str =
    "select l.to_id, count(*) from contacts c join contacts_to_companies l on l.from_id = c._id group by 1";

pub fn all(bench: &Bench) {
    let sizes = [(10_000, 50), (100_000, 50), (2_000, 2_000), (20_000, 2_000)];
    let sizes = sizes.map(|(contacts, properties)| (bench.size(contacts), properties));
    let embedded = [(100, 50)].into_iter().chain(sizes).map(|size| (size, false));
    for ((contacts, properties), on_kafka) in embedded.chain([(sizes[0], true), (sizes[1], true)]) {
        let (backend, log) = if on_kafka { (Backend::kafka(), "Kafka") } else { (Backend::Embedded, "Embedded") };
        let sim = Simulator::start(bench.account(Config::instant(), contacts).properties("contacts", properties));
        let pipeline = Pipeline::new(&sim, backend, &contacts_with(&["contacts:companies"]));
        let account = format!("{log}, {contacts} contacts of {properties} properties");
        commands(bench, &sim, &pipeline, &account);
        console(&pipeline, &account);
    }
}

fn commands(bench: &Bench, sim: &Simulator, pipeline: &Pipeline, account: &str) {
    let time = |what: &str, args: &[&str]| report(format!("{account}: {what}"), Usage::of_spoke(pipeline, args));
    time("load", ONCE);
    time("idle run", ONCE);
    time("check", &["check"]);
    time("status", &["status"]);
    time("tail", &["tail", "contacts", "--no-follow"]);
    time("tail of everything", &["tail", "contacts", "--no-follow", "--from-beginning"]);
    time("query, filter", &["query", "select _id, email from contacts where email like 'a%'"]);
    time("query, totals", &["query", "select lifecyclestage, count(*) from contacts group by 1"]);
    time("query, join", &["query", JOIN]);
    time("verify", &["verify"]);
    time("sweep", &["run", "--once", "--sweep"]);
    for (what, name) in [("resync of the stream", "contacts"), ("resync of the target", "local")] {
        pipeline.run(&["resync", name]).exits(0);
        time(what, ONCE);
    }
    Churn::new(sim, bench.seed).objects(&["contacts"]).steps(100);
    time("dry run of 100 changes", &["run", "--once", "--dry-run"]);
    time("run of 100 changes", ONCE);
}

fn console(pipeline: &Pipeline, account: &str) {
    let address = format!("127.0.0.1:{}", free_port());
    let process = pipeline.start(&["run", "--listen", &address]);
    let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    let get = |path: &str| client.get(format!("http://{address}/{path}")).send()?.error_for_status()?.bytes();
    wait_for("the console", || get("api/overview"));
    let times = ["api/overview", "api/streams/contacts", "api/rejects", "metrics"].map(|path| {
        let began = Instant::now();
        get(path).unwrap();
        format!("{path} {:.0?}", began.elapsed())
    });
    report(format!("{account}: console"), times.join(", "));
    process.stop().exits(0);
}
