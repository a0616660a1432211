//! The options of `spoke simulate`.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser};

use crate::{Churn, Churning, Config, IdLayout, Simulator, Switches};

const MOST_RECORDS: usize = 50_000_000;
const MOST_PROPERTIES: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Preset {
    /// A small CRM with short delays
    Demo,
    /// A real account's latency, rate limits, index lag and property counts
    Realistic,
    /// No latency, limits or index lag
    Instant,
}

/// Serves a simulated HubSpot account.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "simulator")]
pub struct Args {
    /// Address to serve on. Anyone who can reach it can change the account through /_sim/
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8089")]
    listen: SocketAddr,
    /// How the account behaves. Without --records, each starts with the demo's records
    #[arg(long, value_enum, default_value_t = Preset::Demo)]
    preset: Preset,
    /// Records to start with, such as contacts=100000. An unknown name makes a custom object
    #[arg(long, value_name = "OBJECT=N", value_delimiter = ',', value_parser = |text: &str| count(text, MOST_RECORDS))]
    records: Vec<(String, usize)>,
    /// Properties of an object, such as contacts=2000
    #[arg(long, value_name = "OBJECT=N", value_delimiter = ',', value_parser = |text: &str| count(text, MOST_PROPERTIES))]
    properties: Vec<(String, usize)>,
    /// How record ids lie
    #[arg(long, value_enum, default_value_t = IdLayout::Spread)]
    ids: IdLayout,
    /// Decides the contents and the changes
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The token to accept
    #[arg(long, default_value = "pat-na1-simulated")]
    token: String,
    /// Random changes a second; 0 for none
    #[arg(long, value_name = "RATE", default_value_t = 1.0, value_parser = rate)]
    churn: f64,
    /// Turn on one of HubSpot's unconfirmed behaviours. The simulator's page in the manual lists them
    #[arg(long = "switch", value_name = "NAME", value_delimiter = ',', value_parser = switch_names(), hide_possible_values = true)]
    switches: Vec<String>,
    /// Set every switch from this seed
    #[arg(long, value_name = "SEED", conflicts_with = "switches")]
    switch_seed: Option<u64>,
}

fn count(text: &str, most: usize) -> Result<(String, usize), String> {
    let (object, count) = text.split_once('=').ok_or("write it as OBJECT=N, such as contacts=1000")?;
    let object = object.trim().to_lowercase();
    if object.is_empty() || !object.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_') {
        return Err("an object's name is letters, digits and underscores".into());
    }
    let count = count.trim().replace('_', "").parse().ok().filter(|&count| count <= most);
    Ok((object, count.ok_or(format!("N must be a whole number up to {most}"))?))
}

fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate| (0.0..=100_000.0).contains(rate)).ok_or("give a number from 0 to 100000")
}

fn switch_names() -> PossibleValuesParser {
    PossibleValuesParser::new(Switches::DESCRIPTIONS.iter().map(|&(name, help)| PossibleValue::new(name).help(help)))
}

impl Args {
    pub fn config(&self) -> Config {
        let mut config = match self.preset {
            Preset::Demo => Config::demo(),
            Preset::Realistic => Config::realistic(),
            Preset::Instant => Config::instant(),
        };
        config.records =
            if self.records.is_empty() { Config::demo().records } else { self.records.iter().cloned().collect() };
        config.properties.extend(self.properties.iter().cloned());
        let named = Switches::from_names(|name| self.switches.iter().any(|given| given == name));
        let config = config.seed(self.seed).ids(self.ids).switches(self.switch_seed.map_or(named, Switches::from_seed));
        Config { listen: self.listen, token: self.token.clone(), keep_requests: 0, ..config }
    }

    /// Serves and changes the account until both results are dropped. Fails if the address cannot be used.
    pub fn start(&self) -> io::Result<(Simulator, Churning)> {
        let simulator = Simulator::try_start(self.config())?;
        let churning = Churn::new(&simulator, self.seed).late_by(Duration::from_secs(30)).spawn(self.churn);
        Ok((simulator, churning))
    }
}
