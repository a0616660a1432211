//! The hours of the day to which a load or a sync is confined.

use std::borrow::Cow;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::Time;
use jiff::tz::TimeZone;
use schemars::{JsonSchema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de};
use spoke_proto::Result;

use crate::Client;

/// `"22:00-06:00"` in the account's time zone, or `"22:00-06:00 Europe/Paris"`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllowedHours {
    from: Time,
    to: Time,
    zone: Option<TimeZone>,
}

impl AllowedHours {
    /// When the hours next begin, or `None` during them.
    pub fn closed_until(&self, now_ms: i64, account_zone: &TimeZone) -> Option<i64> {
        let zone = self.zone.as_ref().unwrap_or(account_zone);
        let now = zone.to_datetime(Timestamp::from_millisecond(now_ms).ok()?);
        let (begun, ended) = (now.time() >= self.from, now.time() >= self.to);
        if if self.from < self.to { begun && !ended } else { begun || !ended } {
            return None;
        }
        let day = if begun { now.date().tomorrow().ok()? } else { now.date() };
        // In the hour that repeats when summer time ends, the start can already lie behind.
        Some(zone.to_timestamp(day.to_datetime(self.from)).ok()?.as_millisecond()).filter(|opens| *opens > now_ms)
    }
}

impl FromStr for AllowedHours {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let misread = || format!("\"{text}\" is not a range of hours; write it as \"22:00-06:00\"");
        let (from, rest) = text.split_once(['-', '–']).ok_or_else(misread)?;
        let (to, zone) = rest.trim().split_once(' ').map_or((rest, None), |(to, zone)| (to, Some(zone.trim())));
        let time = |text: &str| match text.trim() {
            "24:00" => Ok(Time::midnight()),
            text => Time::strptime("%H:%M", text).map_err(|_| misread()),
        };
        let (from, to) = (time(from)?, time(to)?);
        let unknown = |name| format!("\"{name}\" is not a time zone; write one such as \"Europe/Paris\"");
        let zone = zone.map(|name| TimeZone::get(name).map_err(|_| unknown(name))).transpose()?;
        Ok(Self { from, to, zone })
    }
}

impl<'de> Deserialize<'de> for AllowedHours {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl JsonSchema for AllowedHours {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "AllowedHours".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> schemars::Schema {
        json_schema!({ "type": "string", "format": "hours" })
    }
}

impl Client {
    /// When the hours next begin by HubSpot's clock, or `None` during them. Call [`Self::account`] first.
    pub fn closed_until(&self, hours: &AllowedHours) -> Option<i64> {
        hours.closed_until(self.now_ms(), &self.zone())
    }

    pub async fn wait_for_hours(&self, hours: &AllowedHours) -> Result<()> {
        self.account().await?;
        while let Some(opens_ms) = self.closed_until(hours) {
            self.wait_until(opens_ms).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use spoke_proto::time::parse_time;

    use super::*;

    #[test]
    fn hours_wrap_past_midnight_and_follow_their_zone() {
        let at = |time: &str| parse_time(&format!("2027-01-{time}Z"));
        let closed = |hours: &str, now| hours.parse::<AllowedHours>().unwrap().closed_until(at(now)?, &TimeZone::UTC);
        assert_eq!(closed("22:00-06:00", "02T05:59"), None);
        assert_eq!(closed("22:00-06:00", "02T06:00"), at("02T22:00"));
        assert_eq!(closed("9:00 - 17:00", "02T17:00"), at("03T09:00"));
        assert_eq!(closed("00:00-24:00", "02T17:00"), None);
        assert_eq!(closed("22:00-06:00 Europe/Paris", "02T12:00"), at("02T21:00"));
        assert!("nights".parse::<AllowedHours>().is_err() && "1:00-2:00 Mars".parse::<AllowedHours>().is_err());
    }
}
