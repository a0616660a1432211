//! A sync's settings, resolved against one account. Names become ids here and nowhere else.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use spoke_hubspot::write::{EventChannel, EventDefinition, List};
use spoke_hubspot::{LinkType, ObjectType, Property, Purpose, Sensitivity};
use spoke_proto::names::did_you_mean;
use spoke_proto::{Error, ErrorKind, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::hub::Hub;
use super::ledger::Scope;
use super::mapping::{Field, Mapping, Source, is_pipeline};
use super::settings::{
    AssociationSettings, FieldSettings, Kind, MatchSettings, Mode, OnMissing, OnRemoved, RECORD_ID, SyncSettings, Write,
};
use super::value::{Choice, Format};

const EVENT_FIELDS: usize = 50;
const SETUP: &str = "Correct the name, or run `spoke setup` to create it.";

#[derive(Clone, Debug)]
pub struct Destination {
    pub account: String,
    /// The object whose records the rows match.
    pub object: ObjectType,
    pub mapping: Mapping,
    pub target: Target,
}

#[derive(Clone, Debug)]
pub enum Target {
    Records(Records),
    Events(Events),
    List(List),
}

#[derive(Clone, Debug)]
pub struct Records {
    pub mode: Mode,
    pub on_removed: OnRemoved,
    pub on_missing: OnMissing,
    pub associations: Vec<Association>,
}

#[derive(Clone, Debug)]
pub struct Events {
    pub channel: EventChannel,
    /// What each event's id is made from, besides its row's key.
    pub series: String,
    pub occurred_at: Option<Field>,
    pub on_missing: OnMissing,
}

#[derive(Clone, Debug)]
pub struct Association {
    pub name: String,
    pub to: ObjectType,
    pub key: Field,
    /// The label, or the type of a link that has none.
    pub kind: LinkType,
}

impl Destination {
    pub fn resolve(hub: &Hub, settings: &SyncSettings) -> Result<Self> {
        let account = hub.wait(hub.client().account())?.id;
        let mut resolver = Resolver { definitions: Definitions::new(hub), settings, columns: settings.columns() };
        let (object, fields, target) = match settings.kind()? {
            Kind::Records { object, mode } => resolver.records(&object, mode)?,
            Kind::Event { name } => resolver.custom_events(&account, &name)?,
            Kind::Timeline { template, object } => resolver.timeline(&account, template, &object)?,
            Kind::List { list } => resolver.list(&list)?,
        };
        let keys = settings.matching.keys().iter().map(|key| resolver.key(&object, key));
        let destination =
            Self { account, mapping: Mapping { keys: keys.collect::<Result<_>>()?, fields }, object, target };
        match destination.mapping.keys.iter().find(|key| !key.unique && destination.creates()) {
            Some(key) => Err(Error::settings(format!("\"{}\" does not have unique values", key.property))
                .detail("a record that was just created could not be found by it, and would be created again")
                .hint("Use mode = \"update\", or match on a new property and let `spoke setup` create it as unique.")),
            None => Ok(destination),
        }
    }

    pub fn creates(&self) -> bool {
        matches!(&self.target, Target::Records(records) if records.mode != Mode::Update)
    }

    /// Whether a record may have only one row. Rows that only make links or members may share one.
    pub fn is_exclusive(&self) -> bool {
        matches!(self.target, Target::Records(_)) && (self.creates() || !self.mapping.fields.is_empty())
    }

    pub fn associations(&self) -> &[Association] {
        if let Target::Records(records) = &self.target { &records.associations } else { &[] }
    }

    pub fn scope(&self) -> Scope {
        let what = match &self.target {
            Target::Records(_) => format!("records {}", self.object.id),
            Target::Events(events) => events.series.clone(),
            Target::List(list) => format!("list {}", list.id),
        };
        Scope(xxh3_64(format!("{} {what}", self.account).as_bytes()))
    }

    /// Changes when a definition does, so that rows that did not fit are tried again.
    pub fn definitions_digest(&self) -> u64 {
        xxh3_64(format!("{:?} {:?}", self.mapping, self.associations()).as_bytes())
    }
}

/// An account's property definitions, each object's read once.
pub struct Definitions<'a> {
    hub: &'a Hub,
    /// With whether the sensitive ones have been asked for.
    by_object: HashMap<String, (Vec<Property>, bool)>,
}

impl<'a> Definitions<'a> {
    pub fn new(hub: &'a Hub) -> Self {
        Self { hub, by_object: HashMap::new() }
    }

    pub fn object(&self, name: &str) -> Result<ObjectType> {
        self.hub.wait(self.hub.client().object_type(name))
    }

    pub fn find(&mut self, object: &ObjectType, name: &str) -> Result<Option<Property>> {
        let hub = self.hub;
        let read = |level| hub.wait(hub.client().properties_with_options(Purpose::Metadata, object, level));
        let (properties, complete) = match self.by_object.entry(object.id.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert((read(Sensitivity::Ordinary)?, false)),
        };
        let named = |property: &Property| property.name == name && !property.archived;
        if !properties.iter().any(named) && !std::mem::replace(complete, true) {
            for level in [Sensitivity::Sensitive, Sensitivity::HighlySensitive] {
                match read(level) {
                    Err(error) if matches!(error.kind, ErrorKind::Denied | ErrorKind::Refused) => {}
                    listed => properties.extend(listed?),
                }
            }
        }
        Ok(properties.iter().find(|property| named(property)).cloned())
    }

    /// `; did you mean …?` for a name that [`Self::find`] did not find.
    pub fn suggestion(&self, object: &ObjectType, name: &str) -> String {
        let known = self.by_object.get(&object.id).into_iter().flat_map(|(properties, _)| properties);
        did_you_mean(name, known.map(|property| property.name.as_str()))
    }

    fn require(&mut self, object: &ObjectType, name: &str) -> Result<Property> {
        self.find(object, name)?.ok_or_else(|| {
            let suggestion = self.suggestion(object, name);
            Error::settings(format!("property \"{name}\" does not exist on {}{suggestion}", object.name)).hint(SETUP)
        })
    }

    /// The definition of a custom event, named with or without `pe<account>_`, and its short name.
    pub fn event<'n>(&self, name: &'n str) -> Result<(&'n str, Option<EventDefinition>)> {
        let is_account = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        let prefixed = name.strip_prefix("pe").and_then(|rest| rest.split_once('_'));
        let name = prefixed.filter(|(account, _)| is_account(account)).map_or(name, |(_, name)| name);
        Ok((name, self.hub.wait(self.hub.api.event_definition(name))?))
    }

    fn format(&self, object: &ObjectType, property: &Property) -> Result<Format> {
        let (hub, name) = (self.hub, property.name.as_str());
        let one_of = |options| Format::Choice { options, several: false };
        let is_stage = matches!(name, "dealstage" | "hs_pipeline_stage");
        if object.has_pipelines && (is_stage || is_pipeline(name)) {
            let pipelines = hub.wait(hub.client().pipelines(Purpose::Metadata, object))?;
            let mut options = Vec::new();
            for pipeline in pipelines {
                let stages = pipeline.stages.iter().map(|stage| Choice::new(&stage.id, [&*stage.label]));
                match is_stage {
                    true => options.extend(stages.map(|stage| Choice { pipeline: Some(pipeline.id.clone()), ..stage })),
                    false => options.push(Choice::new(&pipeline.id, [&*pipeline.label])),
                }
            }
            return Ok(one_of(options));
        }
        if property.referenced_object_type.as_deref() == Some("OWNER") {
            let owners = match hub.wait(hub.client().owners(Purpose::Metadata, false)) {
                // Without the scope for owners, their ids still work.
                Err(error) if error.is(ErrorKind::Denied) => return Ok(Format::RecordId),
                owners => owners?,
            };
            let choice = |owner: spoke_hubspot::Owner| {
                let name = format!("{} {}", owner.first_name.unwrap_or_default(), owner.last_name.unwrap_or_default());
                Choice::new(owner.id, [&*name, &owner.email.unwrap_or_default()])
            };
            return Ok(Format::Choice {
                options: owners.into_iter().map(choice).collect(),
                several: is_multiple(property),
            });
        }
        Ok(if object.name == "contacts" && name == "email" {
            Format::Email
        } else {
            own_format(property, Format::TEXT)
        })
    }
}

fn is_multiple(property: &Property) -> bool {
    property.field_type == "checkbox"
}

/// The format that a definition gives by itself.
fn own_format(property: &Property, text: Format) -> Format {
    match property.kind.as_str() {
        _ if property.field_type == "booleancheckbox" => Format::Bool,
        "bool" => Format::Bool,
        "number" => Format::Number,
        "date" => Format::Date,
        "datetime" => Format::Time,
        "enumeration" if !property.options.is_empty() => {
            let options = property.options.iter().map(|option| Choice::new(&option.value, [&*option.label]));
            Format::Choice { options: options.collect(), several: is_multiple(property) }
        }
        _ => text,
    }
}

struct Resolver<'a> {
    definitions: Definitions<'a>,
    settings: &'a SyncSettings,
    columns: Vec<&'a str>,
}

type Resolved = (ObjectType, Vec<Field>, Target);

impl Resolver<'_> {
    fn source(&self, column: &str) -> Source {
        Source::Column { name: column.to_owned(), at: self.columns.partition_point(|other| *other < column) }
    }

    fn field(&self, property: &str, settings: &FieldSettings, format: Format) -> Result<Field> {
        let constant = || Source::Constant(settings.constant().unwrap_or_default().into());
        let source = settings.column().map_or_else(constant, |column| self.source(column));
        let field = Field { property: property.to_owned(), source, format, write: settings.write(), unique: false };
        field.convert(field.cell(&Vec::new()), None).map_err(|problem| Error::settings(problem.reason))?;
        Ok(field)
    }

    fn key(&mut self, object: &ObjectType, key: &MatchSettings) -> Result<Field> {
        let (format, unique) = if key.property() == RECORD_ID {
            (Format::RecordId, true)
        } else {
            let property = self.definitions.require(object, key.property())?;
            let format = self.definitions.format(object, &property)?;
            // HubSpot keeps contacts' addresses unique, although their definition says otherwise.
            (format.clone(), property.unique || format == Format::Email)
        };
        let source = self.source(&key.column);
        Ok(Field { property: key.property().to_owned(), source, format, write: Write::OnCreate, unique })
    }

    fn records(&mut self, object: &str, mode: Mode) -> Result<Resolved> {
        let (settings, object) = (self.settings, self.definitions.object(object)?);
        let mut fields = Vec::new();
        for (name, field) in &settings.fields {
            let property = self.definitions.require(&object, name)?;
            if property.read_only || property.field_type.starts_with("calculation_") || name == RECORD_ID {
                return Err(Error::settings(format!("property \"{name}\" of {} is read-only", object.name))
                    .hint("Take it out of `fields`: HubSpot sets it."));
            }
            fields.push(self.field(name, field, self.definitions.format(&object, &property)?)?);
        }
        fields.sort_by_key(|field| !is_pipeline(&field.property));
        let associations = settings.associations.iter().map(|(name, link)| self.association(&object, name, link));
        let associations = associations.collect::<Result<_>>()?;
        let (on_removed, on_missing) = (settings.on_removed.unwrap_or_default(), settings.on_missing);
        Ok((object, fields, Target::Records(Records { mode, on_removed, on_missing, associations })))
    }

    fn association(&mut self, from: &ObjectType, name: &str, link: &AssociationSettings) -> Result<Association> {
        let (hub, to) = (self.definitions.hub, self.definitions.object(&link.to)?);
        let kinds = hub.wait(hub.client().link_labels(Purpose::Metadata, from, &to))?;
        let label = link.label.as_ref().map(|label| label.text());
        let is_meant = |kind: &&LinkType| match (&label, &kind.label) {
            (Some(label), Some(its)) => {
                label.to_lowercase() == its.to_lowercase() || *label == kind.type_id.to_string()
            }
            (Some(label), None) => *label == kind.type_id.to_string(),
            (None, its) => its.is_none(),
        };
        let pair = format!("from {} to {}", from.name, to.name);
        let kind = kinds.iter().find(is_meant).cloned().ok_or_else(|| match &label {
            Some(label) => {
                let known: Vec<&str> = kinds.iter().filter_map(|kind| kind.label.as_deref()).collect();
                Error::settings(format!("there is no label \"{label}\" {pair}{}", did_you_mean(label, known.clone())))
                    .hint(format!("Create it in HubSpot, or use one of {known:?}."))
            }
            None => Error::settings(format!("HubSpot has no links {pair}")).hint("Define the association in HubSpot."),
        })?;
        Ok(Association { name: name.to_owned(), key: self.key(&to, &link.matching)?, to, kind })
    }

    fn events(&self, account: &str, channel: EventChannel) -> Target {
        let (EventChannel::Custom(name) | EventChannel::Timeline(name) | EventChannel::App(name)) = &channel;
        let occurred_at = self.settings.occurred_at.as_ref().map(|column| Field {
            property: "occurred_at".to_owned(),
            source: self.source(column),
            format: Format::Time,
            write: Write::Always,
            unique: false,
        });
        let series = format!("spoke:{account}:{name}:{}:", self.settings.from);
        Target::Events(Events { channel, series, occurred_at, on_missing: self.settings.on_missing })
    }

    fn custom_events(&mut self, account: &str, name: &str) -> Result<Resolved> {
        let (name, definition) = self.definitions.event(name)?;
        let definition =
            definition.ok_or_else(|| Error::settings(format!("HubSpot has no event \"{name}\"")).hint(SETUP))?;
        if self.settings.fields.len() > EVENT_FIELDS {
            return Err(Error::settings(format!("an event has at most {EVENT_FIELDS} fields")).hint("Map fewer."));
        }
        let mut fields = Vec::new();
        for (field, settings) in &self.settings.fields {
            let Some(property) = definition.properties.iter().find(|property| property.name == *field) else {
                let suggestion = did_you_mean(field, definition.properties.iter().map(|property| &*property.name));
                return Err(Error::settings(format!("the event \"{name}\" has no property \"{field}\"{suggestion}"))
                    .hint("Correct the name, or add the property to the event in HubSpot."));
            };
            let max_chars = if field.contains("url") || field.contains("referrer") { 1024 } else { 256 };
            fields.push(self.field(field, settings, own_format(property, Format::Text { max_chars }))?);
        }
        let target = self.events(account, EventChannel::Custom(definition.full_name));
        Ok((self.definitions.object(&definition.object_type_id)?, fields, target))
    }

    /// Only an app's developer can read its templates, so HubSpot alone checks the tokens.
    fn timeline(&mut self, account: &str, template: String, object: &str) -> Result<Resolved> {
        let fields = self.settings.fields.iter().map(|(name, field)| self.field(name, field, Format::TEXT));
        let channel = if template.parse::<u64>().is_ok() { EventChannel::Timeline } else { EventChannel::App };
        Ok((self.definitions.object(object)?, fields.collect::<Result<_>>()?, self.events(account, channel(template))))
    }

    fn list(&mut self, name: &str) -> Result<Resolved> {
        let hub = self.definitions.hub;
        let similar = hub.wait(hub.api.lists_called(name))?;
        let mut named: Vec<List> =
            similar.iter().filter(|list| list.name.to_lowercase() == name.to_lowercase()).cloned().collect();
        if named.is_empty() && name.parse::<u64>().is_ok() {
            named.extend(hub.wait(hub.api.list(name))?);
        }
        match named.as_slice() {
            [list] if list.is_static() => {
                Ok((self.definitions.object(&list.object_type_id)?, Vec::new(), Target::List(list.clone())))
            }
            [_] => Err(Error::settings(format!("HubSpot itself chooses the members of the list \"{name}\""))
                .hint("Use a static list.")),
            [] => {
                let suggestion = did_you_mean(name, similar.iter().map(|list| &*list.name));
                Err(Error::settings(format!("HubSpot has no list \"{name}\"{suggestion}"))
                    .hint("Create it in HubSpot as a static list."))
            }
            _ => Err(Error::settings(format!("several lists are called \"{name}\"")).hint("Give the list's id.")),
        }
    }
}
