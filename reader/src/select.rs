//! Which streams the settings ask for, among those that the account has.

use spoke_hubspot::{Client, ObjectType};
use spoke_proto::names::{did_you_mean, is_wildcard, matches_any};
use spoke_proto::settings::Interval;
use spoke_proto::{Error, ErrorKind, Result};

use crate::listing::{self, ListingPlan, Selected};
use crate::mask::Mask;
use crate::settings::ends_of;
use crate::{Mode, ReaderSettings, Since, StreamSettings};

const CUSTOM_PREFIX: &str = "p_";
const ACTIVITIES: [&str; 7] = ["notes", "calls", "emails", "meetings", "tasks", "communications", "postal_mail"];
const USUAL_LINKS: [(&str, &str); 6] = [
    ("contacts", "companies"),
    ("deals", "companies"),
    ("tickets", "companies"),
    ("deals", "contacts"),
    ("tickets", "contacts"),
    ("deals", "line_items"),
];

#[derive(Clone, Debug)]
pub struct ChosenObject {
    pub kind: ObjectType,
    /// Asked for by name, so it is an error if it cannot be read.
    pub named: bool,
    pub settings: StreamSettings,
    pub mask: Mask,
    pub mode: Mode,
    since: Option<Since>,
    pub poll_interval: Interval,
    pub lookback: Interval,
    pub full_sweep: Interval,
}

impl ChosenObject {
    fn new(kind: &ObjectType, named: bool, reader: &ReaderSettings) -> Self {
        let settings = reader.stream(&kind.name);
        Self {
            kind: kind.clone(),
            named,
            mask: reader.mask(&kind.name),
            mode: reader.mode,
            since: reader.since,
            poll_interval: settings.poll_interval.unwrap_or(reader.poll_interval),
            lookback: settings.lookback.unwrap_or(reader.lookback),
            full_sweep: settings.full_sweep.unwrap_or(reader.full_sweep),
            settings,
        }
    }

    pub fn name(&self) -> &str {
        &self.kind.name
    }

    /// Records last changed before this are not wanted.
    pub fn since_ms(&self, now_ms: i64) -> Option<i64> {
        let start = (self.mode == Mode::Incremental).then(|| self.since.map_or(now_ms, |since| since.ms(now_ms)));
        start.max(self.settings.changed_since.map(|since| since.ms(now_ms)))
    }

    pub fn history_stream(&self) -> Option<String> {
        (!self.settings.history.is_empty()).then(|| self.history_name())
    }

    pub fn history_name(&self) -> String {
        format!("{}_property_history", self.name())
    }
}

#[derive(Clone, Debug)]
pub struct ChosenLink {
    pub from: ObjectType,
    pub to: ObjectType,
    pub named: bool,
    pub sweep: Interval,
}

impl ChosenLink {
    pub fn name(&self) -> String {
        format!("{}_to_{}", self.from.name, self.to.name)
    }
}

#[derive(Clone, Debug)]
pub struct Selection {
    pub objects: Vec<ChosenObject>,
    pub links: Vec<ChosenLink>,
    /// With whether each was asked for by name.
    listings: Vec<(&'static str, bool)>,
    /// Custom objects that were asked for by name, and why the token cannot look them up.
    pub unreachable: Vec<(String, Error)>,
    sees_custom: bool,
}

impl Selection {
    /// Asks HubSpot for its custom objects only if the settings could mean one.
    pub async fn discover(client: &Client, settings: &ReaderSettings) -> Result<Self> {
        let custom = if may_mean_custom(settings) { client.custom_types().await } else { Ok(Vec::new()) };
        match custom {
            Ok(custom) => Self::among(custom, None, settings),
            Err(error) if error.is(ErrorKind::Denied) => Self::among(Vec::new(), Some(&error), settings),
            Err(error) => Err(error),
        }
    }

    fn among(custom: Vec<ObjectType>, custom_denied: Option<&Error>, settings: &ReaderSettings) -> Result<Self> {
        let types: Vec<_> = ObjectType::standard().chain(custom).collect();
        let listings: Vec<&str> = listing::names().collect();
        let known = || types.iter().map(|kind| kind.name.as_str()).chain(listings.iter().copied());
        let is_hidden = |name: &str| custom_denied.is_some() && is_custom(name);
        let check = |name: &str, key: &str| {
            if is_wildcard(name) || is_hidden(name) || known().any(|known| known.eq_ignore_ascii_case(name)) {
                return Ok(());
            }
            Err(Error::settings(format!("HubSpot has no stream \"{name}\"{}", did_you_mean(name, known())))
                .hint(format!("Correct it in `{key}`. Names are plural, and a custom object's begins with p_.")))
        };
        let is_link = |name: &str| name.split_once("_to_").is_some_and(|(a, b)| check(a, "").and(check(b, "")).is_ok());
        for name in &settings.objects {
            check(name, "objects").map_err(|error| match is_link(name) {
                true => Error::settings(format!("\"{name}\" in `objects` is a link"))
                    .hint(format!("Choose it with associations = [\"{}\"].", name.replacen("_to_", ":", 1))),
                false => error,
            })?;
        }
        settings.exclude.iter().filter(|name| !is_link(name)).try_for_each(|name| check(name, "exclude"))?;
        let named_links = settings.associations.iter().flatten().map(|pair| ends_of(pair));
        let named_links = named_links.collect::<Result<Vec<_>>>()?;
        named_links.iter().flat_map(|(from, to)| [from, to]).try_for_each(|name| check(name, "associations"))?;
        for name in settings.streams.keys() {
            if is_wildcard(name) {
                return Err(Error::settings(format!("[reader.streams.\"{name}\"] must name one stream"))
                    .hint("Repeat the section for each stream."));
            } else if !is_link(name) {
                check(name, "[reader.streams]")?;
            } else if !settings.mask(name).is_empty() {
                return Err(Error::settings(format!("the columns of the link {name} cannot be dropped or hashed"))
                    .hint("To leave the link out, set `enabled = false`."));
            }
            let is_object = is_hidden(name) || types.iter().any(|kind| kind.name.eq_ignore_ascii_case(name));
            if let Some(key) = settings.stream(name).key_for_objects().filter(|_| !is_object) {
                return Err(Error::settings(format!("`{key}` is for CRM objects, and {name} is not one"))
                    .hint("Remove it. To leave out a listing's columns, use `drop`."));
            }
        }

        let is_read = |name: &str| {
            matches_any(&settings.objects, name)
                && !matches_any(&settings.exclude, name)
                && settings.stream(name).enabled
        };
        let is_named = |name: &str| settings.objects.iter().any(|typed| typed.eq_ignore_ascii_case(name));
        let read = types.iter().filter(|kind| is_read(&kind.name));
        let objects: Vec<_> = read.map(|kind| ChosenObject::new(kind, is_named(&kind.name), settings)).collect();
        let links = match settings.associations {
            None => usual_links(&objects, settings),
            Some(_) => {
                let visible = named_links.into_iter().filter(|(from, to)| !is_hidden(from) && !is_hidden(to));
                links_named(visible, &types, &objects, settings)?
            }
        };
        let hidden = settings.objects.iter().filter(|name| !is_wildcard(name) && is_hidden(name) && is_read(name));
        Ok(Self {
            sees_custom: custom_denied.is_none(),
            objects,
            links: links.into_iter().filter(|link| settings.stream(&link.name()).enabled).collect(),
            listings: listings.iter().filter(|name| is_read(name)).map(|&name| (name, is_named(name))).collect(),
            unreachable: hidden.filter_map(|name| Some((name.to_lowercase(), custom_denied?.clone()))).collect(),
        })
    }

    /// Whether it has an object that `current` lacks, or lacks one for a better reason than a lost scope.
    pub fn has_news_for(&self, current: &Self) -> bool {
        let kinds = |selection: &Self| Vec::from_iter(selection.objects.iter().map(|object| object.kind.clone()));
        self.sees_custom && kinds(self) != kinds(current)
    }

    pub fn listing_plan(&self, settings: &ReaderSettings) -> ListingPlan {
        let everything = settings.objects == ["*"] && settings.exclude.is_empty();
        ListingPlan {
            streams: self
                .listings
                .iter()
                .map(|&(name, explicit)| Selected { name: name.to_owned(), explicit })
                .collect(),
            // No objects means all, with those that are yet to be made.
            objects: self.objects.iter().filter(|_| !everything).map(|object| object.kind.clone()).collect(),
            settings: settings.clone(),
        }
    }

    pub fn object(&self, name: &str) -> Option<&ChosenObject> {
        self.objects.iter().find(|object| object.name() == name)
    }
}

fn is_custom(name: &str) -> bool {
    name.to_lowercase().starts_with(CUSTOM_PREFIX)
}

pub fn may_mean_custom(settings: &ReaderSettings) -> bool {
    let ends = settings.associations.iter().flatten().flat_map(|pair| pair.split(':').map(str::trim));
    let others = settings.exclude.iter().chain(settings.streams.keys()).flat_map(|name| name.split("_to_"));
    settings.objects.iter().any(|name| is_wildcard(name) || is_custom(name)) || ends.chain(others).any(is_custom)
}

fn link(from: &ObjectType, to: &ObjectType, named: bool, settings: &ReaderSettings) -> ChosenLink {
    let link = ChosenLink { from: from.clone(), to: to.clone(), named, sweep: settings.link_sweep };
    let own = settings.stream(&link.name()).link_sweep.or(settings.stream(&from.name).link_sweep);
    ChosenLink { sweep: own.unwrap_or(link.sweep), ..link }
}

fn usual_links(objects: &[ChosenObject], settings: &ReaderSettings) -> Vec<ChosenLink> {
    let activities = ACTIVITIES.into_iter().flat_map(|from| ["contacts", "companies", "deals"].map(|to| (from, to)));
    let read = |name| objects.iter().find(|object| object.name() == name).map(|object| &object.kind);
    let pairs = USUAL_LINKS.into_iter().chain(activities);
    let links = pairs.filter_map(|(from, to)| Some(link(read(from)?, read(to)?, false, settings)));
    links.filter(|link| !matches_any(&settings.exclude, &link.name())).collect()
}

fn links_named<'a>(
    pairs: impl Iterator<Item = (&'a str, &'a str)>,
    types: &[ObjectType],
    objects: &[ChosenObject],
    settings: &ReaderSettings,
) -> Result<Vec<ChosenLink>> {
    let mut links = Vec::<ChosenLink>::new();
    for (from, to) in pairs.filter(|(from, _)| settings.stream(from).enabled) {
        let find = |name: &str| types.iter().find(|kind| kind.name.eq_ignore_ascii_case(name));
        let (Some(from), Some(to)) = (find(from), find(to)) else {
            return Err(Error::settings(format!("\"{from}:{to}\" in `associations` is not a pair of CRM objects"))
                .hint("Name each end in full. Listings such as owners have no links."));
        };
        if !objects.iter().any(|object| object.kind == *from) {
            let (from, to) = (&from.name, &to.name);
            return Err(Error::settings(format!("the association \"{from}:{to}\" needs {from} to be read"))
                .hint(format!("Add \"{from}\" to `objects`, or turn the pair around.")));
        }
        if !links.iter().any(|link| link.from == *from && link.to == *to) {
            links.push(link(from, to, true, settings));
        }
    }
    Ok(links)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn select(settings: serde_json::Value) -> Result<Selection> {
        Selection::among(vec![ObjectType::custom("Cars", "2-7")], None, &serde_json::from_value(settings).unwrap())
    }

    #[test]
    fn wildcards_exclusions_and_any_case_choose_the_objects_and_their_usual_links() {
        let chosen =
            select(json!({ "objects": ["Contacts", "co*", "p_*"], "exclude": ["com?*u*s", "*ments"] })).unwrap();
        let names: Vec<_> = chosen.objects.iter().map(|object| (object.name(), object.named)).collect();
        assert_eq!(names, [("contacts", true), ("companies", false), ("courses", false), ("p_cars", false)]);
        assert_eq!(chosen.links.iter().map(ChosenLink::name).collect::<Vec<_>>(), ["contacts_to_companies"]);
    }

    #[test]
    fn mistakes_are_named() {
        let message = |settings| select(settings).unwrap_err().message;
        assert!(message(json!({ "objects": ["contact"] })).contains("did you mean \"contacts\""));
        assert!(message(json!({ "streams": { "deal": { "drop": ["amount"] } } })).contains("did you mean \"deals\""));
        assert!(message(json!({ "objects": ["deals"], "associations": ["notes:deals"] })).contains("needs notes"));
        assert!(message(json!({ "objects": ["deals", "deals_to_companies"] })).contains("is a link"));
        assert!(message(json!({ "streams": { "deals_to_companies": { "drop": ["labels"] } } })).contains("cannot be"));
        let excluded = json!({ "streams": { "owners": { "exclude_properties": ["email"] } } });
        assert!(message(excluded).contains("`exclude_properties` is for CRM objects"));
    }
}
