//! What an account holds when it starts, and how it behaves.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use crate::Switches;
use crate::dice::Dice;

/// Start from [`Config::instant`], [`Config::realistic`] or [`Config::demo`].
#[derive(Clone, Debug)]
pub struct Config {
    /// Decides the contents, the index lag and faults given by rate.
    pub seed: u64,
    /// Port 0 picks a free one.
    pub listen: SocketAddr,
    /// The static token that the account accepts.
    pub token: String,
    pub account_id: u64,
    /// The daily quota resets at midnight in this zone.
    pub time_zone: String,
    /// The clock's first reading in epoch milliseconds. `None` is the real time.
    pub start: Option<i64>,
    /// Whether the clock moves only when told to.
    pub frozen: bool,
    /// Seeded records by object. Any other name than a standard object's makes a custom object.
    pub records: BTreeMap<String, usize>,
    /// Properties by object, reached by adding invented ones. 55 in 400 hold values.
    pub properties: BTreeMap<String, usize>,
    /// The standard objects in the subscription; the others answer 403. `None` is all.
    pub only: Option<Vec<String>>,
    pub ids: IdLayout,
    /// Whether nine in ten seeded records are linked to others.
    pub links: bool,
    /// Whether lists, forms, marketing emails and the like start with a few items. Owners and pipelines always do.
    pub marketing: bool,
    pub limits: Limits,
    pub latency: Latency,
    pub index_lag: IndexLag,
    pub switches: Switches,
    /// Whether replies are compressed for clients that accept it.
    pub gzip: bool,
    /// How many of the latest requests are kept for [`crate::Account::requests`].
    pub keep_requests: usize,
}

impl Config {
    /// An empty account with no latency, no index lag and limits too high to reach.
    pub fn instant() -> Self {
        Self {
            seed: 1,
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            token: "pat-na1-simulated".into(),
            account_id: 1_234_567,
            time_zone: "America/New_York".into(),
            start: None,
            frozen: false,
            records: BTreeMap::new(),
            properties: BTreeMap::new(),
            only: None,
            ids: IdLayout::Spread,
            links: true,
            marketing: true,
            limits: Limits::UNLIMITED,
            latency: Latency::NONE,
            index_lag: IndexLag::NONE,
            switches: Switches::default(),
            gzip: true,
            keep_requests: 1000,
        }
    }

    /// An empty Professional account with a real one's latency, limits, index lag and property counts.
    pub fn realistic() -> Self {
        Self {
            limits: Limits::PROFESSIONAL,
            latency: Latency::REALISTIC,
            index_lag: IndexLag::REALISTIC,
            keep_requests: 0,
            ..Self::instant()
        }
        .properties("contacts", 400)
        .properties("companies", 245)
        .properties("deals", 200)
    }

    /// A small CRM that loads in seconds and shows changes at once.
    pub fn demo() -> Self {
        let records = [
            ("contacts", 1200),
            ("companies", 240),
            ("deals", 360),
            ("tickets", 120),
            ("line_items", 400),
            ("notes", 300),
            ("calls", 200),
            ("emails", 200),
            ("meetings", 120),
            ("tasks", 150),
        ];
        Self {
            records: records.iter().map(|&(name, count)| (name.into(), count)).collect(),
            only: Some(records.iter().map(|&(name, _)| name.into()).collect()),
            limits: Limits::ENTERPRISE,
            latency: Latency { per_call: Duration::from_millis(40), per_record: Duration::from_micros(500) },
            index_lag: IndexLag { most: Duration::from_millis(500), ..IndexLag::NONE },
            keep_requests: 0,
            ..Self::instant()
        }
    }

    pub fn records(mut self, object: &str, count: usize) -> Self {
        self.records.insert(object.into(), count);
        self
    }

    pub fn properties(mut self, object: &str, count: usize) -> Self {
        self.properties.insert(object.into(), count);
        self
    }

    pub fn only(self, objects: &[&str]) -> Self {
        Self { only: Some(objects.iter().map(|&name| name.into()).collect()), ..self }
    }

    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    pub fn frozen(self) -> Self {
        Self { frozen: true, ..self }
    }

    pub fn ids(self, ids: IdLayout) -> Self {
        Self { ids, ..self }
    }

    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    pub fn latency(self, latency: Latency) -> Self {
        Self { latency, ..self }
    }

    pub fn index_lag(self, index_lag: IndexLag) -> Self {
        Self { index_lag, ..self }
    }

    pub fn switches(self, switches: Switches) -> Self {
        Self { switches, ..self }
    }
}

/// How the ids of seeded records lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum IdLayout {
    /// 1, 2, 3 and so on.
    Dense,
    /// Eleven digits, with small gaps.
    Spread,
    /// Runs of very different length and density, far apart, as years of imports leave them.
    Clustered,
}

/// Rate limits, as calls per window.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub per_ten_seconds: u64,
    pub associations_per_ten_seconds: u64,
    pub searches_per_second: u64,
    pub daily: u64,
}

impl Limits {
    /// Still announced in headers, so that a client that follows them goes at full speed.
    pub const UNLIMITED: Self = Self::new(10_000_000, 10_000_000, 1_000_000, 1_000_000_000);
    pub const FREE: Self = Self::new(100, 100, 5, 250_000);
    pub const PROFESSIONAL: Self = Self::new(190, 150, 5, 625_000);
    pub const ENTERPRISE: Self = Self::new(190, 150, 5, 1_000_000);

    const fn new(general: u64, associations: u64, searches: u64, daily: u64) -> Self {
        Self {
            per_ten_seconds: general,
            associations_per_ten_seconds: associations,
            searches_per_second: searches,
            daily,
        }
    }
}

/// Real time for which a reply is held after it was worked out.
#[derive(Clone, Copy, Debug)]
pub struct Latency {
    pub per_call: Duration,
    /// For each CRM record read or written.
    pub per_record: Duration,
}

impl Latency {
    pub const NONE: Self = Self { per_call: Duration::ZERO, per_record: Duration::ZERO };
    pub const REALISTIC: Self = Self { per_call: Duration::from_millis(150), per_record: Duration::from_micros(1500) };
}

/// Simulated time that a change takes to reach search. Each change draws its own, so the index fills out of order.
#[derive(Clone, Copy, Debug)]
pub struct IndexLag {
    pub least: Duration,
    pub most: Duration,
    /// The share of changes that take up to `straggler_most` instead.
    pub stragglers: f64,
    pub straggler_most: Duration,
}

impl IndexLag {
    pub const NONE: Self = Self::fixed(Duration::ZERO);
    pub const REALISTIC: Self = Self {
        least: Duration::from_millis(500),
        most: Duration::from_secs(10),
        stragglers: 0.01,
        straggler_most: Duration::from_secs(50 * 60),
    };

    pub const fn fixed(lag: Duration) -> Self {
        Self { least: lag, most: lag, stragglers: 0.0, straggler_most: lag }
    }

    pub const fn up_to(most: Duration) -> Self {
        Self { most, ..Self::NONE }
    }

    pub(crate) fn draw(&self, dice: &mut Dice) -> i64 {
        let most = if dice.chance(self.stragglers) { self.straggler_most } else { self.most };
        let spread = most.saturating_sub(self.least).as_millis() as u64;
        self.least.as_millis() as i64 + dice.below(spread + 1) as i64
    }
}
