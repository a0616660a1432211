//! What was called, and how often.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Serialize;
use serde_json::{Value, json};

/// Calls that share a rate window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Lane {
    General,
    Search,
    Associations,
    /// Spends no quota.
    OAuth,
}

/// A kind of call, whichever way its path is spelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Endpoint {
    AccountDetails,
    ApiUsage,
    Properties,
    /// Creating, changing or removing a property or a group.
    PropertyWrite,
    Schemas,
    List,
    /// The list endpoint with `archived=true`.
    ListArchived,
    Get,
    Search,
    BatchRead,
    /// Single or batch, as are the next two.
    Create,
    Update,
    Archive,
    Upsert,
    Merge,
    Erase,
    AssociationRead,
    AssociationLabels,
    /// With labels or without.
    AssociationCreate,
    /// Of links or of labels.
    AssociationArchive,
    Owners,
    Pipelines,
    Lists,
    ListCreate,
    Memberships,
    MembershipWrite,
    Forms,
    FormSubmissions,
    EmailEvents,
    SubscriptionChanges,
    EmailCampaigns,
    MarketingEmails,
    MarketingCampaigns,
    Workflows,
    EventDefinitions,
    CustomEvents,
    TimelineEvents,
    Authorize,
    Token,
    Introspect,
    Revoke,
    /// A path that HubSpot does not have.
    Unknown,
}

impl Endpoint {
    pub fn lane(self) -> Lane {
        use Endpoint::*;
        match self {
            Search => Lane::Search,
            AssociationRead | AssociationLabels | AssociationCreate | AssociationArchive => Lane::Associations,
            Authorize | Token | Introspect | Revoke => Lane::OAuth,
            _ => Lane::General,
        }
    }

    /// Whether the call changes the account.
    pub fn writes(self) -> bool {
        use Endpoint::*;
        matches!(self, PropertyWrite | Create | Update | Archive | Upsert | Merge | Erase)
            || matches!(self, AssociationCreate | AssociationArchive | ListCreate | MembershipWrite)
            || matches!(self, CustomEvents | TimelineEvents)
    }
}

/// Counts of calls. One that got no reply has status 0.
#[derive(Clone, Debug, Default)]
pub struct Calls {
    counts: BTreeMap<(Endpoint, Option<String>, u16), u64>,
}

impl Calls {
    pub(crate) fn add(&mut self, endpoint: Endpoint, object: Option<String>, status: u16) {
        *self.counts.entry((endpoint, object, status)).or_default() += 1;
    }

    /// The calls for which `wanted(endpoint, status)` holds.
    pub fn count(&self, wanted: impl Fn(Endpoint, u16) -> bool) -> u64 {
        self.counts.iter().filter(|((endpoint, _, status), _)| wanted(*endpoint, *status)).map(|(_, count)| count).sum()
    }

    pub fn total(&self) -> u64 {
        self.count(|_, _| true)
    }

    pub fn lane(&self, lane: Lane) -> u64 {
        self.count(|endpoint, _| endpoint.lane() == lane)
    }

    pub fn endpoint(&self, wanted: Endpoint) -> u64 {
        self.count(|endpoint, _| endpoint == wanted)
    }

    pub fn status(&self, wanted: u16) -> u64 {
        self.count(|_, status| status == wanted)
    }

    pub fn writes(&self) -> u64 {
        self.count(|endpoint, _| endpoint.writes())
    }

    /// Only the calls about one object. An association call is about its `from` object.
    pub fn object(&self, name: &str) -> Self {
        let mut only = self.clone();
        only.counts.retain(|(_, object, _), _| object.as_deref() == Some(name));
        only
    }

    pub(crate) fn to_json(&self) -> Value {
        let row = |((endpoint, object, status), count): (&(Endpoint, Option<String>, u16), &u64)| json!({ "endpoint": endpoint, "lane": endpoint.lane(), "object": object, "status": status, "count": count });
        json!({ "total": self.total(), "calls": self.counts.iter().map(row).collect::<Value>() })
    }
}

/// A request that the simulator received.
#[derive(Clone, Debug)]
pub struct Request {
    pub endpoint: Endpoint,
    pub object: Option<String>,
    pub method: String,
    /// With the query.
    pub path: String,
    pub body: Bytes,
    pub status: u16,
    /// By the account's clock, in epoch milliseconds.
    pub at: i64,
}

impl Request {
    /// The body, or null if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}
