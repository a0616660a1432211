//! First loads on the embedded log, through to the SQLite table.

use spoke_simulator::{Config, IdLayout, Latency, Limits, Simulator};
use spoke_tests::{Backend, Pipeline, truth};

use crate::meter::{Usage, report};
use crate::{Bench, contacts_with};

const LINKS: [&str; 2] = ["contacts:companies", "contacts:deals"];
const PAGE: usize = 100;

/// The account on which Spoke and its peers are compared.
pub fn account(bench: &Bench) -> Simulator {
    Simulator::start(bench.account(Config::realistic(), bench.size(10_000)))
}

/// Keeps to the default rate of searches, which the tests' pipelines raise.
pub fn within_limits(sim: &Simulator, backend: Backend, sections: &str) -> Pipeline {
    let mut pipeline = Pipeline::new(sim, backend, sections);
    pipeline.hubspot = format!("token = {:?}\nbase_url = {:?}\n", sim.token(), sim.url());
    pipeline.configure(sections);
    pipeline
}

fn load(sim: &Simulator, pipeline: &Pipeline) -> Usage {
    let usage = Usage::of_spoke(pipeline, &["run", "--once"]);
    assert_eq!(pipeline.select("select count(*) from contacts").unwrap(), [sim.count("contacts").to_string()]);
    usage
}

pub fn with_links(bench: &Bench) -> Usage {
    let sim = account(bench);
    let pipeline = within_limits(&sim, Backend::Embedded, &contacts_with(&LINKS));
    let (usage, calls) = (load(&sim, &pipeline), sim.reset_calls().total());
    truth::table_equals_account(&pipeline, &sim, "contacts").unwrap();
    ["companies", "deals"].iter().for_each(|to| truth::links_equal_account(&pipeline, &sim, "contacts", to).unwrap());
    load(&sim, &pipeline);
    report(
        format!("Spoke, {} contacts", sim.count("contacts")),
        format!("{usage}, {calls} calls; {} calls in an idle run", sim.calls().total()),
    );
    usage
}

pub fn ceiling(bench: &Bench) {
    let contacts = bench.size(200_000);
    let sim = Simulator::start(bench.account(Config::realistic(), contacts).ids(IdLayout::Clustered));
    let usage = load(&sim, &within_limits(&sim, Backend::Embedded, &contacts_with(&LINKS)));
    let (pages, limit) = (contacts.div_ceil(PAGE), Limits::PROFESSIONAL.per_ten_seconds as usize);
    let steady = 10.0 * pages as f64 / limit as f64;
    // The limit also allows a whole window's calls at once, every ten seconds, the first of them at the very start.
    let reply = Latency::REALISTIC.per_call + Latency::REALISTIC.per_record * PAGE as u32;
    let in_bursts = 10.0 * (pages.div_ceil(limit) - 1) as f64 + reply.as_secs_f64();
    let [steady, in_bursts] = [steady, in_bursts].map(|least| format!("{:.0}%", 100.0 * least / usage.wall));
    let (refused, calls) = (sim.calls().status(429), sim.calls().total());
    report(
        format!("{contacts} clustered contacts"),
        format!(
            "{usage}; {steady} of the steady limit, {in_bursts} of perfect bursts; {refused} of {calls} answered 429"
        ),
    );
}

/// With no latency and no rate limit.
pub fn unhindered(bench: &Bench) {
    for contacts in [100_000, 1_000_000].map(|contacts| bench.size(contacts)) {
        let sim = Simulator::start(bench.account(Config::instant(), contacts));
        let usage = load(&sim, &Pipeline::new(&sim, Backend::Embedded, &contacts_with(&[])));
        report(
            format!("Embedded, {contacts} contacts"),
            format!("{usage}; {:.3} ms of CPU a record", usage.cpu_ms_each(contacts)),
        );
    }
}
