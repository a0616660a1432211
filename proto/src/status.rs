//! What a process says about itself. Progress bars, `spoke status`, metrics and the console all read this one form,
//! so it holds no CRM values and no secrets. Counters count from the start of the process.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Error;

const COMMANDS_KEPT: usize = 50;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Heartbeat {
    pub instance: String,
    /// Of `reader`, `processor` and `writer`.
    pub stages: Vec<String>,
    pub started_ms: i64,
    pub at_ms: i64,
    /// The process has exited in good order.
    pub stopped: bool,
    pub status: Status,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    /// The reader's, by stream: objects, links, listings and models.
    pub sources: BTreeMap<String, SourceStatus>,
    /// The processor's, by stream.
    pub streams: BTreeMap<String, StreamStatus>,
    /// Raw messages that the processor has yet to apply.
    pub raw_lag: u64,
    pub targets: BTreeMap<String, TargetStatus>,
    pub syncs: BTreeMap<String, SyncStatus>,
    pub budget: Option<BudgetStatus>,
    /// What is wrong now, by subject as in the settings (`reader.tickets`, `targets.local`). Removed once it heals.
    pub problems: BTreeMap<String, Error>,
    pub commands: Vec<CommandOutcome>,
}

impl Status {
    pub fn source(&mut self, stream: &str) -> &mut SourceStatus {
        self.sources.entry(stream.to_owned()).or_default()
    }

    pub fn stream(&mut self, stream: &str) -> &mut StreamStatus {
        self.streams.entry(stream.to_owned()).or_default()
    }

    pub fn target(&mut self, target: &str) -> &mut TargetStatus {
        self.targets.entry(target.to_owned()).or_default()
    }

    pub fn sync(&mut self, sync: &str) -> &mut SyncStatus {
        self.syncs.entry(sync.to_owned()).or_default()
    }

    pub fn finish_command(&mut self, id: &str, error: Option<Error>) {
        self.commands.push(CommandOutcome { id: id.to_owned(), error });
        self.commands.drain(..self.commands.len().saturating_sub(COMMANDS_KEPT));
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    Starting,
    Loading,
    /// Polling, or following the log.
    Live,
    /// For the budget, the allowed hours or an input's load.
    Waiting,
    /// Nothing more to do in this mode.
    Done,
    /// See `problems`.
    Failing,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceStatus {
    pub phase: Phase,
    /// Rows read so far by the load, and how many it expects.
    pub loaded: u64,
    pub expected: Option<u64>,
    /// By the local clock.
    pub last_poll_ms: Option<i64>,
    pub unparsed: u64,
    /// Rows now in `rejects`.
    pub rejected: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StreamStatus {
    pub phase: Phase,
    /// Rows held now.
    pub rows: u64,
    /// By `op` code.
    pub events: BTreeMap<String, u64>,
    /// For a query, the streams that it reads.
    pub inputs: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TargetStatus {
    pub phase: Phase,
    /// `sqlite`, `postgres`, `http` and so on.
    pub kind: String,
    pub streams: Vec<String>,
    pub written: u64,
    pub rejected: u64,
    /// Messages not yet written.
    pub lag: u64,
    /// From the latest change at its source to its commit here.
    pub latency_ms: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SyncStatus {
    pub phase: Phase,
    pub from: String,
    pub lag: u64,
    /// Rows waiting for `spoke approve`.
    pub held: u64,
    /// Rows now in `rejects`.
    pub rejected: u64,
    /// The latest few, oldest first.
    pub runs: Vec<SyncRun>,
}

/// `received` is the sum of the other counts of rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SyncRun {
    pub started_ms: i64,
    pub finished_ms: i64,
    pub received: u64,
    pub created: u64,
    pub updated: u64,
    pub removed: u64,
    pub unchanged: u64,
    pub set_aside: u64,
    pub held: u64,
    pub calls: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BudgetStatus {
    /// The account's day, as `2027-01-02`.
    pub day: String,
    pub resets_ms: i64,
    /// The pipeline's share of the day's calls.
    pub allowed: u64,
    /// Today's calls by this process, by purpose.
    pub spent: BTreeMap<String, u64>,
    /// Today's calls by the pipeline's other and earlier processes.
    pub spent_elsewhere: u64,
    /// Calls by lane, then by HTTP status.
    pub calls: BTreeMap<String, BTreeMap<String, u64>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommandOutcome {
    pub id: String,
    pub error: Option<Error>,
}
