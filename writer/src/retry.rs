//! Keeping a target's worker alive.

use std::time::{Duration, Instant};

use spoke_log::StageContext;
use spoke_proto::status::Phase;
use spoke_proto::{ErrorKind, Result};

const FIRST_DELAY: Duration = Duration::from_millis(250);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// For `run --once`: about half a minute of waiting.
const BOUNDED_ATTEMPTS: u32 = 8;
const NAP: Duration = Duration::from_millis(100);

/// How long to wait after so many failures in a row.
pub fn delay(failures: u32) -> Duration {
    FIRST_DELAY.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(LONGEST_DELAY)
}

/// The failures of one target since it last worked.
#[derive(Debug, Default)]
pub struct Health {
    failures: u32,
    has_worked: bool,
}

impl Health {
    /// The target has just done all that was asked of it.
    pub fn worked(&mut self, ctx: &StageContext, target: &str) {
        if self.failures > 0 {
            ctx.board.healed(&subject(target));
        }
        *self = Self { failures: 0, has_worked: true };
    }
}

pub fn subject(target: &str) -> String {
    format!("targets.{target}")
}

/// Runs `attempt` again after each failure, for as long as it takes. It gives up on settings that have never worked,
/// and in a `run --once` on anything but a short outage.
pub fn keep_trying<T>(
    ctx: &StageContext,
    target: &str,
    mut attempt: impl FnMut(&mut Health) -> Result<T>,
) -> Result<Option<T>> {
    let mut health = Health::default();
    while !ctx.stop.is_cancelled() {
        let error = match attempt(&mut health) {
            Ok(value) => return Ok(Some(value)),
            Err(error) => error.during(format!("could not write to target \"{target}\"")),
        };
        health.failures += 1;
        ctx.board.update(|status| status.target(target).phase = Phase::Failing);
        ctx.board.problem(&subject(target), &error);
        let passing = matches!(error.kind, ErrorKind::Transient | ErrorKind::OutOfRange);
        if (error.is(ErrorKind::Settings) && !health.has_worked)
            || (ctx.once && (!passing || health.failures >= BOUNDED_ATTEMPTS))
        {
            return Err(error);
        }
        pause(ctx, delay(health.failures));
    }
    Ok(None)
}

/// Sleeps, unless the stage stops.
pub fn pause(ctx: &StageContext, length: Duration) {
    let until = Instant::now() + length;
    while !ctx.stop.is_cancelled() && Instant::now() < until {
        std::thread::sleep(NAP);
    }
}
