//! Defining the properties that syncs need.

use serde::de::IgnoredAny;
use serde_json::json;
use spoke_proto::{ColumnType, Result};

use super::{Rejection, Writer};
use crate::{ObjectType, Outcome, Request, paths};

/// The group that keeps Spoke's properties together in HubSpot.
const GROUP: &str = "spoke";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewProperty {
    pub name: String,
    /// HubSpot's `type`.
    pub kind: &'static str,
    field_type: &'static str,
    pub unique: bool,
}

impl NewProperty {
    pub fn new(name: &str, column: ColumnType, unique: bool) -> Self {
        let (kind, field_type) = match column {
            // Ids are text, as everywhere in Spoke.
            _ if unique => ("string", "text"),
            ColumnType::Text => ("string", "text"),
            ColumnType::Json => ("string", "textarea"),
            ColumnType::Number | ColumnType::Integer => ("number", "number"),
            ColumnType::Bool => ("bool", "booleancheckbox"),
            ColumnType::Date => ("date", "date"),
            ColumnType::Time => ("datetime", "date"),
        };
        Self { name: name.to_owned(), kind, field_type, unique }
    }

    /// "Health score" for `health_score`.
    pub(super) fn label(&self) -> String {
        let mut label = self.name.replace('_', " ");
        if let Some(first) = label.get_mut(..1) {
            first.make_ascii_uppercase();
        }
        label
    }
}

impl Writer {
    pub async fn define_properties(&self, object: &ObjectType, properties: &[NewProperty]) -> Result<()> {
        let scope = object.write_scope.replace("crm.objects.", "crm.schemas.");
        let post = |endpoint, body| Request::post(endpoint, &[object.path()]).json(&body).scope(&scope);
        self.define(&post(paths::PROPERTY_GROUPS, json!({ "name": GROUP, "label": "Spoke" }))).await?;
        for property in properties {
            let mut body = json!({
                "name": property.name,
                "label": property.label(),
                "groupName": GROUP,
                "type": property.kind,
                "fieldType": property.field_type,
                "hasUniqueValue": property.unique,
            });
            if property.kind == "bool" {
                body["options"] = json!([{ "label": "Yes", "value": "true" }, { "label": "No", "value": "false" }]);
            }
            let failed = format!("could not create the property \"{}\" of {}", property.name, object.name);
            self.define(&post(paths::PROPERTIES, body)).await.map_err(|error| error.during(failed))?;
        }
        Ok(())
    }

    /// Harmless to repeat. A definition holds no CRM values, so HubSpot's message can be shown.
    pub(super) async fn define(&self, request: &Request) -> Result<()> {
        match self.call::<IgnoredAny>(request).await? {
            Outcome::Refused(refusal) if refusal.status == 409 => Ok(()),
            Outcome::Refused(refusal) => {
                let message = Rejection::of_call(&refusal).message;
                Err(refusal.error.detail(message))
            }
            outcome => outcome.into_result().map(drop),
        }
    }
}
