//! A simulated account on a clock that moves only when told to, a reader, and the replica of what it sends.

use std::time::Duration;

use serde_json::{Value, json};
use spoke_hubspot::{Client, ClientOptions, HubSpotSettings, Purpose, Request, paths};
use spoke_log::StageContext;
use spoke_proto::Result;
use spoke_proto::command::Action;
use spoke_proto::settings::Interval;
use spoke_reader::{Reader, ReaderSettings};
use spoke_simulator::{Calls, Config, Endpoint, Simulator};
use tempfile::TempDir;

use super::replica::{Event, Replica, What};

pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_hours(1);
pub const DAY: Duration = Duration::from_hours(24);

pub fn scaled<T>(small: T, full: T) -> T {
    if std::env::var("SPOKE_TEST_SCALE").is_ok_and(|scale| scale == "full") { full } else { small }
}

pub fn account(records: &[(&str, usize)]) -> Config {
    records.iter().fold(Config::instant().frozen(), |config, (object, count)| config.records(object, *count))
}

pub fn event(stream: &str, key: impl ToString, what: What) -> Event {
    (stream.to_owned(), key.to_string(), what)
}

/// The calls of the reader, without those by which the rig shows it the time.
pub fn spent(calls: &Calls) -> u64 {
    calls.total() - calls.endpoint(Endpoint::AccountDetails)
}

pub struct Rig {
    pub sim: Simulator,
    pub ctx: StageContext,
    pub hubspot: HubSpotSettings,
    pub settings: ReaderSettings,
    pub replica: Replica,
    running: Option<(Client, Reader)>,
    folders: Vec<TempDir>,
}

impl Rig {
    pub fn new(config: Config, settings: Value) -> Self {
        let (sim, folder) = (Simulator::start(config), tempfile::tempdir().unwrap());
        let ctx = StageContext::embedded(folder.path()).unwrap();
        let mut hubspot = HubSpotSettings::with_token(&sim.url(), &sim.token());
        hubspot.searches_per_second = 100_000;
        hubspot.retry.min_delay = Interval(Duration::from_millis(1));
        let settings = serde_json::from_value(settings).unwrap();
        Self { replica: Replica::new(&ctx), sim, ctx, hubspot, settings, running: None, folders: vec![folder] }
    }

    /// With its load done, and no events or calls counted yet.
    pub async fn loaded(config: Config, settings: Value) -> Self {
        let mut rig = Self::new(config, settings);
        rig.after(Duration::ZERO).await;
        rig.sim.reset_calls();
        rig
    }

    /// Reads one object alone.
    pub async fn of(object: &str, count: usize) -> Self {
        Self::loaded(account(&[(object, count)]), json!({ "objects": [object] })).await
    }

    pub fn client(&self) -> Client {
        let options = ClientOptions { once: true, ..ClientOptions::default() };
        Client::new(&self.hubspot, options).unwrap()
    }

    /// Lets time pass, has the reader do what is due, and returns the events.
    pub async fn after(&mut self, time: Duration) -> Vec<Event> {
        self.try_after(time).await.unwrap();
        std::mem::take(&mut self.replica.events)
    }

    pub async fn poll(&mut self) -> Vec<Event> {
        self.after(MINUTE).await
    }

    /// A deletion may take two.
    pub async fn two_polls(&mut self) -> Vec<Event> {
        [self.poll().await, self.poll().await].concat()
    }

    pub async fn try_after(&mut self, time: Duration) -> Result<()> {
        self.sim.advance(time);
        if let Some((client, _)) = &self.running {
            // The reader hears HubSpot's time only in replies. With the budget spent, a slower way is left.
            if client.fetch::<Value>(Purpose::Metadata, &Request::get(paths::ACCOUNT, &[])).await.is_err() {
                client.wait_until(self.sim.now() / 1000 * 1000).await?;
            }
        } else {
            let client = self.client();
            let reader = Reader::open(self.ctx.clone(), client.clone(), self.settings.clone()).await?;
            self.running = Some((client, reader));
        }
        let result = self.running.as_mut().unwrap().1.catch_up().await;
        self.replica.catch_up(&self.ctx);
        result
    }

    /// Drops the work in hand as soon as `moment` holds, and stops.
    pub async fn interrupt(&mut self, moment: impl Fn(&Calls) -> bool) {
        let sim = self.sim.account();
        let reached = async {
            while !moment(&sim.calls()) {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        tokio::select! {
            result = self.try_after(MINUTE) => result.unwrap(),
            () = reached => {}
        }
        self.stop().await;
    }

    pub async fn stop(&mut self) {
        if let Some((_, reader)) = self.running.take() {
            reader.close().await.unwrap();
        }
        self.replica.catch_up(&self.ctx);
    }

    pub async fn change_settings(&mut self, settings: Value) {
        self.stop().await;
        self.settings = serde_json::from_value(settings).unwrap();
    }

    /// The reader starts on an empty log, while the replica keeps its rows.
    pub async fn lose_state(&mut self) {
        self.stop().await;
        self.folders.push(tempfile::tempdir().unwrap());
        self.ctx = StageContext::embedded(self.folders.last().unwrap().path()).unwrap();
        self.replica.switch_to(&self.ctx);
    }

    pub fn command(&self, action: Action) -> String {
        spoke_log::send_command(&*self.ctx.log, &self.ctx.topics, action).unwrap()
    }

    pub fn id(&self, object: &str, position: usize) -> u64 {
        self.sim.ids(object)[position]
    }

    #[track_caller]
    pub fn assert_equal(&self, object: &str) {
        assert_eq!(self.replica.difference(&self.sim, object), None);
    }

    #[track_caller]
    pub fn assert_links_equal(&self, from: &str, to: &str) {
        assert_eq!(self.replica.link_difference(&self.sim, from, to), None);
    }

    /// Waits on a reader that runs by itself.
    pub async fn eventually(&mut self, holds: impl Fn(&Self) -> bool) {
        let deadline = tokio::time::Instant::now() + 2 * MINUTE;
        loop {
            self.replica.catch_up(&self.ctx);
            if holds(self) {
                return;
            }
            assert!(tokio::time::Instant::now() < deadline, "it never held: {:?}", self.ctx.board.snapshot().problems);
            tokio::time::sleep(Duration::from_millis(30)).await;
        }
    }
}
