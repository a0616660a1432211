//! Named points at which fault tests kill the process.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

static CRASH_AT: LazyLock<Option<(String, AtomicU64)>> = LazyLock::new(|| {
    let setting = std::env::var("SPOKE_CRASH_AT").ok()?;
    let (name, passes) = setting.split_once(':').unwrap_or((&setting, "1"));
    Some((name.to_owned(), AtomicU64::new(passes.parse().ok()?)))
});

/// With `SPOKE_CRASH_AT=name:N`, aborts the process the Nth time that it gets here, running no cleanup.
/// Names are `stage.moment`, such as `writer.after_commit_before_ack`.
pub fn crash_point(name: &str) {
    if let Some((armed, passes)) = &*CRASH_AT
        && armed == name
        && passes.fetch_sub(1, Ordering::Relaxed) == 1
    {
        std::process::abort();
    }
}
