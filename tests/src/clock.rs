//! Giving a process another wall clock.

use std::path::Path;
use std::process::Command;

use spoke_test_services::{install, output};

use crate::repository;

/// The variables for a clock that is `off_seconds` ahead, and runs `speed` times as fast from now on.
pub fn clock_env(off_seconds: i64, speed: u32) -> Vec<(String, String)> {
    let compile = |folder: &Path| {
        std::fs::create_dir_all(folder).unwrap();
        let source = repository().join("tests/src/clock.c");
        output(Command::new("cc").args(["-shared", "-fPIC", "-o"]).arg(folder.join("clock.so")).arg(source));
    };
    let library = install::cached("clock", include_str!("clock.c"), compile).join("clock.so");
    let variables = [
        ("LD_PRELOAD", library.display().to_string()),
        ("CLOCK_OFF_SECONDS", off_seconds.to_string()),
        ("CLOCK_SPEED", speed.to_string()),
        ("CLOCK_FROM_SECONDS", (spoke_proto::time::now_ms() / 1000).to_string()),
    ];
    variables.map(|(name, value)| (name.to_owned(), value)).into()
}
