//! `spoke setup`: the properties and events that syncs name and HubSpot lacks.

use std::collections::BTreeMap;
use std::fmt;

use spoke_hubspot::write::NewProperty;
use spoke_hubspot::{Client, ObjectType, Purpose};
use spoke_proto::{ColumnType, Error, Result, Schema};

use super::columns::Columns;
use super::destination::Definitions;
use super::hub::Hub;
use super::settings::{Kind, MatchSettings, RECORD_ID, SyncSettings, Syncs};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SetupStep {
    /// `similar` suggests an existing property, in case the name is a slip.
    Property {
        object: ObjectType,
        property: NewProperty,
        similar: String,
    },
    Event {
        name: String,
        object: ObjectType,
        properties: Vec<NewProperty>,
    },
}

impl fmt::Display for SetupStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Property { object, property, similar } => {
                let unique = if property.unique { ", unique values" } else { "" };
                write!(f, "property {}.{} ({}{unique}){similar}", object.name, property.name, property.kind)
            }
            Self::Event { name, object, properties } => {
                write!(f, "event {name} on {}", object.name)?;
                properties.iter().try_for_each(|property| write!(f, ", {} ({})", property.name, property.kind))
            }
        }
    }
}

/// Changes nothing. `schemas` has each sync's input stream, whose columns give the types.
pub async fn plan_setup(client: &Client, syncs: &Syncs, schemas: &BTreeMap<String, Schema>) -> Result<Vec<SetupStep>> {
    let (syncs, schemas) = (syncs.clone(), schemas.clone());
    Hub::on_thread(client, Purpose::Metadata, None, move |hub| {
        let mut plan = Plan { definitions: Definitions::new(hub), steps: Vec::new() };
        for (name, sync) in &syncs {
            plan.add_sync(sync, schemas.get(&sync.from))
                .map_err(|error| error.during(format!("[syncs.{name}] cannot be set up")))?;
        }
        Ok(plan.steps)
    })
    .await
}

/// Harmless to repeat.
pub async fn apply_setup(client: &Client, steps: &[SetupStep]) -> Result<()> {
    let api = spoke_hubspot::write::Writer::new(client.clone(), Purpose::Metadata);
    let mut by_object = BTreeMap::<&str, (&ObjectType, Vec<NewProperty>)>::new();
    for step in steps {
        match step {
            SetupStep::Property { object, property, .. } => {
                by_object.entry(&object.id).or_insert((object, Vec::new())).1.push(property.clone());
            }
            SetupStep::Event { name, object, properties } => api.define_event(name, object, properties).await?,
        }
    }
    for (object, properties) in by_object.into_values() {
        api.define_properties(object, &properties).await?;
    }
    Ok(())
}

struct Plan<'a> {
    definitions: Definitions<'a>,
    steps: Vec<SetupStep>,
}

impl Plan<'_> {
    fn add_sync(&mut self, sync: &SyncSettings, schema: Option<&Schema>) -> Result<()> {
        let field = |name: &str| -> Result<NewProperty> {
            let Some(column) = sync.fields[name].column() else {
                return Ok(NewProperty::new(name, ColumnType::Text, false));
            };
            let schema = schema.ok_or_else(|| {
                Error::failed(format!("the columns of \"{}\" are not known", sync.from))
                    .hint("Run `spoke check` to see why.")
            })?;
            Columns::new(&[column], schema, &[])?;
            let latest = schema.columns.iter().rfind(|it| it.source() == column);
            Ok(NewProperty::new(name, latest.map_or(ColumnType::Text, |column| column.ty), false))
        };
        match sync.kind()? {
            Kind::Records { object, .. } => {
                let object = self.definitions.object(&object)?;
                sync.matching.keys().iter().try_for_each(|key| self.add_key(&object, key))?;
                for name in sync.fields.keys() {
                    if self.definitions.find(&object, name)?.is_none() {
                        self.add(&object, field(name)?);
                    }
                }
                sync.associations
                    .values()
                    .try_for_each(|link| self.add_key(&self.definitions.object(&link.to)?, &link.matching))
            }
            Kind::Event { name } => {
                if let (name, None) = self.definitions.event(&name)? {
                    // The settings name no object, and only an address tells it.
                    if !sync.matching.keys().iter().any(|key| key.property() == "email") {
                        return Err(Error::settings(format!(
                            "HubSpot has no event \"{name}\", and its object is not known"
                        ))
                        .hint("Define the event in HubSpot, or match on `email` for an event of contacts."));
                    }
                    let properties = sync.fields.keys().map(|name| field(name)).collect::<Result<_>>()?;
                    self.steps.push(SetupStep::Event {
                        name: name.to_owned(),
                        object: self.definitions.object("contacts")?,
                        properties,
                    });
                }
                Ok(())
            }
            Kind::Timeline { .. } | Kind::List { .. } => Ok(()),
        }
    }

    fn add_key(&mut self, object: &ObjectType, key: &MatchSettings) -> Result<()> {
        if key.property() != RECORD_ID && self.definitions.find(object, key.property())?.is_none() {
            self.add(object, NewProperty::new(key.property(), ColumnType::Text, true));
        }
        Ok(())
    }

    /// A property that one sync matches on and another only fills must be unique.
    fn add(&mut self, object: &ObjectType, new: NewProperty) {
        for step in &mut self.steps {
            if let SetupStep::Property { object: its, property, .. } = step
                && (&its.id, &property.name) == (&object.id, &new.name)
            {
                if new.unique {
                    *property = new;
                }
                return;
            }
        }
        let similar = self.definitions.suggestion(object, &new.name);
        self.steps.push(SetupStep::Property { object: object.clone(), property: new, similar });
    }
}
