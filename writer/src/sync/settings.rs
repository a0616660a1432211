//! `[syncs.NAME]`.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spoke_hubspot::AllowedHours;
use spoke_proto::settings::{Interval, enabled};
use spoke_proto::{Error, Result, time};

pub type Syncs = BTreeMap<String, SyncSettings>;

/// The `match` property that stands for HubSpot's record id.
pub const RECORD_ID: &str = "hs_object_id";

/// Writes a model or a query into HubSpot.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SyncSettings {
    /// `false` stops the sync and deletes nothing.
    #[serde(default = "enabled")]
    pub enabled: bool,
    /// The model or query whose rows are written.
    pub from: String,
    /// The object whose records are written, such as `companies` or `p_cars`. With `timeline`, the object that the
    /// events belong to (default `contacts`).
    pub object: Option<String>,
    /// In place of `object`: the custom behavioural event that each row is sent as, once.
    pub event: Option<String>,
    /// In place of `object`: the id of a timeline event template, or the name of an app event type.
    pub timeline: Option<NameOrId>,
    /// In place of `object`: the name or id of the static list whose members the rows are.
    pub list: Option<NameOrId>,
    /// Whether records are created, updated or both. Required with `object`.
    pub mode: Option<Mode>,
    /// How a row finds its record. A list is tried in order.
    #[serde(rename = "match")]
    pub matching: Matching,
    /// HubSpot's property names, each with the column that fills it.
    #[serde(default)]
    pub fields: BTreeMap<String, FieldSettings>,
    /// Links from the row's record to others, by a name of your choice.
    #[serde(default)]
    pub associations: BTreeMap<String, AssociationSettings>,
    /// What happens to a record whose row leaves. The default is `review`.
    pub on_removed: Option<OnRemoved>,
    /// What happens to a row whose record someone archived or erased in HubSpot, or to an event that matches none.
    #[serde(default)]
    pub on_missing: OnMissing,
    /// Put the row's value back when the reader sees someone overwrite an `always` field.
    #[serde(default)]
    pub restore: bool,
    /// Hold a run of more creates and updates than this for `spoke approve`: a count, or a share such as `"20%"`.
    pub hold_above: Option<Limit>,
    /// Hold more removals than this within an hour for `spoke approve`. The default holds more than 10 that are over
    /// a tenth of the sync's records, several that are over half, and any 10,000.
    pub hold_removals_above: Option<Limit>,
    /// How long changes that may be held must have stopped arriving before they are counted and sent.
    #[serde(default = "default_settle")]
    pub settle: Interval,
    /// Write only in these hours of the account's time zone, such as `"22:00-06:00"`.
    pub hours: Option<AllowedHours>,
    /// For events: the column with the time at which each happened. The default is when its row arrived.
    pub occurred_at: Option<String>,
    /// Required for events. Of the rows present at the first run, send none (`"skip"`), `"all"`, or those from a
    /// date on (`"2027-01-01"`).
    pub backfill: Option<Backfill>,
}

fn default_settle() -> Interval {
    Interval::seconds(10)
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum NameOrId {
    Name(String),
    Id(u64),
}

impl NameOrId {
    pub fn text(&self) -> String {
        match self {
            Self::Name(name) => name.trim().to_owned(),
            Self::Id(id) => id.to_string(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Update the row's record, or create it.
    Upsert,
    /// Never create a record.
    Update,
    /// Never change a record that exists.
    Create,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Matching {
    One(MatchSettings),
    InOrder(Vec<MatchSettings>),
}

impl Matching {
    pub fn keys(&self) -> &[MatchSettings] {
        match self {
            Self::One(key) => std::slice::from_ref(key),
            Self::InOrder(keys) => keys,
        }
    }
}

/// A property that must equal a column.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MatchSettings {
    /// A property with unique values, a contact's `email`, or `hs_object_id` (also spelled `_id`) for the record id.
    /// Any other property can only be used where nothing is created.
    pub property: String,
    /// The column that holds the value.
    pub column: String,
}

impl MatchSettings {
    pub fn property(&self) -> &str {
        if matches!(self.property.as_str(), "_id" | "id") { RECORD_ID } else { &self.property }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum FieldSettings {
    Column(String),
    Detailed(FieldDetails),
}

/// Where a property's value comes from, and when it is written.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FieldDetails {
    /// The column that holds the value.
    pub column: Option<String>,
    /// In place of `column`: one value for every row.
    pub value: Option<String>,
    /// When the property is written.
    #[serde(default)]
    pub write: Write,
}

impl FieldSettings {
    pub fn column(&self) -> Option<&str> {
        match self {
            Self::Column(column) => Some(column),
            Self::Detailed(details) => details.column.as_deref(),
        }
    }

    pub fn constant(&self) -> Option<&str> {
        match self {
            Self::Column(_) => None,
            Self::Detailed(details) => details.value.as_deref(),
        }
    }

    pub fn write(&self) -> Write {
        match self {
            Self::Column(_) => Write::Always,
            Self::Detailed(details) => details.write,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Write {
    /// Whenever the row's value changes. Null clears the property.
    #[default]
    Always,
    /// Only into a record that the sync creates.
    OnCreate,
    /// Only while the property is empty.
    IfEmpty,
}

/// A link from the row's record to another record.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AssociationSettings {
    /// The object at the other end.
    pub to: String,
    /// How the other record is found. Null means no link, and a JSON array several.
    #[serde(rename = "match")]
    pub matching: MatchSettings,
    /// The label's name or type id. Leave it out for a plain link.
    pub label: Option<NameOrId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnRemoved {
    /// Leave HubSpot untouched and list the row in `rejects`.
    #[default]
    Review,
    /// Empty the `always` fields and remove the links that the sync made.
    Clear,
    /// Move the record to the recycle bin.
    Archive,
    /// Delete the contact for good.
    Erase,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnMissing {
    /// List the row in `rejects`.
    #[default]
    Review,
    /// Create the record again. For an event, send it by email address, so that HubSpot creates the contact.
    Create,
}

/// A count of rows, or a share of the sync's records such as `"20%"`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Limit {
    Rows(u64),
    Share(Percent),
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Percent(pub f64);

impl TryFrom<String> for Percent {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let percent = text.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok());
        percent.filter(|percent| *percent >= 0.0).map(Self).ok_or(format!("\"{text}\" is not a share such as \"20%\""))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub enum Backfill {
    Skip,
    All,
    /// Milliseconds since 1970.
    Since(i64),
}

impl TryFrom<String> for Backfill {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.trim() {
            "skip" => Ok(Self::Skip),
            "all" => Ok(Self::All),
            date => time::parse_time(date)
                .filter(|_| date.contains('-'))
                .map(Self::Since)
                .ok_or(format!("\"{text}\" is not \"skip\", \"all\" or a date such as \"2027-01-01\"")),
        }
    }
}

/// What a sync writes, in the words of its settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Records { object: String, mode: Mode },
    Event { name: String },
    Timeline { template: String, object: String },
    List { list: String },
}

impl SyncSettings {
    /// Refuses what is wrong whatever the account holds.
    pub fn validate(&self, name: &str) -> Result<()> {
        self.kind().map(drop).map_err(|error| error.during(format!("[syncs.{name}] cannot be used")))
    }

    pub(super) fn kind(&self) -> Result<Kind> {
        let kind = match (&self.object, &self.event, &self.timeline, &self.list) {
            (Some(object), None, None, None) => {
                let missing =
                    Error::settings("`mode` is missing").hint("Add mode = \"upsert\", \"update\" or \"create\".");
                Kind::Records { object: object.trim().to_lowercase(), mode: self.mode.ok_or(missing)? }
            }
            (None, Some(name), None, None) => Kind::Event { name: name.trim().to_owned() },
            (object, None, Some(template), None) => Kind::Timeline {
                template: template.text(),
                object: object.as_deref().unwrap_or("contacts").trim().to_lowercase(),
            },
            (None, None, None, Some(list)) => Kind::List { list: list.text() },
            _ => {
                return Err(Error::settings("a sync writes exactly one thing")
                    .hint("Set one of `object`, `event`, `timeline` and `list`."));
            }
        };
        self.refuse_foreign_keys(&kind)?;
        self.refuse_contradictions(&kind)?;
        Ok(kind)
    }

    fn refuse_foreign_keys(&self, kind: &Kind) -> Result<()> {
        let records = matches!(kind, Kind::Records { .. });
        let list = matches!(kind, Kind::List { .. });
        let events = !records && !list;
        let timed = self.fields.values().any(|field| field.write() != Write::Always);
        let keys = [
            ("mode", self.mode.is_some(), records, "records"),
            ("associations", !self.associations.is_empty(), records, "records"),
            ("on_removed", self.on_removed.is_some(), records, "records"),
            ("on_missing", self.on_missing != OnMissing::Review, !list, "records or events"),
            ("restore", self.restore, records, "records"),
            ("write", timed, records, "records"),
            ("fields", !self.fields.is_empty(), !list, "records or events"),
            ("hold_removals_above", self.hold_removals_above.is_some(), !events, "records or list members"),
            ("occurred_at", self.occurred_at.is_some(), events, "events"),
            ("backfill", self.backfill.is_some(), events, "events"),
        ];
        match keys.into_iter().find(|(_, set, allowed, _)| *set && !allowed) {
            Some((key, _, _, owner)) => {
                Err(Error::settings(format!("`{key}` is only for a sync of {owner}")).hint("Remove it."))
            }
            None => Ok(()),
        }
    }

    fn refuse_contradictions(&self, kind: &Kind) -> Result<()> {
        let refuse = |wrong: bool, message: &str, hint: &str| {
            if wrong { Err(Error::settings(message).hint(hint)) } else { Ok(()) }
        };
        let keys = self.matching.keys();
        refuse(keys.is_empty(), "`match` is empty", "Name a property and the column that holds its value.")?;
        let distinct: BTreeSet<_> = keys.iter().map(MatchSettings::property).collect();
        refuse(distinct.len() < keys.len(), "`match` names a property twice", "Keep one of them.")?;
        for (property, field) in &self.fields {
            let message = format!("the field \"{property}\" needs exactly one of `column` and `value`");
            refuse(field.column().is_some() == field.constant().is_some(), &message, "Set one of them.")?;
            let other =
                keys.iter().any(|key| key.property() == property && Some(key.column.as_str()) != field.column());
            let message = format!("\"{property}\" is matched on one column and filled from another");
            refuse(other, &message, "Use one column for both, or the record could not be found again.")?;
        }
        match kind {
            Kind::Records { object, mode } => {
                let idle = *mode == Mode::Update && self.fields.is_empty() && self.associations.is_empty();
                refuse(idle, "the sync has nothing to write", "Add `fields` or an association.")?;
                let erase = self.on_removed == Some(OnRemoved::Erase) && !matches!(object.as_str(), "contacts" | "0-1");
                refuse(erase, "HubSpot erases only contacts", "Use on_removed = \"archive\".")?;
                let keyless = *mode != Mode::Update && distinct.iter().all(|property| *property == RECORD_ID);
                let hint = "Use mode = \"update\", or also match on a property with unique values.";
                refuse(keyless, "a record that is yet to be created cannot be matched on its id", hint)?;
                let removes = matches!(self.on_removed, Some(OnRemoved::Clear | OnRemoved::Archive | OnRemoved::Erase));
                let message =
                    "this `on_removed` changes records, also those that mode = \"create\" found and did not make";
                refuse(
                    *mode == Mode::Create && removes,
                    message,
                    "Use on_removed = \"review\", or mode = \"upsert\".",
                )?;
                let restore = *mode == Mode::Create && self.restore;
                refuse(restore, "`restore` changes records, and mode = \"create\" never does", "Remove one of them.")
            }
            Kind::Event { .. } | Kind::Timeline { .. } => {
                let hint = "Add backfill = \"skip\" if the rows there now were already sent, else \"all\" or a date.";
                refuse(self.backfill.is_none(), "`backfill` is missing, and an event cannot be taken back", hint)?;
                let undated = matches!(self.backfill, Some(Backfill::Since(_))) && self.occurred_at.is_none();
                refuse(undated, "a `backfill` date needs the time of each event", "Name its column in `occurred_at`.")
            }
            Kind::List { .. } => Ok(()),
        }
    }

    /// The columns that the sync reads, in order of name.
    pub fn columns(&self) -> Vec<&str> {
        let links = self.associations.values().map(|link| &link.matching);
        let keys = self.matching.keys().iter().chain(links).map(|key| key.column.as_str());
        let fields = self.fields.values().filter_map(FieldSettings::column);
        keys.chain(fields).chain(self.occurred_at.as_deref()).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Stands for the settings that decide what the ledger's rows mean.
    pub(super) fn digest(&self) -> u64 {
        let Self { from, mode, matching, fields, associations, on_removed, on_missing, occurred_at, .. } = self;
        let meaning = (from, mode, matching, fields, associations, on_removed, on_missing, occurred_at);
        xxhash_rust::xxh3::xxh3_64(format!("{meaning:?}").as_bytes())
    }

    /// The name of the object's stream, if the sync writes records.
    pub(super) fn written_object(&self) -> Option<String> {
        self.object.as_ref().filter(|_| self.timeline.is_none()).map(|object| object.trim().to_lowercase())
    }
}

/// The streams that must exist for these syncs to run: their inputs, and the objects that `restore` watches.
pub fn needed_streams(syncs: &Syncs) -> BTreeSet<String> {
    let watched = syncs.values().filter(|sync| sync.restore).filter_map(SyncSettings::written_object);
    syncs.values().map(|sync| sync.from.clone()).chain(watched).collect()
}
