//! The keys of `[targets.NAME]` that only an HTTP target uses.

use std::collections::BTreeMap;
use std::num::{NonZeroU8, NonZeroU32};

use schemars::JsonSchema;
use serde::Deserialize;
use spoke_proto::settings::{Interval, Secret};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HttpSettings {
    /// HTTP: headers for every request, such as `Authorization`.
    pub headers: BTreeMap<String, Secret>,
    /// HTTP: what each request holds.
    pub body: Body,
    /// HTTP: the Standard Webhooks secret that signs each request: `whsec_` and then base64.
    pub signing_secret: Option<Secret>,
    /// HTTP: the most requests to send in a second. By default there is no cap.
    pub requests_per_second: Option<NonZeroU32>,
    /// HTTP: the most requests in flight, each for a different key. The default is 4.
    pub concurrency: NonZeroU8,
    /// HTTP: how long to wait for a reply. The default is `"30s"`.
    pub timeout: Interval,
    /// HTTP: the statuses that set a row aside. Any other failure is retried. The default is `[400, 409, 413, 422]`.
    pub reject_statuses: Vec<u16>,
    /// HTTP: also send the rows of loads and backfills, and those that a stream held when the target was added.
    pub send_existing: bool,
    /// HTTP: where a JSON reply holds the id for the `reply_id` column, as a JSON Pointer. The default is `"/id"`.
    pub reply_id: String,
}

impl Default for HttpSettings {
    fn default() -> Self {
        Self {
            headers: BTreeMap::new(),
            body: Body::Event,
            signing_secret: None,
            requests_per_second: None,
            concurrency: const { NonZeroU8::new(4).unwrap() },
            timeout: Interval::seconds(30),
            reject_statuses: vec![400, 409, 413, 422],
            send_existing: false,
            reply_id: "/id".to_owned(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Body {
    /// The change event, with `before` and `after`.
    Event,
    /// The row as it is now. For a delete, its key and `"_deleted": true`.
    Row,
}
