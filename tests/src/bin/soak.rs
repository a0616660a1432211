//! Runs the embedded pipeline under constant change, and fails unless memory, file handles and the log level off.
//!
//! The log keeps a week of changes and two of tombstones, so the pipeline's clock is made to cover two months.

use std::time::{Duration, Instant};

use clap::Parser;
use spoke_simulator::{ChangeKind, Churn, Churning, Config, Simulator};
use spoke_tests::truth::table_equals_account;
use spoke_tests::{Backend, Pipeline, clock_env, wait_for};

const SAMPLES: u32 = 30;
const SIMULATED: Duration = Duration::from_hours(24 * 60);
/// The last third of the run may peak this far above the third before it.
const GROWTH_ALLOWED: f64 = 1.15;

const SETTINGS: &str = r#"
[reader]
objects = ["contacts", "companies", "deals"]
poll_interval = "1s"
link_sweep = "2m"
full_sweep = "5m"

[queries.pipeline]
sql = "select dealstage, count(*) as deals, sum(amount) as total from deals group by dealstage"
"#;

#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 30)]
    minutes: u64,
}

/// Resident memory in MB, open files, and the log's size in MB.
fn measure(pipeline: &Pipeline, process: u32) -> [f64; 3] {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).expect("the process runs");
    let files = std::fs::read_dir(format!("/proc/{process}/fd")).unwrap().count();
    let log = pipeline.path(".spoke").join(&pipeline.name).read_dir().unwrap();
    let bytes: u64 = log.filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).sum();
    [resident.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1e3, files as f64, bytes as f64 / 1e6]
}

fn main() {
    let length = Duration::from_mins(Args::parse().minutes);
    let sim =
        Simulator::start(Config::instant().records("contacts", 1_200).records("companies", 300).records("deals", 500));
    let mut pipeline = Pipeline::new(&sim, Backend::Embedded, &[SETTINGS, Pipeline::TARGET].concat());
    pipeline.env.extend(clock_env(0, SIMULATED.div_duration_f64(length) as u32));
    let running = pipeline.start(&["run"]);
    // The account itself must not grow: merges each leave a row for good, and creates are matched by erasures.
    let steady = {
        use ChangeKind::*;
        [Edit, EditBehindLoad, LateEdit, Clear, Recalculate, Link, Unlink]
    };
    let churn = |seed, kinds: &[ChangeKind], per_second| {
        Churn::new(&sim, seed).kinds(kinds).late_by(Duration::from_secs(30)).spawn(per_second)
    };
    let mut churning = vec![churn(1, &steady, 8.0)];
    let paired = [ChangeKind::Create, ChangeKind::Erase, ChangeKind::Archive, ChangeKind::Restore];
    churning.extend((2..).zip(paired).map(|(seed, kind)| churn(seed, &[kind], 0.5)));
    println!("minute  memory MB  files  log MB");
    let began = Instant::now();
    let samples = Vec::from_iter((1..=SAMPLES).map(|sample| {
        std::thread::sleep((length * sample / SAMPLES).saturating_sub(began.elapsed()));
        let figures @ [memory, files, log] = measure(&pipeline, running.id());
        println!("{:6.1} {memory:10.1} {files:6} {log:7.1}", began.elapsed().as_secs_f64() / 60.0);
        figures
    }));
    println!("{} changes", churning.into_iter().map(Churning::stop).sum::<u64>());
    running.stop().exits(0);
    wait_for("the tables", || {
        pipeline.run(&["run", "--once", "--sweep"]).exits(0);
        ["contacts", "companies", "deals"].iter().try_for_each(|object| table_equals_account(&pipeline, &sim, object))
    });
    let thirds: Vec<_> = samples.chunks(samples.len() / 3).collect();
    for (at, name) in ["memory", "files", "the log"].into_iter().enumerate() {
        let [middle, last] = [1, 2].map(|third| thirds[third].iter().map(|figures| figures[at]).fold(0.0, f64::max));
        assert!(last <= middle * GROWTH_ALLOWED, "{name} grew from {middle} to {last}");
    }
    println!("All three levelled off, and the tables equal the account.");
}
