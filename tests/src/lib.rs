//! End-to-end tests and benchmarks, which drive the `spoke` binary against the simulator and real services.

mod clock;
mod pipeline;
mod process;
pub mod receiver;
mod service;
pub mod topics;
pub mod truth;

use std::fmt::Display;
use std::time::{Duration, Instant};

pub use clock::clock_env;
pub use pipeline::{Backend, Pipeline};
pub use process::{Outcome, Process, repository, spoke_binary};
pub use service::Service;

/// `small` by default, and `full` with `SPOKE_TEST_SCALE=full`.
pub fn scaled<T>(small: T, full: T) -> T {
    if std::env::var("SPOKE_TEST_SCALE").is_ok_and(|scale| scale == "full") { full } else { small }
}

/// Tries until it succeeds, and at the deadline fails with the last reason. Slow attempts get long pauses, so that
/// checking leaves the processor to what is being checked. `SPOKE_TEST_PATIENCE` sets the deadline, in seconds.
#[track_caller]
pub fn wait_for<T, E: Display>(what: &str, mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let deadline = Instant::now()
        + Duration::from_secs(
            std::env::var("SPOKE_TEST_PATIENCE").map_or(scaled(180, 900), |seconds| seconds.parse().unwrap()),
        );
    loop {
        let began = Instant::now();
        match attempt() {
            Ok(value) => return value,
            Err(reason) => assert!(began < deadline, "gave up waiting for {what}: {reason}"),
        }
        std::thread::sleep(Duration::from_millis(25) + began.elapsed() * 2);
    }
}

/// For [`wait_for`].
pub fn equal<T: PartialEq + std::fmt::Debug>(found: T, expected: T) -> Result<(), String> {
    if found == expected { Ok(()) } else { Err(format!("found {found:?}, expected {expected:?}")) }
}
