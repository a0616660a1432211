//! What every command is given.

use std::path::PathBuf;

use spoke_hubspot::{Client, ClientOptions};
use spoke_proto::{Context, Result};
use tokio::runtime::{Handle, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::settings::Settings;
use crate::telemetry::Telemetry;

/// Commands run on the main thread, outside the async runtime, because the log and the warehouses block.
pub struct App<'a> {
    pub config: PathBuf,
    pub cache_dir: Option<PathBuf>,
    pub telemetry: &'a Telemetry,
    pub runtime: Handle,
    pub stop: CancellationToken,
    owned_runtime: Option<Runtime>,
}

impl<'a> App<'a> {
    pub fn new(config: PathBuf, cache_dir: Option<PathBuf>, telemetry: &'a Telemetry) -> Result<Self> {
        let owned = Runtime::new().or_failed("could not start threads")?;
        let (runtime, stop) = (owned.handle().clone(), CancellationToken::new());
        Ok(Self { config, cache_dir, telemetry, runtime, stop, owned_runtime: Some(owned) })
    }

    pub fn settings(&self) -> Result<Settings> {
        Settings::load(&self.config)
    }

    pub fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    /// With `once`, retries are bounded.
    pub fn client(&self, settings: &Settings, once: bool) -> Result<Client> {
        let _runtime = self.runtime.enter();
        Client::new(&settings.hubspot()?, self.client_options(settings, once))
    }

    pub fn client_options(&self, settings: &Settings, once: bool) -> ClientOptions {
        // A rotated refresh token is kept beside the settings, unless that folder is not for writing.
        let moved = self.cache_dir.is_some() && settings.has("kafka");
        let state_dir = if moved { self.cache_dir(settings) } else { settings.state_dir() };
        ClientOptions { base_dir: settings.base_dir.clone(), state_dir, once, stop: self.stop.clone() }
    }

    pub fn cache_dir(&self, settings: &Settings) -> PathBuf {
        self.cache_dir.clone().unwrap_or_else(|| settings.own_dir().join("cache")).join(&settings.name)
    }

    /// From now on SIGTERM or Ctrl-C sets `stop`, and Ctrl-C after that ends the process at once.
    pub fn stop_on_signal(&self) -> Result<()> {
        let _runtime = self.runtime.enter();
        let listen = |kind| signal(kind).or_failed("could not listen for signals");
        let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
        let stop = self.stop.clone();
        self.runtime.spawn(async move {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            stop.cancel();
            // Supervisors often send SIGTERM twice, to the process and to its group.
            interrupt.recv().await;
            std::process::exit(130);
        });
        Ok(())
    }
}

impl Drop for App<'_> {
    /// Does not wait for a blocked call that a failed stage left behind.
    fn drop(&mut self) {
        self.owned_runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
