//! Child processes that never outlive the tests.

use std::fs::File;
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const START_DEADLINE: Duration = Duration::from_secs(240);

/// The shell becomes the server, and leaves a watcher on its input. That pipe closes however the test process ends,
/// and the watcher then kills the process group that they share.
const WATCHED: &str = r#"exec 3<&0; (read -r _ <&3; kill -s KILL 0) & exec "$@" </dev/null 3<&-"#;

/// Killed with SIGKILL when dropped, or when the test process ends.
pub struct Server {
    child: Child,
    log: PathBuf,
}

impl Server {
    /// Takes the command's program, arguments, variables and folder. Its output goes to the end of `log`.
    pub fn spawn(command: &Command, log: &Path) -> Self {
        let file = File::options().create(true).append(true).open(log).unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-c", WATCHED, "sh"]).arg(command.get_program()).args(command.get_args());
        shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        shell.current_dir(command.get_current_dir().unwrap_or(Path::new(".")));
        shell.process_group(0).stdin(Stdio::piped()).stdout(file.try_clone().unwrap()).stderr(file);
        Self { child: shell.spawn().unwrap(), log: log.to_owned() }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap()).into_owned()
    }

    /// Panics with the end of the log if the server exits or takes minutes.
    pub fn wait_until(&mut self, mut ready: impl FnMut(&Self) -> bool) {
        let began = Instant::now();
        while !ready(self) {
            if self.child.try_wait().unwrap().is_some() || began.elapsed() > START_DEADLINE {
                let log = self.log();
                let tail = &log[log.floor_char_boundary(log.len().saturating_sub(4000))..];
                panic!("a test service exited, or never got ready; {} ends:\n{tail}", self.log.display());
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    pub fn wait_for_port(&mut self, port: u16) {
        self.wait_until(|_| TcpStream::connect(("127.0.0.1", port)).is_ok());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Waiting closes the child's input first.
        let _ = self.child.wait();
    }
}

/// Keeps a service until the test process ends, and removes its folder then. Statics are never dropped.
pub(crate) fn keep_until_exit<T>(service: T, dir: &Path) {
    let mut sweeper = Command::new("sh");
    sweeper.args(["-c", r#"read -r _; sleep 1; rm -rf "$1""#, "sh"]).arg(dir).process_group(0);
    std::mem::forget((service, sweeper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()));
}

/// Below the range that the kernel gives to outgoing connections, so it stays free while its server restarts.
pub fn free_port() -> u16 {
    let candidates = std::iter::repeat_with(|| rand::random_range(12_000..32_000));
    candidates.take(1000).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).expect("no port is free")
}

/// A pipeline's name that no other test on a shared service has.
pub fn unique_name(prefix: &str) -> String {
    format!("{prefix}_{:08x}", rand::random::<u32>())
}

/// Runs a command to its end and returns what it printed. Panics unless it succeeds.
pub fn output(command: &mut Command) -> String {
    let program = command.get_program().display().to_string();
    let done = command.output().unwrap_or_else(|cause| {
        panic!("could not run {program}: {cause}. Install it: docs/testing.md lists what the tests need")
    });
    let [out, err] = [&done.stdout, &done.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    assert!(done.status.success(), "{command:?} ended with {}:\n{out}\n{err}", done.status);
    out
}
