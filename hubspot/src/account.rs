//! The account behind the token.

use jiff::tz::{Offset, TimeZone};
use serde::Deserialize;
use spoke_proto::{Error, Result};

use crate::wire;

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    #[serde(rename = "portalId", deserialize_with = "wire::text")]
    pub id: String,
    /// `STANDARD`, `SANDBOX` and so on.
    pub account_type: Option<String>,
    pub company_currency: Option<String>,
    time_zone: Option<String>,
    utc_offset_milliseconds: Option<i32>,
}

impl Account {
    /// The zone at whose midnight the daily calls return.
    pub fn zone(&self) -> TimeZone {
        let named = self.time_zone.as_deref().and_then(|name| TimeZone::get(name).ok());
        let fixed = || Offset::from_seconds(self.utc_offset_milliseconds? / 1000).ok().map(TimeZone::fixed);
        named.or_else(fixed).unwrap_or(TimeZone::UTC)
    }

    /// Refuses any account but the one that the settings or the stored state belong to.
    pub fn must_be(&self, expected: &str) -> Result<()> {
        if self.id == expected.trim() {
            return Ok(());
        }
        Err(Error::failed(format!("the token is for HubSpot account {}, and this pipeline is for {expected}", self.id))
            .hint("Use that account's token. For another account, set up a pipeline with its own name and account_id."))
    }
}
