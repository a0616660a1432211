//! The CRM object types.

use serde::Deserialize;
use spoke_proto::names::did_you_mean;
use spoke_proto::{Error, ErrorKind, Result};

use crate::wire::Results;
use crate::{Client, Property, Purpose, Request, Sensitivity, paths};

const CUSTOM_PREFIX: &str = "p_";
const CREATED: &str = "createdate";
const HS_CREATED: &str = "hs_createdate";

/// Name, type id, and the word in its scopes: `crm.objects.WORD.read`.
const STANDARD: [(&str, &str, &str); 34] = [
    ("contacts", "0-1", "contacts"),
    ("companies", "0-2", "companies"),
    ("deals", "0-3", "deals"),
    ("tickets", "0-5", "tickets"),
    ("products", "0-7", "products"),
    ("line_items", "0-8", "line_items"),
    ("quotes", "0-14", "quotes"),
    ("communications", "0-18", "contacts"),
    ("feedback_submissions", "0-19", "feedback_submissions"),
    ("tasks", "0-27", "contacts"),
    ("notes", "0-46", "contacts"),
    ("meetings", "0-47", "contacts"),
    ("calls", "0-48", "contacts"),
    ("emails", "0-49", "contacts"),
    ("invoices", "0-53", "invoices"),
    ("marketing_events", "0-54", "marketing_events"),
    ("quote_templates", "0-64", "quotes"),
    ("subscriptions", "0-69", "subscriptions"),
    ("deal_splits", "0-72", "deals"),
    ("goal_targets", "0-74", "goals"),
    ("discounts", "0-84", "line_items"),
    ("fees", "0-85", "line_items"),
    ("taxes", "0-86", "line_items"),
    ("commerce_payments", "0-101", "commercepayments"),
    ("users", "0-115", "users"),
    ("postal_mail", "0-116", "contacts"),
    ("orders", "0-123", "orders"),
    ("leads", "0-136", "leads"),
    ("carts", "0-142", "carts"),
    ("services", "0-162", "services"),
    ("courses", "0-410", "courses"),
    ("listings", "0-420", "listings"),
    ("appointments", "0-421", "appointments"),
    ("projects", "0-970", "projects"),
];
const WITH_CREATEDATE: [&str; 6] = ["contacts", "companies", "deals", "tickets", "products", "line_items"];
const UNLISTABLE_BINS: [&str; 4] = ["meetings", "communications", "deal_splits", "quote_templates"];
const WITH_PIPELINES: [&str; 9] =
    ["deals", "tickets", "leads", "orders", "services", "courses", "listings", "appointments", "projects"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectType {
    /// The stream's name. A custom object's begins with `p_`.
    pub name: String,
    /// Such as `0-1` or `2-1234`.
    pub id: String,
    pub modified_property: &'static str,
    /// The usual one. [`Self::created_among`] goes by the object's definitions.
    pub created_property: &'static str,
    pub read_scope: String,
    pub write_scope: String,
    /// If false, `archived=true` is known to be refused. If true, it still may be.
    pub bin_listable: bool,
    pub has_pipelines: bool,
    pub custom: bool,
}

impl ObjectType {
    pub fn standard() -> impl Iterator<Item = Self> {
        STANDARD.into_iter().map(|(name, id, scope)| Self::new(name, id, scope))
    }

    /// A standard type, by name or type id, in any case.
    pub fn named(name: &str) -> Option<Self> {
        Self::standard().find(|object| object.is_called(name))
    }

    /// `name` is HubSpot's, without the prefix.
    pub fn custom(name: &str, id: &str) -> Self {
        Self::new(&format!("{CUSTOM_PREFIX}{}", name.to_lowercase()), id, "custom")
    }

    fn new(name: &str, id: &str, scope: &str) -> Self {
        let custom = scope == "custom";
        let also = if name == "emails" { " with sales-email-read" } else { "" };
        Self {
            name: name.to_owned(),
            id: id.to_owned(),
            // Contacts define hs_lastmodifieddate too, but a search on it silently matches nothing.
            modified_property: if name == "contacts" { "lastmodifieddate" } else { "hs_lastmodifieddate" },
            created_property: if WITH_CREATEDATE.contains(&name) { CREATED } else { HS_CREATED },
            read_scope: format!("crm.objects.{scope}.read{also}"),
            write_scope: format!("crm.objects.{scope}.write"),
            bin_listable: !UNLISTABLE_BINS.contains(&name),
            has_pipelines: custom || WITH_PIPELINES.contains(&name),
            custom,
        }
    }

    /// The scopes that reading takes, one by one.
    pub fn read_scopes(&self) -> impl Iterator<Item = &str> {
        self.read_scope.split(" with ")
    }

    /// How paths name it. A custom object's bare name fails, or clashes with a standard one.
    pub fn path(&self) -> &str {
        if self.custom || self.name == "marketing_events" { &self.id } else { &self.name }
    }

    /// The property that holds the time of creation, if the object has one.
    pub fn created_among(&self, properties: &[Property]) -> Option<&'static str> {
        let defined = |name: &&str| properties.iter().any(|property| property.name == *name);
        [self.created_property, HS_CREATED, CREATED].into_iter().find(defined)
    }

    pub(crate) fn sensitive_scope(&self, sensitivity: Sensitivity) -> String {
        match sensitivity {
            Sensitivity::Ordinary => self.read_scope.clone(),
            _ if self.name == "tickets" => format!("tickets.{}", sensitivity.name()),
            _ => self.read_scope.replacen(".read", &format!(".{}.read", sensitivity.name()), 1),
        }
    }

    fn is_called(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name.trim()) || self.id == name.trim()
    }
}

impl Client {
    /// The account's custom objects. `Denied` without the scope for them.
    pub async fn custom_types(&self) -> Result<Vec<ObjectType>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Definition {
            name: String,
            object_type_id: String,
        }
        let request = Request::get(paths::SCHEMAS, &[]).scope("crm.schemas.custom.read");
        let reply: Results<Definition> = self.fetch(Purpose::Metadata, &request).await?;
        Ok(reply.results.iter().map(|schema| ObjectType::custom(&schema.name, &schema.object_type_id)).collect())
    }

    /// The standard types, and the custom ones if the token may list them.
    pub async fn object_types(&self) -> Result<Vec<ObjectType>> {
        let custom = match self.custom_types().await {
            Err(error) if error.is(ErrorKind::Denied) => Vec::new(),
            listed => listed?,
        };
        Ok(ObjectType::standard().chain(custom).collect())
    }

    /// The type that a user named. A standard one costs no call.
    pub async fn object_type(&self, name: &str) -> Result<ObjectType> {
        if let Some(standard) = ObjectType::named(name) {
            return Ok(standard);
        }
        let looks_custom = name.to_lowercase().starts_with(CUSTOM_PREFIX) || name.starts_with("2-");
        let known = if looks_custom { self.custom_types().await? } else { self.object_types().await? };
        known.iter().find(|object| object.is_called(name)).cloned().ok_or_else(|| {
            let suggestion = did_you_mean(name, known.iter().map(|object| object.name.as_str()));
            Error::settings(format!("HubSpot has no object \"{name}\"{suggestion}"))
                .hint("Names are plural, and a custom object's begins with p_.")
        })
    }
}
