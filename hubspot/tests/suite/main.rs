mod budget;
mod faults;
mod reading;
mod recorded;
mod tokens;

use std::time::Duration;

use spoke_hubspot::{Client, ClientOptions, HubSpotSettings, ListRequest, ObjectType, Purpose};
use spoke_proto::Result;
use spoke_proto::settings::Interval;
use spoke_simulator::{Config, Simulator};

const DEADLINE: Duration = Duration::from_secs(120);

fn account(contacts: usize) -> Simulator {
    Simulator::start(Config::instant().records("contacts", contacts))
}

fn settings_for(url: &str, token: &str) -> HubSpotSettings {
    let mut settings = HubSpotSettings::with_token(url, token);
    settings.retry.min_delay = Interval(Duration::from_millis(1));
    settings
}

fn settings(sim: &Simulator) -> HubSpotSettings {
    settings_for(&sim.url(), &sim.token())
}

/// A client as a running service has it.
fn service(settings: &HubSpotSettings) -> Client {
    Client::new(settings, ClientOptions::default()).unwrap()
}

/// A client as a command has it.
fn command(settings: &HubSpotSettings) -> Client {
    Client::new(settings, ClientOptions { once: true, ..ClientOptions::default() }).unwrap()
}

fn object(name: &str) -> ObjectType {
    ObjectType::named(name).unwrap()
}

async fn first_page(client: &Client, purpose: Purpose) -> Result<Vec<u64>> {
    Ok(client.list(purpose, &object("contacts"), &ListRequest::default(), |record| record.id).await?.items)
}

fn spawn_first_page(client: &Client, purpose: Purpose) -> tokio::task::JoinHandle<Result<Vec<u64>>> {
    let client = client.clone();
    tokio::spawn(async move { first_page(&client, purpose).await })
}

async fn eventually(holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(DEADLINE, wait).await.expect("the condition never held");
}
