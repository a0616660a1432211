//! Everything that one lock guards.

use std::collections::VecDeque;
use std::io;

use jiff::tz::TimeZone;

use crate::auth::Auth;
use crate::crm::{Crm, Object};
use crate::dice::Dice;
use crate::faults::Faults;
use crate::listings::{Listing, Listings};
use crate::quota::Quota;
use crate::refusal::{Refusal, Result};
use crate::{Calls, Config, Request};

pub(crate) struct World {
    pub config: Config,
    pub crm: Crm,
    pub listings: Listings,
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
        let crm = Crm::new(&config);
        Ok(Self {
            listings: Listings::new(config.seed, config.marketing, &crm.tables[0], crm.now),
            crm,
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

    /// The object whose records a list holds.
    pub fn object_of_list(&self, list: &str) -> Result<Object> {
        let type_id = self.listings.get(Listing::Lists, list)?["objectTypeId"].as_str().unwrap_or_default();
        let object = self.crm.object_in_path(type_id).ok().filter(|&object| self.crm.tables[object].subscribed);
        let inactive = || Refusal::invalid(format!("The object type {type_id} is not active"));
        object.ok_or_else(|| inactive().with("subCategory", "ListError.INVALID_OBJECT_TYPE_FOR_LIST"))
    }

    pub fn log(&mut self, request: Request) {
        self.calls.add(request.endpoint, request.object.clone(), request.status);
        self.requests.push_back(request);
        if self.requests.len() > self.config.keep_requests {
            self.requests.pop_front();
        }
    }
}
