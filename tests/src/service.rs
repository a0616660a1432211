//! A stage that is started again whenever it ends, as Kubernetes would.

use std::process::Command;

use crate::{Outcome, Pipeline, Process, spoke_binary};

pub struct Service<'a> {
    pipeline: &'a Pipeline,
    stage: &'static str,
    /// Variables for every later start.
    pub env: Vec<(String, String)>,
    /// Names its cache folder, as a pod's volume would be its own.
    volume: String,
    pub process: Process,
}

impl<'a> Service<'a> {
    pub fn start(pipeline: &'a Pipeline, stage: &'static str) -> Self {
        let volume = spoke_test_services::unique_name(stage);
        let process = Process::spawn(&mut command(pipeline, stage, &volume));
        Self { pipeline, stage, env: Vec::new(), volume, process }
    }

    pub fn stage(&self) -> &'static str {
        self.stage
    }

    /// Kills it if it runs, and starts it with these further variables. No way of ending may be a panic.
    pub fn restart_with(&mut self, env: &[(&str, &str)]) {
        self.process.signal(nix::sys::signal::Signal::SIGKILL);
        crate::wait_for("it to die", || self.process.exited().ok_or("it still runs"));
        let log = self.process.stderr();
        assert!(!log.contains("panicked"), "{log}");
        let mut command = command(self.pipeline, self.stage, &self.volume);
        self.process = Process::spawn(command.envs(self.env.iter().cloned()).envs(env.iter().copied()));
    }

    pub fn restart(&mut self) {
        self.restart_with(&[]);
    }

    /// As on another node: the next start has an empty cache.
    pub fn lose_volume(&mut self) {
        self.volume = spoke_test_services::unique_name(self.stage);
    }

    /// Starts it again if it has ended, and says whether it had.
    pub fn revive(&mut self) -> bool {
        let ended = self.process.exited().is_some();
        if ended {
            self.restart();
        }
        ended
    }

    #[track_caller]
    pub fn stop(self) -> Outcome {
        self.process.stop()
    }
}

/// SIGXFSZ is ignored so that a limit on file size makes writes fail, as a full disk does.
fn command(pipeline: &Pipeline, stage: &str, volume: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", "trap '' XFSZ; exec \"$@\"", "sh"]).arg(spoke_binary()).arg(stage);
    command.current_dir(pipeline.folder()).envs(pipeline.env.iter().cloned());
    command.env("SPOKE_CACHE_DIR", pipeline.path("volumes").join(volume));
    command
}
