//! Waiting on a running pipeline, through its heartbeats.

use std::time::{Duration, Instant};

use spoke_proto::settings::Interval;
use spoke_proto::status::Status;
use spoke_proto::{Error, Result};

use super::overview::combine;
use super::roster::Roster;
use super::stages::Role;

/// Long enough for a stage to be restarted while a command waits for it.
const ABSENCE: Duration = Duration::from_secs(60);

/// Past its timeout, each wait fails with a `Transient` error.
pub struct Watch {
    roster: Roster,
    began: Instant,
    timeout: Option<Interval>,
}

impl Watch {
    pub fn new(roster: Roster, timeout: Option<Interval>) -> Self {
        Self { roster, began: Instant::now(), timeout }
    }

    pub fn status(&self) -> Status {
        combine(&self.roster.living())
    }

    /// Waits for a command to be carried out, and fails as it did.
    pub fn outcome(&mut self, role: Role, command: &str) -> Result<()> {
        let outcome = self.until(role, |roster| {
            let mut outcomes = roster.members().into_iter().flat_map(|member| &member.beat.status.commands);
            Ok(outcomes.find(|outcome| outcome.id == command).cloned())
        })?;
        outcome.error.map_or(Ok(()), Err)
    }

    /// Listens to the heartbeats until `test` has an answer, for as long as someone runs the stage that can give it.
    pub fn until<T>(&mut self, role: Role, mut test: impl FnMut(&Roster) -> Result<Option<T>>) -> Result<T> {
        loop {
            if let Some(answer) = test(&self.roster)? {
                return Ok(answer);
            }
            let members = self.roster.members().into_iter();
            let of_role = members.filter(|member| role.is_run_by(&member.beat));
            if of_role.map(|member| self.roster.silence(member)).min().unwrap_or(self.began.elapsed()) > ABSENCE {
                return Err(Error::failed(format!("the {} has stopped", role.name()))
                    .hint("Start it, and it goes on with the work."));
            }
            if let Some(timeout) = self.timeout.filter(|timeout| self.began.elapsed() > timeout.0) {
                return Err(Error::transient(format!("not done after {timeout}"))
                    .hint("The work goes on. `spoke status` shows how far it is."));
            }
            self.roster.listen()?;
        }
    }

    /// Waits until a stage has nothing left to do. A beat that was already under way may predate the work, so it
    /// takes two later ones.
    pub fn until_idle(&mut self, role: Role, is_idle: impl Fn(&Status) -> Result<bool>) -> Result<Status> {
        let (mut seen, mut idle_beats) = (None, 0);
        self.until(role, |roster| {
            let beats = roster.living();
            let oldest = beats.iter().filter(|beat| role.is_run_by(beat)).map(|beat| beat.at_ms).min();
            if seen.replace(oldest).is_none_or(|before| before == oldest) || oldest.is_none() {
                return Ok(None);
            }
            let status = combine(&beats);
            idle_beats = if is_idle(&status)? { idle_beats + 1 } else { 0 };
            Ok((idle_beats >= 2).then_some(status))
        })
    }
}
