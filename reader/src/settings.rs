//! The `[reader]` section of the settings.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use schemars::{JsonSchema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de};
use spoke_hubspot::AllowedHours;
use spoke_proto::settings::{Interval, Secret};
use spoke_proto::{Error, Result, time};

use crate::mask::Mask;

/// A shorter key could be guessed, and with it every hashed email address.
const SHORTEST_HASH_KEY: usize = 16;

/// What to read from HubSpot, and how often.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ReaderSettings {
    /// `false` stops reading and deletes nothing.
    pub enabled: bool,
    /// Whether to load what exists, follow changes, or both.
    pub mode: Mode,
    /// Where `mode = "incremental"` begins: a date, a time, or a length of time before the first run. The default is
    /// the moment of the first run.
    pub since: Option<Since>,
    /// HubSpot streams by name or wildcard: objects, custom objects as `p_cars`, and listings such as `owners`. The
    /// default, `["*"]`, is all that the token may read.
    pub objects: Vec<String>,
    /// Streams to leave out, by name or wildcard.
    pub exclude: Vec<String>,
    /// Links to read, each as `"from:to"`. The default is the usual pairs among the objects read.
    pub associations: Option<Vec<String>>,
    /// How often to ask for changes. The default is `"1m"`.
    pub poll_interval: Interval,
    /// How late HubSpot's search index may show a change. Once in this time, the period before last is searched
    /// again. The default is `"1h"`.
    pub lookback: Interval,
    /// The time in which every record's links are read again. The default is `"1h"`.
    pub link_sweep: Interval,
    /// The time in which every record is read again. The default is `"24h"`.
    pub full_sweep: Interval,
    /// The hours to which loads are confined, such as `"22:00-06:00"`. Polls go on at any hour.
    pub load_hours: Option<AllowedHours>,
    /// The secret behind every hashed column, of 16 characters or more. Changing it changes every hash.
    pub hash_key: Option<Secret>,
    /// Settings for one stream, by its name.
    pub streams: BTreeMap<String, StreamSettings>,
}

impl Default for ReaderSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            mode: Mode::default(),
            since: None,
            objects: vec!["*".to_owned()],
            exclude: Vec::new(),
            associations: None,
            poll_interval: Interval::seconds(60),
            lookback: Interval::seconds(3600),
            link_sweep: Interval::seconds(3600),
            full_sweep: Interval::seconds(24 * 3600),
            load_hours: None,
            hash_key: None,
            streams: BTreeMap::new(),
        }
    }
}

/// Whether to load what exists, follow changes, or both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Load everything, then poll.
    #[default]
    Automated,
    /// Load everything, then stop.
    Initial,
    /// Load nothing, and poll from `since` on.
    Incremental,
}

/// Settings for one object, link or listing.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StreamSettings {
    /// `false` stops this stream and deletes nothing.
    pub enabled: bool,
    /// Replaces the reader's `poll_interval`. For a listing, how often it is read.
    pub poll_interval: Option<Interval>,
    /// Replaces the reader's `lookback`.
    pub lookback: Option<Interval>,
    /// Replaces the reader's `link_sweep`, for this link or for the links from this object.
    pub link_sweep: Option<Interval>,
    /// Replaces the reader's `full_sweep`.
    pub full_sweep: Option<Interval>,
    /// An object's properties to read, by name or wildcard. The default is all.
    pub properties: Vec<String>,
    /// An object's properties to leave out, by name or wildcard.
    pub exclude_properties: Vec<String>,
    /// Which of an object's sensitive properties to read. The token needs the matching scope.
    pub sensitive: Sensitive,
    /// Read only the records changed since a date, a time, or a length of time before the load.
    pub changed_since: Option<Since>,
    /// Properties whose past values go to the stream `<object>_property_history`, by name or wildcard.
    pub history: Vec<String>,
    /// Columns that never leave the reader, by name or wildcard.
    pub drop: Vec<String>,
    /// Columns that leave the reader only as a keyed hash, by name or wildcard. They need `hash_key`.
    pub hash: Vec<String>,
}

impl Default for StreamSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            poll_interval: None,
            lookback: None,
            link_sweep: None,
            full_sweep: None,
            properties: vec!["*".to_owned()],
            exclude_properties: Vec::new(),
            sensitive: Sensitive::default(),
            changed_since: None,
            history: Vec::new(),
            drop: Vec::new(),
            hash: Vec::new(),
        }
    }
}

impl StreamSettings {
    /// A key that is set and that only an object can obey.
    pub(crate) fn key_for_objects(&self) -> Option<&'static str> {
        let keys = [
            ("properties", self.properties != ["*"]),
            ("exclude_properties", !self.exclude_properties.is_empty()),
            ("sensitive", self.sensitive != Sensitive::None),
            ("history", !self.history.is_empty()),
        ];
        keys.into_iter().find_map(|(key, is_set)| is_set.then_some(key))
    }
}

/// Which sensitive properties to read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Sensitive {
    /// None of them.
    #[default]
    None,
    /// Those marked sensitive.
    Sensitive,
    /// Those marked sensitive or highly sensitive.
    HighlySensitive,
}

/// A moment: `2026-01-31`, `2026-01-31T09:00:00Z`, or a length of time ago, such as `90d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Since {
    At(i64),
    Ago(Interval),
}

impl Since {
    pub fn ms(self, now_ms: i64) -> i64 {
        match self {
            Self::At(ms) => ms,
            Self::Ago(interval) => now_ms - interval.ms(),
        }
    }
}

impl<'de> Deserialize<'de> for Since {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const EXPECTED: &str = "expected a date such as \"2026-01-31\" or a length of time such as \"90d\", in quotes";
        let text = String::deserialize(deserializer).map_err(|_| de::Error::custom(EXPECTED))?;
        // Bare digits would read as epoch milliseconds, and "2026" surely means something else.
        let at = text.contains('-').then(|| time::parse_time(&text)).flatten();
        at.map(Self::At).or_else(|| text.parse().ok().map(Self::Ago)).ok_or_else(|| de::Error::custom(EXPECTED))
    }
}

impl JsonSchema for Since {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Since".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> schemars::Schema {
        json_schema!({ "type": "string" })
    }
}

impl ReaderSettings {
    /// Settings that read these HubSpot streams and no others, for a pipeline that only feeds syncs.
    pub fn only(streams: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let (mut objects, mut associations) = (Vec::new(), Vec::new());
        for stream in streams {
            let stream = stream.as_ref();
            let link = stream.split_once("_to_");
            objects.push(link.map_or(stream, |(from, _)| from).to_owned());
            associations.extend(link.map(|(from, to)| format!("{from}:{to}")));
        }
        Self { objects, associations: Some(associations), ..Self::default() }
    }

    /// Checks what can be checked without HubSpot.
    pub fn validate(&self) -> Result<()> {
        if self.since.is_some() && self.mode != Mode::Incremental {
            return Err(Error::settings("`since` has no meaning unless `mode` is \"incremental\"")
                .hint("To load only recent records, set `changed_since` under [reader.streams.NAME]."));
        }
        self.associations.iter().flatten().try_for_each(|pair| ends_of(pair).map(drop))?;
        let mut seen = BTreeSet::new();
        if let Some(name) = self.streams.keys().find(|name| !seen.insert(name.to_ascii_lowercase())) {
            return Err(Error::settings(format!("[reader.streams.{name}] is there twice, in different case"))
                .hint("Put its keys in one section."));
        }
        let own = [self.poll_interval, self.lookback, self.link_sweep, self.full_sweep];
        let others = self.streams.values().flat_map(|s| [s.poll_interval, s.lookback, s.link_sweep, s.full_sweep]);
        if own.into_iter().chain(others.flatten()).any(|interval| interval.ms() == 0) {
            return Err(Error::settings("an interval under [reader] is zero").hint("Give it a length, such as \"1m\"."));
        }
        let key_length = self.hash_key.as_ref().map_or(0, |key| key.expose().len());
        match self.streams.iter().find(|(_, stream)| !stream.hash.is_empty()) {
            Some((name, _)) if key_length < SHORTEST_HASH_KEY => Err(Error::settings(format!(
                "hashing columns of \"{name}\" needs a `hash_key` of at least {SHORTEST_HASH_KEY} characters"
            ))
            .hint("Make one with `openssl rand -hex 32`, and set hash_key = \"${SPOKE_HASH_KEY}\" under [reader].")),
            _ => Ok(()),
        }
    }

    /// A stream's own settings, or the defaults.
    pub fn stream(&self, name: &str) -> StreamSettings {
        let own = self.streams.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
        own.map(|(_, settings)| settings.clone()).unwrap_or_default()
    }

    pub fn mask(&self, stream: &str) -> Mask {
        let StreamSettings { drop, hash, .. } = self.stream(stream);
        Mask::new(drop, hash, self.hash_key.as_ref())
    }
}

/// The two objects of `"from:to"`.
pub(crate) fn ends_of(association: &str) -> Result<(&str, &str)> {
    let ends = association.split_once(':').map(|(from, to)| (from.trim(), to.trim()));
    ends.filter(|(from, to)| !from.is_empty() && !to.is_empty()).ok_or_else(|| {
        Error::settings(format!("\"{association}\" in `associations` is not a pair of objects"))
            .hint("Write it as \"contacts:companies\".")
    })
}
