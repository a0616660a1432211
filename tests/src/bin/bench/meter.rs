//! What a process has used, and how a result is printed.

use std::fmt::{self, Display};
use std::fs::{File, read_to_string};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use spoke_tests::{Pipeline, Process};

/// The unit of times in `/proc`, on every Linux.
const TICKS_PER_SECOND: f64 = 100.0;

/// Times are in seconds, and CPU is user and system together.
#[derive(Clone, Copy)]
pub struct Usage {
    pub wall: f64,
    pub cpu: f64,
    /// Peak resident memory.
    pub megabytes: f64,
}

impl Usage {
    /// Runs a command to its successful end, with its output going to `file`.
    ///
    /// A child's peak memory begins at its parent's, and this process holds the simulator. So GNU time is the parent.
    pub fn of(command: &Command, file: &Path) -> Self {
        let (figures, log) = (file.with_extension("time"), file.with_extension("log"));
        let mut timed = Command::new("/usr/bin/time");
        timed.args(["--format", "%U %S %M", "--output"]).arg(&figures);
        timed.arg(command.get_program()).args(command.get_args());
        timed.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        timed.current_dir(command.get_current_dir().unwrap_or(Path::new("."))).stdin(Stdio::null());
        let began = Instant::now();
        let status = timed.stdout(File::create(file).unwrap()).stderr(File::create(&log).unwrap()).status().unwrap();
        let wall = began.elapsed().as_secs_f64();
        assert!(status.success(), "{command:?} ended with {status}:\n{}", read_to_string(log).unwrap());
        let figures: Vec<f64> = read_to_string(figures).unwrap().split_whitespace().map(number).collect();
        Self { wall, cpu: figures[0] + figures[1], megabytes: megabytes(figures[2]) }
    }

    pub fn of_spoke(pipeline: &Pipeline, args: &[&str]) -> Self {
        Self::of(&pipeline.command(args), &pipeline.path("output"))
    }

    /// Of a process that still runs.
    pub fn so_far(process: &Process, began: Instant) -> Self {
        let read = |file| read_to_string(format!("/proc/{}/{file}", process.id())).unwrap();
        let (stat, status) = (read("stat"), read("status"));
        let ticks: f64 = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2).map(number).sum();
        let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        Self { wall: began.elapsed().as_secs_f64(), cpu: ticks / TICKS_PER_SECOND, megabytes: megabytes(number(peak)) }
    }

    pub fn cpu_ms_each(&self, records: usize) -> f64 {
        self.cpu * 1000.0 / records as f64
    }
}

impl Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:.2} s, {:.2} s of CPU, {:.0} MB", self.wall, self.cpu, self.megabytes)
    }
}

fn number(text: &str) -> f64 {
    text.parse().unwrap()
}

fn megabytes(kibibytes: f64) -> f64 {
    kibibytes / 1024.0
}

/// Seconds until `is_met`, to the nearest few milliseconds.
pub fn seconds_until(mut is_met: impl FnMut() -> bool) -> f64 {
    let began = Instant::now();
    while !is_met() {
        assert!(began.elapsed() < Duration::from_secs(600), "gave up waiting");
        std::thread::sleep(Duration::from_millis(5));
    }
    began.elapsed().as_secs_f64()
}

/// Prints a row. The load average shows whether its wall times were disturbed.
pub fn report(what: impl Display, measured: impl Display) {
    let load = read_to_string("/proc/loadavg").unwrap();
    println!("| {what} | {measured} | {} |", load.split(' ').next().unwrap());
}
