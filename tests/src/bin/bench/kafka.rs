//! The three stages as three processes on Kafka, with Avro and a schema registry.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use spoke_simulator::{Config, Endpoint, IndexLag, Simulator};
use spoke_test_services::registry;
use spoke_tests::{Backend, Pipeline, Service};

use crate::meter::{Usage, report, seconds_until};
use crate::{Bench, contacts_with, load};

const POLL_SECONDS: u64 = 2;
const EDITS: usize = 500;
const EDIT_GAP: Duration = Duration::from_millis(50);

fn pipeline(sim: &Simulator, sections: &str) -> Pipeline {
    let mut pipeline = load::within_limits(sim, Backend::kafka(), sections);
    pipeline.kafka = format!("schema_registry = {:?}\nformat = \"avro\"", registry::url());
    pipeline.configure(sections);
    pipeline
}

fn start(pipeline: &Pipeline) -> [Service<'_>; 3] {
    ["reader", "processor", "writer"].map(|stage| Service::start(pipeline, stage))
}

fn wait_for_table(pipeline: &Pipeline, sim: &Simulator, object: &str) {
    pipeline.wait_for_rows(&format!("select count(*) from {object}_all"), &[sim.count(object)]);
}

pub fn stages(bench: &Bench) {
    for contacts in [100_000, 1_000_000].map(|contacts| bench.size(contacts)) {
        let sim = Simulator::start(bench.account(Config::instant(), contacts));
        let pipeline = pipeline(&sim, &contacts_with(&[]).replace("[reader]", "[reader]\npoll_interval = \"1s\""));
        let (began, services) = (Instant::now(), start(&pipeline));
        wait_for_table(&pipeline, &sim, "contacts");
        let used = services.each_ref().map(|service| (service.stage(), Usage::so_far(&service.process, began)));
        let what = format!("Kafka, {contacts} contacts");
        used.iter().for_each(|(stage, usage)| report(format!("{what}, {stage}"), usage));
        let cpu: f64 = used.iter().map(|(_, usage)| usage.cpu_ms_each(contacts)).sum();
        report(&what, format!("{cpu:.3} ms of CPU a record"));

        let [mut reader, _processor, _writer] = services;
        report(format!("{what}, warm restart"), format!("polls after {:.2} s", restart(&sim, &mut reader)));
        reader.lose_volume();
        let cold = restart(&sim, &mut reader);
        report(
            format!("{what}, cold restart"),
            format!("polls after {cold:.2} s: {:.0} records a second", contacts as f64 / cold),
        );
    }
}

/// Seconds from starting the reader to its first search. It is first stopped for long enough that a poll is due.
fn restart(sim: &Simulator, reader: &mut Service) -> f64 {
    reader.process.signal(nix::sys::signal::Signal::SIGTERM);
    seconds_until(|| reader.process.exited().is_some());
    std::thread::sleep(Duration::from_secs(2));
    sim.reset_calls();
    reader.restart();
    seconds_until(|| sim.calls().endpoint(Endpoint::Search) > 0)
}

/// Deals are edited while contacts load, then while nothing else runs, then while contacts are swept.
pub fn latency(bench: &Bench) {
    let account = bench.account(Config::realistic(), bench.size(80_000)).records("deals", EDITS);
    let sim = Simulator::start(account.index_lag(IndexLag::NONE));
    let settings = |sweep: &str| {
        format!(
            "[reader]\nobjects = [\"contacts\", \"deals\"]\nassociations = []\npoll_interval = \"{POLL_SECONDS}s\"\n\
             [reader.streams.contacts]\npoll_interval = \"1m\"\nfull_sweep = \"{sweep}\"\n{}",
            Pipeline::TARGET
        )
    };
    let pipeline = pipeline(&sim, &settings("24h"));
    let [mut reader, _processor, _writer] = start(&pipeline);
    wait_for_table(&pipeline, &sim, "deals");
    time_edits(&sim, &pipeline, "during a load");
    wait_for_table(&pipeline, &sim, "contacts");
    time_edits(&sim, &pipeline, "alone");
    pipeline.configure(&settings("1m"));
    restart(&sim, &mut reader);
    seconds_until(|| sim.calls().endpoint(Endpoint::List) > 0);
    time_edits(&sim, &pipeline, "during a sweep");
}

/// Gives each deal in turn the name `phase`, and watches for it in the table.
fn time_edits(sim: &Simulator, pipeline: &Pipeline, phase: &str) {
    let (ids, database) = (sim.ids("deals"), pipeline.database().unwrap());
    let mut select = database.prepare("select _id from deals_all where dealname = ?").unwrap();
    let (mut edited, mut arrived, mut seconds) = (Vec::new(), BTreeSet::new(), Vec::new());
    sim.reset_calls();
    let began = Instant::now();
    seconds_until(|| {
        std::thread::sleep(EDIT_GAP / 4);
        while edited.len() < ids.len() && began.elapsed() >= EDIT_GAP * edited.len() as u32 {
            sim.edit("deals", ids[edited.len()], &[("dealname", phase)]);
            edited.push(Instant::now());
        }
        for id in select.query_map([phase], |row| row.get::<_, String>(0)).unwrap() {
            let at = ids.binary_search(&id.unwrap().parse().unwrap()).unwrap();
            if arrived.insert(at) {
                seconds.push(edited[at].elapsed().as_secs_f64());
            }
        }
        arrived.len() == ids.len()
    });
    seconds.sort_by(f64::total_cmp);
    let [median, p99] = [50, 99].map(|percent| seconds[(seconds.len() * percent).div_ceil(100) - 1]);
    let pages = sim.calls().object("contacts").endpoint(Endpoint::List);
    report(
        format!("Latency {phase}, polling every {POLL_SECONDS} s"),
        format!("p99 {p99:.2} s, median {median:.2} s, beside {pages} pages of contacts"),
    );
}
