//! What the command line asks of a running pipeline, through the command topic.

use serde::{Deserialize, Serialize};

/// Each worker keeps its own position on the topic and ignores what is not for it. When it has carried a command out
/// it says so with [`Status::finish_command`](crate::status::Status::finish_command).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    pub id: String,
    pub issued_ms: i64,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Read a HubSpot stream or a model again and send every row, whatever the stored hashes say.
    ResyncStream {
        stream: String,
    },
    /// Read these records of an object again and send them, or their archive, merge or erasure.
    Reread {
        stream: String,
        ids: Vec<String>,
    },
    /// Refill a target from the log and delete the keys that the log lacks. No streams means all of them.
    RefillTarget {
        target: String,
        streams: Vec<String>,
    },
    /// Send a sync's records again, never its events. No keys means all of them.
    ResendSync {
        sync: String,
        keys: Vec<String>,
    },
    Trigger {
        model: String,
    },
    /// `source` is as in the `rejects` stream; none means all.
    RetryRejects {
        source: Option<String>,
    },
    Approve {
        sync: String,
    },
}
