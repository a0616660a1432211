//! Shows loads as they go: a bar for each on a terminal, and a log line now and then elsewhere.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressState, ProgressStyle};
use spoke_proto::status::{Phase, Status};

use crate::output::{count, counted, span};

const LOG_EVERY: Duration = Duration::from_secs(10);
/// More would scroll a small terminal.
const MAX_BARS: usize = 12;

pub struct Progress {
    screen: MultiProgress,
    bars: BTreeMap<String, ProgressBar>,
    summary: ProgressBar,
    logged: Instant,
}

fn style(template: &str) -> ProgressStyle {
    let write = |text: String, out: &mut dyn std::fmt::Write| out.write_str(&text).unwrap_or_default();
    let rate = move |state: &ProgressState, out: &mut dyn std::fmt::Write| write(count(state.per_sec() as u64), out);
    let style = ProgressStyle::with_template(template).expect("the templates are fixed");
    style.with_key("rate", rate).progress_chars("━╸ ")
}

impl Progress {
    pub fn new(screen: &MultiProgress) -> Self {
        let summary = screen.add(ProgressBar::no_length().with_style(style("{spinner:.cyan} {wide_msg}")));
        Self { screen: screen.clone(), bars: BTreeMap::new(), summary, logged: Instant::now() }
    }

    pub fn show(&mut self, status: &Status) {
        let loading: BTreeMap<_, _> =
            status.sources.iter().filter(|(_, source)| source.phase == Phase::Loading).collect();
        for (_, bar) in self.bars.extract_if(.., |stream, _| !loading.contains_key(stream)) {
            bar.finish_and_clear();
            self.screen.remove(&bar);
        }
        let log = self.screen.is_hidden() && self.logged.elapsed() >= LOG_EVERY;
        for (stream, source) in loading {
            if !self.bars.contains_key(stream) && self.bars.len() < MAX_BARS {
                // A resumed load starts part of the way, which is no measure of its speed.
                let bar = ProgressBar::no_length().with_prefix(stream.clone()).with_position(source.loaded);
                let bar = self.screen.insert_before(&self.summary, bar);
                bar.set_style(style("{prefix:24!} {human_pos:>9} rows  {rate}/s"));
                bar.reset_eta();
                self.bars.insert(stream.clone(), bar);
            }
            let Some(bar) = self.bars.get(stream) else { continue };
            if let Some(expected) = source.expected {
                if bar.length().is_none() {
                    bar.set_style(style(
                        "{prefix:24!} {bar:14.cyan} {human_pos:>9}/{human_len:<9} {rate:>6}/s  {eta} left",
                    ));
                }
                bar.set_length(expected.max(source.loaded));
            }
            bar.set_position(source.loaded);
            if log {
                let left = source.expected.map(|_| span(bar.eta().as_millis() as i64));
                let (rows, per_second) = (source.loaded, bar.per_sec() as u64);
                tracing::info!(stream, rows, of = source.expected, per_second, left, "loading");
            }
        }
        if log {
            self.logged = Instant::now();
        }
        let is_live = !status.sources.is_empty() && status.sources.values().all(|source| source.phase == Phase::Live);
        let doing = if is_live { "Loaded, and watching for changes: " } else { "" };
        self.summary.set_message(format!("{doing}{}", summary(status)));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bars.values().chain([&self.summary]).for_each(ProgressBar::finish_and_clear);
    }
}

/// What this process has done, on one line.
pub fn summary(status: &Status) -> String {
    let events = status.streams.values().flat_map(|stream| stream.events.values()).sum();
    let written = status.targets.values().map(|target| target.written).sum();
    let calls = status.budget.as_ref().map(|budget| budget.calls.values().flat_map(BTreeMap::values).sum());
    let parts = [
        (!status.streams.is_empty()).then(|| counted(events, "event")),
        (!status.targets.is_empty()).then(|| format!("{} written", counted(written, "row"))),
        calls.map(|calls| counted(calls, "API call")),
        (!status.problems.is_empty()).then(|| counted(status.problems.len() as u64, "problem")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
