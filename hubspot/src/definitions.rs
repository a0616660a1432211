//! What an account defines: properties, owners and pipelines.

use serde::Deserialize;
use serde::de::IgnoredAny;
use spoke_proto::{ColumnType, Result};

use crate::wire::{self, Results};
use crate::{Client, ObjectType, Purpose, Request, paths};

/// Each level is listed apart, and needs its own scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sensitivity {
    Ordinary,
    Sensitive,
    HighlySensitive,
}

impl Sensitivity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ordinary => "non_sensitive",
            Self::Sensitive => "sensitive",
            Self::HighlySensitive => "highly_sensitive",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Property {
    pub name: String,
    pub label: String,
    /// HubSpot's `type`: `string`, `number`, `bool`, `enumeration`, `date`, `datetime` and a few more.
    pub kind: String,
    pub field_type: String,
    /// HubSpot computes it, so it can change while the modified time does not.
    pub calculated: bool,
    pub read_only: bool,
    pub unique: bool,
    pub archived: bool,
    /// Its options are not listed with it: they are owners, stages or records.
    pub external_options: bool,
    pub referenced_object_type: Option<String>,
    /// Empty unless asked for.
    pub options: Vec<PropertyOption>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct PropertyOption {
    #[serde(deserialize_with = "wire::or_default")]
    pub value: String,
    #[serde(deserialize_with = "wire::or_default")]
    pub label: String,
    #[serde(deserialize_with = "wire::or_default")]
    pub hidden: bool,
}

impl Property {
    pub fn column_type(&self) -> ColumnType {
        match self.kind.as_str() {
            "number" => ColumnType::Number,
            "bool" => ColumnType::Bool,
            "date" => ColumnType::Date,
            "datetime" => ColumnType::Time,
            _ => ColumnType::Text,
        }
    }

    /// It may differ on every read, as the time spent in a stage does.
    pub fn computed_at_read_time(&self) -> bool {
        self.field_type == "calculation_read_time"
    }
}

/// `O` is the option list, or `IgnoredAny` to pass over it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireProperty<O> {
    name: String,
    label: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
    field_type: Option<String>,
    calculated: Option<bool>,
    calculation_formula: Option<String>,
    has_unique_value: Option<bool>,
    archived: Option<bool>,
    external_options: Option<bool>,
    referenced_object_type: Option<String>,
    modification_metadata: Option<Modification>,
    options: Option<O>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Modification {
    read_only_value: Option<bool>,
}

impl<O> WireProperty<O> {
    fn into_property(self, options: impl Fn(O) -> Vec<PropertyOption>) -> Property {
        let field_type = self.field_type.unwrap_or_default();
        // The flag alone is not reliable: dozens of default formulas say false.
        let calculated = self.calculated == Some(true)
            || field_type.starts_with("calculation_")
            || self.calculation_formula.is_some_and(|formula| !formula.is_empty());
        Property {
            name: self.name,
            label: self.label.unwrap_or_default(),
            kind: self.kind.unwrap_or_default(),
            field_type,
            calculated,
            read_only: self.modification_metadata.is_some_and(|rules| rules.read_only_value == Some(true)),
            unique: self.has_unique_value == Some(true),
            archived: self.archived == Some(true),
            external_options: self.external_options == Some(true),
            referenced_object_type: self.referenced_object_type,
            options: self.options.map(options).unwrap_or_default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    #[serde(deserialize_with = "wire::text")]
    pub id: String,
    pub email: Option<String>,
    pub first_name: Option<String>,
    pub last_name: Option<String>,
    #[serde(default, deserialize_with = "wire::or_default")]
    pub archived: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Pipeline {
    #[serde(deserialize_with = "wire::text")]
    pub id: String,
    pub label: String,
    #[serde(default, deserialize_with = "wire::or_default")]
    pub stages: Vec<PipelineStage>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct PipelineStage {
    #[serde(deserialize_with = "wire::text")]
    pub id: String,
    pub label: String,
}

impl Client {
    /// An object's properties of one level, without their option lists, which can be most of the listing.
    pub async fn properties(&self, purpose: Purpose, object: &ObjectType, level: Sensitivity) -> Result<Vec<Property>> {
        let reply: Results<WireProperty<IgnoredAny>> = self.fetch(purpose, &properties_request(object, level)).await?;
        Ok(reply.results.into_iter().map(|property| property.into_property(|_| Vec::new())).collect())
    }

    pub async fn properties_with_options(
        &self,
        purpose: Purpose,
        object: &ObjectType,
        level: Sensitivity,
    ) -> Result<Vec<Property>> {
        let reply: Results<WireProperty<_>> = self.fetch(purpose, &properties_request(object, level)).await?;
        Ok(reply.results.into_iter().map(|property| property.into_property(|options| options)).collect())
    }

    /// Every current owner, or every archived one.
    pub async fn owners(&self, purpose: Purpose, archived: bool) -> Result<Vec<Owner>> {
        let first = Request::get(paths::OWNERS, &[]).query("limit", 100).query("archived", archived);
        let first = first.scope("crm.objects.owners.read");
        let (mut owners, mut request) = (Vec::new(), first.clone());
        loop {
            let page: Results<Owner> = self.fetch(purpose, &request).await?;
            owners.extend(page.results);
            let Some(after) = page.paging.after() else { return Ok(owners) };
            request = first.clone().query("after", after);
        }
    }

    pub async fn pipelines(&self, purpose: Purpose, object: &ObjectType) -> Result<Vec<Pipeline>> {
        let request = Request::get(paths::PIPELINES, &[object.path()]).scope(&object.read_scope);
        Ok(self.fetch::<Results<Pipeline>>(purpose, &request).await?.results)
    }
}

fn properties_request(object: &ObjectType, level: Sensitivity) -> Request {
    let request = Request::get(paths::PROPERTIES, &[object.path()]).scope(&object.sensitive_scope(level));
    if level == Sensitivity::Ordinary { request } else { request.query("dataSensitivity", level.name()) }
}
