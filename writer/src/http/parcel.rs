//! One change, ready to be posted.

use serde::{Deserialize, Serialize};
use spoke_proto::codec::{Codec, EventFormat, write_json_row};
use spoke_proto::schema::{SOURCE_ID, SOURCE_STREAM};
use spoke_proto::{Event, Op, Reason, Row, Schema, StreamKind};

use super::Body;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parcel {
    pub stream: String,
    pub key: String,
    pub version: i64,
    pub op: String,
    pub body: Vec<u8>,
    /// The HubSpot record whose erasure takes the reply and the reject with it.
    pub record: Option<(String, String)>,
}

impl Parcel {
    pub fn new(codec: &Codec, key: String, mut event: Event, body: Body) -> Self {
        let schema = codec.schema();
        let key_only = |row: Row| row.into_iter().filter(|(at, _)| schema.key.contains(at)).collect::<Row>();
        let source = |row: &Row, column| Some(row.text(codec.position(column)?)?.to_owned());
        let record = match &event.after {
            Some(_) if schema.kind == StreamKind::Object => Some((schema.stream.clone(), key.clone())),
            Some(row) => source(row, SOURCE_STREAM).zip(source(row, SOURCE_ID)),
            None => None,
        };
        // Telling of an erasure must not hand the erased values to one more system.
        if event.reason == Some(Reason::Erased) {
            event.before = event.before.map(key_only);
        }
        let (version, op) = (event.version, event.op.code().to_owned());
        let body = match (body, &event.after) {
            (Body::Event, _) => codec.encode(EventFormat::Json, &event),
            (Body::Row, Some(row)) => {
                // A receiver that patches its copy clears only what it is told is null.
                let empty = schema.columns.iter().enumerate().filter(|(at, _)| row.get(*at).is_none());
                row_with(schema, row, empty.map(|(_, column)| format!("{}:null", serde_json::json!(column.name))))
            }
            (Body::Row, None) => {
                row_with(schema, &key_only(event.before.unwrap_or_default()), ["\"_deleted\":true".to_owned()])
            }
        };
        Self { stream: schema.stream.clone(), key, version, op, body, record }
    }

    pub fn is_delete(&self) -> bool {
        self.op == Op::Delete.code()
    }

    /// The same on every attempt, and no other change's: versions come from one counter for the pipeline.
    pub fn idempotency_id(&self, pipeline: &str) -> String {
        format!("{}_{}_{}", pipeline.replace('.', "_"), self.stream, self.version)
    }

    /// The row, whichever stream it is of.
    pub fn subject(&self) -> String {
        format!("{}/{}", self.stream, self.key)
    }
}

/// A row as JSON, with more members after its own.
fn row_with(schema: &Schema, row: &Row, more: impl IntoIterator<Item = String>) -> Vec<u8> {
    let json = write_json_row(schema, row);
    let own = (json != "{}").then(|| json[1..json.len() - 1].to_owned());
    format!("{{{}}}", Vec::from_iter(own.into_iter().chain(more)).join(",")).into_bytes()
}
