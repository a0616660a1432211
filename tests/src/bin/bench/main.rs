//! The benchmarks of docs/performance.md. `scripts/bench` builds and runs them.

mod commands;
mod kafka;
mod load;
mod meter;
mod peers;
mod syncs;

use std::process::Command;

use clap::{Parser, ValueEnum};
use spoke_simulator::Config;
use spoke_test_services::output;
use spoke_tests::{Pipeline, spoke_binary};

use self::meter::report;
use self::peers::Peer;

#[derive(Clone, Copy, ValueEnum)]
enum Row {
    /// 10,000 contacts with links, at a real account's latency and limits
    Load,
    /// The same load, beside three other connectors
    Peers,
    /// 200,000 contacts with clustered ids, against the rate limit
    Ceiling,
    /// CPU and memory at 100,000 and a million contacts, on the embedded log
    Embedded,
    /// The same on Kafka with Avro, then restarts with and without the cache
    Kafka,
    /// From a change being searchable to its row, on Kafka
    Latency,
    /// Each table target against that system's own bulk load
    Targets,
    /// A model of a million rows against just reading them
    Model,
    /// Continuous queries at 100,000 and a million deals
    Queries,
    /// Each kind of sync at two sizes
    Syncs,
    /// A sync against the rate limit
    SyncCeiling,
    /// Commands, sweeps and the console at two sizes, with 50 and 2,000 properties
    Commands,
}

/// Measures the release build against the simulator, and prints a Markdown table.
#[derive(Parser)]
struct Bench {
    /// The rows to run [default: all]
    rows: Vec<Row>,
    /// Decides the accounts' contents
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Multiplies every size: 0.1 for a quick look, or 10
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// The connectors that `peers` runs [default: all]
    #[arg(long = "peer", value_name = "PEER")]
    peers: Vec<Peer>,
}

impl Bench {
    fn peers(&self) -> &[Peer] {
        if self.peers.is_empty() { Peer::value_variants() } else { &self.peers }
    }

    fn size(&self, records: usize) -> usize {
        ((records as f64 * self.scale) as usize).max(10)
    }

    /// Contacts of 400 properties, with companies and deals for them to link to.
    fn account(&self, preset: Config, contacts: usize) -> Config {
        let config = Config { keep_requests: 0, ..preset }.seed(self.seed).properties("contacts", 400);
        config.records("contacts", contacts).records("companies", contacts / 5).records("deals", contacts * 3 / 10)
    }

    fn run(&self, row: Row) {
        let million = self.size(1_000_000).to_string();
        match row {
            Row::Load => drop(load::with_links(self)),
            Row::Peers => peers::compare(self),
            Row::Ceiling => load::ceiling(self),
            Row::Embedded => load::unhindered(self),
            Row::Kafka => kafka::stages(self),
            Row::Latency => kafka::latency(self),
            Row::Targets => {
                for system in ["sqlite", "postgres", "clickhouse", "duckdb", "delta"] {
                    example(system, "replay", &[system, &self.size(100_000).to_string()]);
                }
            }
            Row::Model => example("Model", "model_speed", &[&million]),
            Row::Queries => example("Queries", "query_bench", &[&million]),
            Row::Syncs => syncs::kinds(self),
            Row::SyncCeiling => syncs::ceiling(self),
            Row::Commands => commands::all(self),
        }
    }
}

/// Settings that copy contacts and these links to the SQLite target.
fn contacts_with(associations: &[&str]) -> String {
    format!("[reader]\nobjects = [\"contacts\"]\nassociations = {associations:?}\n{}", Pipeline::TARGET)
}

/// Runs a benchmark that needs one crate's insides, and so is among that crate's examples.
fn example(what: &str, name: &str, args: &[&str]) {
    let printed = output(Command::new(spoke_binary().with_file_name("examples").join(name)).args(args));
    printed.lines().for_each(|line| report(what, line));
}

fn main() {
    let bench = Bench::parse();
    if peers::is_sealed() {
        return peers::compare_sealed(&bench);
    }
    println!("| What | Measured | Load average |\n|---|---|---|");
    let rows = if bench.rows.is_empty() { Row::value_variants() } else { &bench.rows };
    rows.iter().for_each(|row| bench.run(*row));
}
