//! Every metric, defined once for Prometheus and OTLP as a view of `Status`.

use std::collections::BTreeMap;

use spoke_proto::Op;
use spoke_proto::status::{BudgetStatus, Status};

use crate::output::word;

/// The values of a metric's labels, and its value.
type Sample = (Vec<String>, f64);

pub struct Metric {
    pub name: &'static str,
    pub labels: &'static [&'static str],
    pub help: &'static str,
    /// Takes the time now, in milliseconds.
    pub read: fn(&Status, i64) -> Vec<Sample>,
}

impl Metric {
    pub fn is_counter(&self) -> bool {
        self.name.ends_with("_total")
    }
}

fn each<T>(items: &BTreeMap<String, T>, value: impl Fn(&T) -> Option<f64>) -> Vec<Sample> {
    items.iter().filter_map(|(name, item)| Some((vec![name.clone()], value(item)?))).collect()
}

fn counts<T>(items: &BTreeMap<String, T>, count: impl Fn(&T) -> u64) -> Vec<Sample> {
    each(items, |item| Some(count(item) as f64))
}

fn of_budget(status: &Status, value: impl Fn(&BudgetStatus) -> u64) -> Vec<Sample> {
    let known = status.budget.iter().filter(|budget| !budget.day.is_empty());
    known.map(|budget| (Vec::new(), value(budget) as f64)).collect()
}

fn seconds(ms: i64) -> f64 {
    ms.max(0) as f64 / 1000.0
}

pub const METRICS: &[Metric] = &[
    Metric {
        name: "spoke_build_info",
        labels: &["version"],
        help: "Always 1.",
        read: |_, _| vec![(vec![env!("CARGO_PKG_VERSION").to_owned()], 1.0)],
    },
    Metric {
        name: "spoke_problem",
        labels: &["subject", "kind"],
        help: "1 for each thing that is failing now. `spoke status` says why.",
        read: |status, _| {
            status.problems.iter().map(|(subject, error)| (vec![subject.clone(), word(error.kind)], 1.0)).collect()
        },
    },
    Metric {
        name: "spoke_source_poll_age_seconds",
        labels: &["stream"],
        help: "Time since the last good poll of a HubSpot stream, or run of a model.",
        read: |status, now| each(&status.sources, |source| source.last_poll_ms.map(|at| seconds(now - at))),
    },
    Metric {
        name: "spoke_source_loaded_rows",
        labels: &["stream"],
        help: "Rows that the load has read.",
        read: |status, _| counts(&status.sources, |source| source.loaded),
    },
    Metric {
        name: "spoke_source_expected_rows",
        labels: &["stream"],
        help: "Rows that the load expects.",
        read: |status, _| each(&status.sources, |source| source.expected.map(|rows| rows as f64)),
    },
    Metric {
        name: "spoke_source_unparsed_values_total",
        labels: &["stream"],
        help: "Values that did not fit their type and went to `_unparsed`.",
        read: |status, _| counts(&status.sources, |source| source.unparsed),
    },
    Metric {
        name: "spoke_hubspot_calls_total",
        labels: &["lane", "status"],
        help: "Calls to HubSpot.",
        read: |status, _| {
            let lanes = status.budget.iter().flat_map(|budget| &budget.calls);
            let calls = lanes.flat_map(|(lane, calls)| calls.iter().map(move |(status, calls)| (lane, status, calls)));
            calls.map(|(lane, status, calls)| (vec![lane.clone(), status.clone()], *calls as f64)).collect()
        },
    },
    Metric {
        name: "spoke_budget_allowed_calls",
        labels: &[],
        help: "The pipeline's share of the day's calls.",
        read: |status, _| of_budget(status, |budget| budget.allowed),
    },
    Metric {
        name: "spoke_budget_remaining_calls",
        labels: &[],
        help: "What is left of that share, after the calls of all processes.",
        read: |status, _| {
            of_budget(status, |budget| {
                budget.allowed.saturating_sub(budget.spent.values().sum::<u64>() + budget.spent_elsewhere)
            })
        },
    },
    Metric {
        name: "spoke_budget_spent_calls",
        labels: &["purpose"],
        help: "Today's calls by this process.",
        read: |status, _| status.budget.iter().flat_map(|budget| counts(&budget.spent, |calls| *calls)).collect(),
    },
    Metric {
        name: "spoke_raw_lag_messages",
        labels: &[],
        help: "Raw messages that the processor has yet to apply.",
        read: |status, _| vec![(Vec::new(), status.raw_lag as f64)],
    },
    Metric {
        name: "spoke_events_total",
        labels: &["stream", "op"],
        help: "Events published.",
        // Each op starts at zero, or a rate would miss its first events.
        read: |status, _| {
            let streams = status.streams.iter().flat_map(|stream| Op::ALL.map(|op| (stream, op.code())));
            let sample = |((name, stream), op): ((&String, &spoke_proto::status::StreamStatus), &str)| {
                (vec![name.clone(), op.to_owned()], stream.events.get(op).copied().unwrap_or(0) as f64)
            };
            streams.map(sample).collect()
        },
    },
    Metric {
        name: "spoke_stream_rows",
        labels: &["stream"],
        help: "Rows that a stream holds. The stream `rejects` counts all that is set aside.",
        read: |status, _| counts(&status.streams, |stream| stream.rows),
    },
    Metric {
        name: "spoke_target_written_rows_total",
        labels: &["target"],
        help: "Rows written to a target.",
        read: |status, _| counts(&status.targets, |target| target.written),
    },
    Metric {
        name: "spoke_target_rejected_rows_total",
        labels: &["target"],
        help: "Rows that a target could not take.",
        read: |status, _| counts(&status.targets, |target| target.rejected),
    },
    Metric {
        name: "spoke_target_lag_messages",
        labels: &["target"],
        help: "Consumer lag: messages not yet written to a target.",
        read: |status, _| counts(&status.targets, |target| target.lag),
    },
    Metric {
        name: "spoke_target_latency_seconds",
        labels: &["target"],
        help: "End-to-end lag: from the latest change at its source to its commit in the target.",
        read: |status, _| each(&status.targets, |target| target.latency_ms.map(seconds)),
    },
    Metric {
        name: "spoke_sync_lag_messages",
        labels: &["sync"],
        help: "Messages that a sync has yet to read.",
        read: |status, _| counts(&status.syncs, |sync| sync.lag),
    },
    Metric {
        name: "spoke_sync_rejected_rows",
        labels: &["sync"],
        help: "Rows of a sync that are set aside.",
        read: |status, _| counts(&status.syncs, |sync| sync.rejected),
    },
    Metric {
        name: "spoke_sync_held_rows",
        labels: &["sync"],
        help: "Rows waiting for `spoke approve`.",
        read: |status, _| counts(&status.syncs, |sync| sync.held),
    },
];

/// Prometheus's text format.
pub fn exposition(status: &Status, now_ms: i64) -> String {
    let mut text = String::new();
    for metric @ Metric { name, help, .. } in METRICS {
        let kind = if metric.is_counter() { "counter" } else { "gauge" };
        text += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        for (values, value) in (metric.read)(status, now_ms) {
            let escape = |value: String| value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            let labels =
                metric.labels.iter().zip(values).map(|(label, value)| format!("{label}=\"{}\"", escape(value)));
            let labels = labels.collect::<Vec<_>>().join(",");
            text +=
                &if labels.is_empty() { format!("{name} {value}\n") } else { format!("{name}{{{labels}}} {value}\n") };
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use spoke_proto::Error;

    use super::*;

    fn named_in(text: &str) -> BTreeSet<&str> {
        text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| word.starts_with("spoke_")).collect()
    }

    fn defined() -> BTreeSet<&'static str> {
        METRICS.iter().map(|metric| metric.name).collect()
    }

    /// The manual pins the names: renaming a metric breaks people's alerts.
    #[test]
    fn the_manual_lists_exactly_the_metrics() {
        assert_eq!(named_in(include_str!("../../../docs/telemetry.md")), defined());
    }

    #[test]
    fn the_dashboard_and_alerts_name_only_metrics_that_exist() {
        let dashboard = include_str!("../../../deploy/helm/spoke/files/dashboard.json");
        serde_json::from_str::<serde_json::Value>(dashboard).unwrap();
        for text in [dashboard, include_str!("../../../deploy/helm/spoke/files/alerts.yaml")] {
            assert!(named_in(text).len() > 5);
            assert_eq!(named_in(text).difference(&defined()).collect::<Vec<_>>(), Vec::<&&str>::new());
        }
    }

    #[test]
    fn every_metric_has_a_sample_with_all_its_labels() {
        let mut status = Status::default();
        status.source("deals").last_poll_ms = Some(1000);
        status.source("deals").expected = Some(5);
        status.stream("deals").events.insert("u".into(), 3);
        status.target("local").latency_ms = Some(250);
        status.sync("health").held = 2;
        status.problems.insert("reader.\"odd\"".into(), Error::transient("down"));
        status.budget = Some(BudgetStatus {
            day: "2027-01-02".into(),
            allowed: 100,
            spent: [("poll".into(), 30)].into(),
            spent_elsewhere: 20,
            calls: [("search".into(), [("429".into(), 4)].into())].into(),
            ..BudgetStatus::default()
        });
        for metric in METRICS {
            assert_eq!((metric.read)(&status, 0)[0].0.len(), metric.labels.len(), "{}", metric.name);
        }
        let text = exposition(&status, 3500);
        for line in [
            r#"spoke_source_poll_age_seconds{stream="deals"} 2.5"#,
            r#"spoke_events_total{stream="deals",op="u"} 3"#,
            r#"spoke_events_total{stream="deals",op="d"} 0"#,
            r#"spoke_hubspot_calls_total{lane="search",status="429"} 4"#,
            r#"spoke_problem{subject="reader.\"odd\"",kind="transient"} 1"#,
            "spoke_budget_remaining_calls 50",
        ] {
            assert!(text.lines().any(|found| found == line), "{line} is not in\n{text}");
        }
    }
}
