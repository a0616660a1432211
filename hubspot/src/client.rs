//! The client, and the way of every call through the budget, the lanes and the retries.

mod attempt;
mod waiting;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use attempt::Setback;
use backon::{BackoffBuilder, ExponentialBuilder};
use jiff::tz::TimeZone;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use spoke_proto::status::BudgetStatus;
use spoke_proto::{Error, Result};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use waiting::Troubles;

use crate::auth::Credentials;
use crate::budget::Budget;
use crate::clock::Clock;
use crate::lane::Lane;
use crate::transport::Transport;
use crate::{Account, Demand, HubSpotSettings, Outcome, Pace, Purpose, Request};

const TEN_SECONDS: Duration = Duration::from_secs(10);
/// The smallest ten-second limit that any token has. It holds until a reply says otherwise.
const LEAST_LIMIT: usize = 100;
/// A command gives up when HubSpot asks for a longer pause than this.
const LONGEST_PAUSE_ONCE: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Default)]
pub struct ClientOptions {
    /// The folder that `token_file` is relative to.
    pub base_dir: PathBuf,
    /// A private folder for the OAuth refresh token.
    pub state_dir: PathBuf,
    /// Retries are bounded, and a spent budget is an error instead of a wait.
    pub once: bool,
    /// Ends every call with a `Transient` error, except an unrepeatable one that is already on its way.
    pub stop: CancellationToken,
}

/// Clones share the limits and the budget, so make one for each process.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    settings: HubSpotSettings,
    options: ClientOptions,
    transport: Transport,
    credentials: Credentials,
    clock: Arc<Clock>,
    account: OnceLock<Account>,
    budget: Mutex<Budget>,
    general: Lane,
    search: Lane,
    associations: Lane,
    troubles: Troubles,
    /// Held by the one waiting call that looks at HubSpot's clock for all.
    clock_watch: tokio::sync::Mutex<()>,
}

impl Client {
    /// Checks the settings and calls nothing. Before a token's first use, its account is checked.
    pub fn new(settings: &HubSpotSettings, options: ClientOptions) -> Result<Self> {
        settings.check_limits()?;
        let (transport, clock) = (Transport::new(settings)?, Arc::new(Clock::new()));
        let client = Self(Arc::new(Shared {
            credentials: Credentials::new(settings, &options, &transport, &clock)?,
            account: OnceLock::new(),
            budget: Mutex::new(Budget::new(settings)),
            general: Lane::new(LEAST_LIMIT, TEN_SECONDS),
            search: Lane::new(settings.searches_per_second as usize, Duration::from_secs(1)),
            associations: Lane::new(LEAST_LIMIT, TEN_SECONDS),
            troubles: Troubles::default(),
            clock_watch: Default::default(),
            settings: settings.clone(),
            options,
            transport,
            clock,
        }));
        client.0.set_limit(LEAST_LIMIT, TEN_SECONDS);
        Ok(client)
    }

    /// One call the first time, and none after. It also sets the clock and the limits.
    pub async fn account(&self) -> Result<Account> {
        if self.0.account.get().is_none() {
            self.retry(|| async { self.0.identified_token().await.map(Outcome::Done) }).await?.into_result()?;
        }
        Ok(self.0.account.get().expect("a token was identified").clone())
    }

    /// Makes any call. `T` is read from a 2xx body, which is `null` if empty.
    pub async fn call<T: DeserializeOwned>(&self, purpose: Purpose, request: &Request) -> Result<Outcome<T>> {
        self.call_with(purpose, request, |body| serde_json::from_str(body)).await
    }

    /// As [`Self::call`], with a refusal as an error.
    pub async fn fetch<T: DeserializeOwned>(&self, purpose: Purpose, request: &Request) -> Result<T> {
        self.call(purpose, request).await?.into_result()
    }

    /// As [`Self::call`], for a reader that borrows from the body. If it fails, the reply counts as broken.
    pub async fn call_with<T>(
        &self,
        purpose: Purpose,
        request: &Request,
        parse: impl Fn(&str) -> serde_json::Result<T>,
    ) -> Result<Outcome<T>> {
        let span = tracing::info_span!(
            "hubspot.call",
            otel.kind = "client",
            call = %request,
            purpose = purpose.name(),
            status = tracing::field::Empty,
        );
        // Boxed, so that callers' futures stay small.
        Box::pin(self.retry(|| self.0.attempt(purpose, request, &parse)).instrument(span)).await
    }

    async fn retry<T, F>(&self, attempt: impl Fn() -> F) -> Result<Outcome<T>>
    where
        F: Future<Output = Result<Outcome<T>, Setback>>,
    {
        let Shared { settings: HubSpotSettings { retry, .. }, options, .. } = &*self.0;
        let delays = ExponentialBuilder::new().with_min_delay(retry.min_delay.0).with_max_delay(retry.max_delay.0);
        let mut delays = delays.with_jitter().without_max_times().build();
        let (mut trouble, mut failures, mut renewals) = (self.0.troubles.slot(), 0, 0);
        loop {
            let setback = match attempt().await {
                Ok(outcome) => return Ok(outcome),
                Err(setback) => setback,
            };
            match setback {
                Setback::Final(error) => return Err(error),
                Setback::Renewed(error) if renewals == 2 => return Err(error),
                Setback::Renewed(_) => renewals += 1,
                Setback::Spent(spent) if options.once => return Err(spent.error),
                Setback::Spent(spent) => {
                    trouble.show(spent.error);
                    self.wait_until(spent.until_ms).await?;
                    trouble.clear();
                }
                Setback::Passing { error, at_least } => {
                    (failures, renewals) = (failures + 1, 0);
                    if options.once && (failures >= retry.attempts || at_least > LONGEST_PAUSE_ONCE) {
                        return Err(error);
                    }
                    tracing::debug!(failures, "{error}");
                    if failures >= 3 || at_least > TEN_SECONDS {
                        trouble.show(error);
                    }
                    self.pause(delays.next().unwrap_or(retry.max_delay.0).max(at_least)).await?;
                }
            }
        }
    }

    /// HubSpot's clock, or a second or two behind it. Before the first reply, the local one.
    pub fn now_ms(&self) -> i64 {
        self.0.clock.now_ms()
    }

    /// The account's time zone. UTC until the account is known.
    pub fn zone(&self) -> TimeZone {
        self.0.account.get().map_or(TimeZone::UTC, Account::zone)
    }

    /// Sleeps until HubSpot's clock shows `ms`, as far as replies to other calls tell.
    pub async fn sleep_until(&self, ms: i64) {
        self.0.clock.sleep_until(ms).await;
    }

    /// Declares what a scheduler wants of the day, and says how much all schedulers must slow.
    pub fn pace(&self, scheduler: &'static str, demand: Demand) -> Pace {
        self.0.budget.lock().pace(scheduler, demand, self.now_ms())
    }

    /// For this process's heartbeat.
    pub fn budget(&self) -> BudgetStatus {
        self.0.budget.lock().status(self.now_ms())
    }

    /// Counts what another process of the pipeline has spent, or an earlier one, from its latest heartbeat.
    pub fn hear(&self, instance: &str, budget: &BudgetStatus) {
        self.0.budget.lock().hear(instance, budget);
    }

    /// Why calls are held up now, if any are: an outage, or a spent budget.
    pub fn trouble(&self) -> Option<Error> {
        self.0.troubles.oldest()
    }
}
