//! Waiting, and saying why.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use spoke_proto::{Error, Result};

use super::{Client, Shared, TEN_SECONDS};

const LONGEST_BETWEEN_LOOKS: Duration = Duration::from_mins(15);

impl Client {
    /// A long wait for a time on HubSpot's clock: midnight, or the allowed hours. It fails only when told to stop.
    ///
    /// This machine's timers stand still while it sleeps, so the wait looks at HubSpot's clock now and then, ever
    /// more seldom, with a request that has no token and costs nothing.
    pub async fn wait_until(&self, ms: i64) -> Result<()> {
        let shared = &*self.0;
        let watch_clock = async {
            let _watching = shared.clock_watch.lock().await;
            let mut between = Duration::from_secs(1);
            loop {
                tokio::time::sleep(between).await;
                if let Ok(reply) = shared.transport.send(shared.transport.ping()).await {
                    shared.observe_date(&reply);
                }
                between = between.mul_f32(1.5).min(LONGEST_BETWEEN_LOOKS);
            }
        };
        let wait = async {
            tokio::select! {
                () = self.sleep_until(ms) => {}
                () = watch_clock => {}
            }
        };
        shared.unless_stopped(wait).await
    }

    pub(super) async fn pause(&self, pause: Duration) -> Result<()> {
        if pause > 6 * TEN_SECONDS {
            self.wait_until(self.now_ms() + pause.as_millis() as i64).await
        } else {
            self.0.unless_stopped(tokio::time::sleep(pause)).await
        }
    }
}

impl Shared {
    pub(super) async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        self.options.stop.run_until_cancelled(work).await.ok_or_else(|| Error::transient("Spoke is stopping"))
    }
}

/// The reasons of the calls that are held up.
#[derive(Default)]
pub(super) struct Troubles {
    by_call: Mutex<BTreeMap<u64, Error>>,
    calls: AtomicU64,
}

/// One call's reason, which is taken back when the call ends.
pub(super) struct Slot<'a> {
    troubles: &'a Troubles,
    call: u64,
}

impl Troubles {
    pub fn slot(&self) -> Slot<'_> {
        Slot { troubles: self, call: self.calls.fetch_add(1, Ordering::Relaxed) }
    }

    pub fn oldest(&self) -> Option<Error> {
        self.by_call.lock().values().next().cloned()
    }
}

impl Slot<'_> {
    pub fn show(&mut self, error: Error) {
        let mut by_call = self.troubles.by_call.lock();
        if by_call.is_empty() {
            tracing::warn!("waiting: {error}");
        }
        by_call.entry(self.call).or_insert(error);
    }

    pub fn clear(&mut self) {
        self.troubles.by_call.lock().remove(&self.call);
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.clear();
    }
}
