//! Everything that one lock guards.

use std::collections::VecDeque;
use std::io;

use jiff::tz::TimeZone;

use crate::auth::Auth;
use crate::crm::Crm;
use crate::dice::Dice;
use crate::faults::Faults;
use crate::quota::Quota;
use crate::{Calls, Config, Request};

pub(crate) struct World {
    pub config: Config,
    pub crm: Crm,
    pub auth: Auth,
    pub quota: Quota,
    pub faults: Faults,
    pub calls: Calls,
    pub requests: VecDeque<Request>,
    /// For what differs between replies, so that calls do not shift the CRM's own sequence.
    pub dice: Dice,
}

impl World {
    pub fn new(config: Config) -> io::Result<Self> {
        let zone = TimeZone::get(&config.time_zone).map_err(io::Error::other)?;
        Ok(Self {
            crm: Crm::new(&config),
            auth: Auth::new(config.token.clone()),
            quota: Quota::new(config.limits, zone),
            faults: Faults::new(config.seed),
            calls: Calls::default(),
            requests: VecDeque::new(),
            dice: Dice::new(config.seed, "replies"),
            config,
        })
    }

    /// Catches up with the clock.
    pub fn settle(&mut self) {
        self.crm.settle();
        self.quota.start_day(self.crm.now);
    }

    pub fn log(&mut self, request: Request) {
        self.calls.add(request.endpoint, request.object.clone(), request.status);
        self.requests.push_back(request);
        if self.requests.len() > self.config.keep_requests {
            self.requests.pop_front();
        }
    }
}
