//! When a model runs.

use std::borrow::Cow;
use std::str::FromStr;

use croner::Cron;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::{JsonSchema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de};
use spoke_proto::settings::Interval;

#[derive(Clone, Debug)]
pub enum Schedule {
    /// From the start of one run to the start of the next.
    Interval(Interval),
    Cron(Box<Cron>),
    Manual,
}

impl Default for Schedule {
    fn default() -> Self {
        Self::Interval(Interval::seconds(3600))
    }
}

impl Schedule {
    /// When the run after one that began at `last_ms` is due.
    pub fn next_after(&self, last_ms: i64, zone: &TimeZone) -> Option<i64> {
        match self {
            Self::Interval(interval) => Some(last_ms + interval.ms()),
            Self::Cron(cron) => {
                let last = Timestamp::from_second(last_ms.div_euclid(1000)).ok()?.to_zoned_datetime(zone.clone());
                Some(cron.find_next_occurrence(&last, false).ok()?.timestamp().as_millisecond())
            }
            Self::Manual => None,
        }
    }
}

impl FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let forms = "write a length of time such as \"15m\", a cron expression such as \"0 6 * * *\", or \"manual\"";
        let schedule = if text.eq_ignore_ascii_case("manual") {
            return Ok(Self::Manual);
        } else if text.starts_with('@') || text.split_whitespace().count() >= 5 {
            Self::Cron(Box::new(text.parse().map_err(|cause| format!("\"{text}\" is not valid cron: {cause}"))?))
        } else {
            Self::Interval(text.parse().map_err(|_| format!("\"{text}\" is not a schedule; {forms}"))?)
        };
        let now_ms = spoke_proto::time::now_ms();
        let comes = schedule.next_after(now_ms, &TimeZone::UTC).is_some_and(|next_ms| next_ms > now_ms);
        comes.then_some(schedule).ok_or_else(|| format!("\"{text}\" names no time to come; {forms}"))
    }
}

impl<'de> Deserialize<'de> for Schedule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl JsonSchema for Schedule {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Schedule".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> schemars::Schema {
        json_schema!({ "type": "string", "format": "schedule" })
    }
}

#[cfg(test)]
mod tests {
    use spoke_proto::time::parse_time;

    use super::*;

    fn next(schedule: &str, last: &str) -> Option<i64> {
        let paris = TimeZone::get("Europe/Paris").unwrap();
        schedule.parse::<Schedule>().unwrap().next_after(parse_time(last).unwrap(), &paris)
    }

    #[test]
    fn cron_keeps_its_local_hour_when_summer_time_begins() {
        assert_eq!(next("0 6 * * *", "2027-03-26T05:00:00.300Z"), parse_time("2027-03-27T05:00:00Z"));
        assert_eq!(next("0 6 * * *", "2027-03-27T05:00:00Z"), parse_time("2027-03-28T04:00:00Z"));
        assert_eq!(next("1h 30m", "2027-03-27T05:00:00Z"), parse_time("2027-03-27T06:30:00Z"));
        assert_eq!(next("Manual", "2027-03-27T05:00:00Z"), None);
    }

    #[test]
    fn what_never_comes_or_never_pauses_is_refused() {
        for text in ["0s", "0 0 30 2 *", "61 * * * *", "* * *", "15"] {
            assert!(text.parse::<Schedule>().is_err(), "{text}");
        }
    }
}
