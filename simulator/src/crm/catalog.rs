//! HubSpot's object types and the built-in properties that the simulator gives them.

use super::invent::{self, Fill, Pool};
use super::property::{External, Kind, Property};

pub(crate) const ACTIVITIES: [&str; 5] = ["notes", "calls", "emails", "meetings", "tasks"];
pub(crate) const LIFECYCLE: Pool =
    &["subscriber", "lead", "marketingqualifiedlead", "salesqualifiedlead", "opportunity", "customer", "evangelist"];
pub(crate) const DEAL_STAGES: Pool = &[
    "appointmentscheduled",
    "qualifiedtobuy",
    "presentationscheduled",
    "decisionmakerboughtin",
    "contractsent",
    "closedwon",
    "closedlost",
];
pub(crate) const TICKET_STAGES: Pool = &["1", "2", "3", "4"];

/// Name, singular, type number, and the object whose scopes cover it.
const STANDARD: [(&str, &str, u32, &str); 34] = [
    ("contacts", "contact", 1, "contacts"),
    ("companies", "company", 2, "companies"),
    ("deals", "deal", 3, "deals"),
    ("tickets", "ticket", 5, "tickets"),
    ("products", "product", 7, "products"),
    ("line_items", "line_item", 8, "line_items"),
    ("quotes", "quote", 14, "quotes"),
    ("communications", "communication", 18, "contacts"),
    ("feedback_submissions", "feedback_submission", 19, "feedback_submissions"),
    ("tasks", "task", 27, "contacts"),
    ("notes", "note", 46, "contacts"),
    ("meetings", "meeting", 47, "contacts"),
    ("calls", "call", 48, "contacts"),
    ("emails", "email", 49, "contacts"),
    ("invoices", "invoice", 53, "invoices"),
    ("marketing_events", "marketing_event", 54, "marketing_events"),
    ("quote_templates", "quote_template", 64, "quotes"),
    ("subscriptions", "subscription", 69, "subscriptions"),
    ("deal_splits", "deal_split", 72, "deals"),
    ("goal_targets", "goal_target", 74, "goals"),
    ("discounts", "discount", 84, "line_items"),
    ("fees", "fee", 85, "line_items"),
    ("taxes", "tax", 86, "line_items"),
    ("commerce_payments", "commerce_payment", 101, "commercepayments"),
    ("users", "user", 115, "users"),
    ("postal_mail", "postal_mail", 116, "contacts"),
    ("orders", "order", 123, "orders"),
    ("leads", "lead", 136, "leads"),
    ("carts", "cart", 142, "carts"),
    ("services", "service", 162, "services"),
    ("courses", "course", 410, "courses"),
    ("listings", "listing", 420, "listings"),
    ("appointments", "appointment", 421, "appointments"),
    ("projects", "project", 970, "projects"),
];

pub(crate) struct ObjectType {
    pub name: String,
    /// A custom object's fully qualified name.
    pub singular: String,
    pub type_id: String,
    pub scope: &'static str,
    pub custom: bool,
}

pub(crate) fn standard() -> Vec<ObjectType> {
    let object = |(name, singular, number, scope): (&str, &str, u32, &'static str)| ObjectType {
        name: name.into(),
        singular: singular.into(),
        type_id: format!("0-{number}"),
        scope,
        custom: false,
    };
    STANDARD.map(object).into()
}

impl ObjectType {
    pub fn custom(name: &str, number: usize, account_id: u64) -> Self {
        Self {
            name: name.into(),
            singular: format!("p{account_id}_{name}"),
            type_id: format!("2-{}", 1001 + number),
            scope: "custom",
            custom: true,
        }
    }

    pub fn is(&self, standard_name: &str) -> bool {
        !self.custom && self.name == standard_name
    }

    pub fn is_activity(&self) -> bool {
        self.scope == "contacts" && !self.is("contacts")
    }

    pub fn answers_to(&self, name: &str) -> bool {
        name == self.type_id
            || name.eq_ignore_ascii_case(&self.singular)
            || (!self.custom && name.eq_ignore_ascii_case(&self.name))
    }

    pub fn default_group(&self) -> String {
        match self.custom {
            true => format!("{}_information", self.name),
            false => format!("{}information", self.singular.replace('_', "")),
        }
    }

    pub fn created_property(&self) -> &'static str {
        let old = ["contacts", "companies", "deals", "tickets", "products", "line_items"];
        if old.iter().any(|name| self.is(name)) { "createdate" } else { "hs_createdate" }
    }

    pub fn modified_property(&self) -> &'static str {
        if self.is("contacts") { "lastmodifieddate" } else { "hs_lastmodifieddate" }
    }

    /// What a read returns when it names no property.
    pub fn default_properties(&self) -> Pool {
        match self.type_id.as_str() {
            "0-1" => &["email", "firstname", "lastname"],
            "0-2" => &["domain", "name"],
            "0-3" => &["amount", "closedate", "dealname", "dealstage", "pipeline"],
            "0-5" => &["content", "hs_pipeline", "hs_pipeline_stage", "subject"],
            _ => &[],
        }
    }

    /// The properties that every object has.
    pub fn system_properties(&self) -> Vec<Property> {
        vec![
            Property::new("hs_object_id", Kind::Number).read_only().fill(Fill::Id),
            Property::new(self.created_property(), Kind::DateTime).read_only().fill(Fill::Created),
            Property::new(self.modified_property(), Kind::DateTime).read_only().fill(Fill::Modified),
            Property::new("hs_merged_object_ids", Kind::MultiSelect).read_only(),
            external("hubspot_owner_id", External::Owners, invent::OWNER_IDS),
        ]
    }

    pub fn own_properties(&self) -> Vec<Property> {
        let mut properties = match if self.custom { "products" } else { self.name.as_str() } {
            "contacts" => contacts(),
            "companies" => companies(),
            "deals" => deals(),
            "tickets" => vec![
                text("subject", &invent::PROBLEMS),
                text("content", &invent::REMARKS),
                external("hs_pipeline", External::Pipelines, &["0"]),
                external("hs_pipeline_stage", External::Stages, TICKET_STAGES),
                choice("hs_ticket_priority", &["LOW", "MEDIUM", "HIGH"]),
            ],
            "products" | "line_items" => {
                vec![text("name", &invent::OFFERS), number("price", Fill::Money), number("quantity", Fill::Count(20))]
            }
            "notes" => vec![text("hs_note_body", &invent::REMARKS), number("hs_hd_ticket_ids", Fill::Unset)],
            "calls" => vec![
                text("hs_call_title", &invent::TOPICS),
                text("hs_call_body", &invent::REMARKS),
                number("hs_call_duration", Fill::Count(1_800_000)),
                choice("hs_call_direction", &["INBOUND", "OUTBOUND"]),
            ],
            "emails" => vec![
                text("hs_email_subject", &invent::TOPICS),
                text("hs_email_text", &invent::REMARKS),
                choice("hs_email_direction", &["EMAIL", "INCOMING_EMAIL"]),
            ],
            "meetings" => vec![
                text("hs_meeting_title", &invent::TOPICS),
                text("hs_meeting_body", &invent::REMARKS),
                time("hs_meeting_start_time", Fill::Time(7)),
                time("hs_meeting_end_time", Fill::Unset),
                choice("hs_meeting_outcome", &["SCHEDULED", "COMPLETED", "NO_SHOW"]),
            ],
            "tasks" => vec![
                text("hs_task_subject", &invent::TOPICS),
                text("hs_task_body", &invent::REMARKS),
                choice("hs_task_status", &["NOT_STARTED", "IN_PROGRESS", "COMPLETED"]),
                Property::new("hs_task_send_default_reminder", Kind::Bool),
            ],
            _ => vec![text("hs_name", &invent::OFFERS), number("hs_amount", Fill::Money)],
        };
        if self.is_activity() {
            properties.push(time("hs_timestamp", Fill::Time(1)));
        }
        properties
    }
}

fn contacts() -> Vec<Property> {
    vec![
        string("email", Fill::Email),
        string("firstname", Fill::FirstName),
        string("lastname", Fill::LastName),
        string("phone", Fill::Phone),
        string("company", Fill::Company),
        text("jobtitle", &invent::JOBS),
        text("city", &invent::CITIES),
        string("country", Fill::Unset),
        string("website", Fill::Unset),
        string("annualrevenue", Fill::Unset),
        time("closedate", Fill::Unset),
        choice("lifecyclestage", LIFECYCLE),
        choice("hs_lead_status", &["NEW", "OPEN", "IN_PROGRESS", "CONNECTED", "UNQUALIFIED"]),
        Property::new("hs_buying_role", Kind::MultiSelect)
            .options(&["BUDGET_HOLDER", "CHAMPION", "DECISION_MAKER", "END_USER"])
            .fill(Fill::Pool(&["CHAMPION", "END_USER", "BUDGET_HOLDER;DECISION_MAKER", "CHAMPION;END_USER"])),
        Property::new("hs_is_unworked", Kind::Bool).read_only().fill(Fill::Pool(&["true", "false"])),
        Property::new("hs_renewal_date", Kind::Date).fill(Fill::Date(700)),
        number("recent_deal_amount", Fill::Unset).read_only(),
        number("hubspotscore", Fill::Count(100)).calculated(),
        number("hs_time_in_lead", Fill::Unset).read_time(),
        Property::new("hs_additional_emails", Kind::MultiSelect).read_only(),
        Property::new("hs_calculated_merged_vids", Kind::MultiSelect).read_only(),
        Property::new("hs_searchable_calculated_phone_number", Kind::PhoneNumber).read_only(),
        // Defined on contacts but never set, so a filter on them matches nothing.
        time("hs_createdate", Fill::Unset).read_only(),
        time("hs_lastmodifieddate", Fill::Unset).read_only(),
    ]
}

fn companies() -> Vec<Property> {
    vec![
        string("name", Fill::Company),
        string("domain", Fill::Domain),
        string("phone", Fill::Phone),
        text("city", &invent::CITIES),
        string("country", Fill::Unset),
        string("website", Fill::Unset),
        string("description", Fill::Unset),
        choice("industry", &["COMPUTER_SOFTWARE", "CONSTRUCTION", "FINANCIAL_SERVICES", "RETAIL", "UTILITIES"]),
        choice("lifecyclestage", LIFECYCLE),
        number("numberofemployees", Fill::Count(2000)),
        number("annualrevenue", Fill::Count(90_000_000)),
        number("total_revenue", Fill::Money).calculated(),
        string("hs_analytics_last_touch_converting_campaign_timestamp_latest_value_81a64e30", Fill::Unset).read_only(),
    ]
}

fn deals() -> Vec<Property> {
    let flag = |name, fill| Property::new(name, Kind::Bool).calculated().fill(fill);
    vec![
        string("dealname", Fill::DealName),
        number("amount", Fill::Money),
        number("amount_in_home_currency", Fill::Formula("amount", |amount| amount)).calculated(),
        external("pipeline", External::Pipelines, &["default"]),
        external("dealstage", External::Stages, DEAL_STAGES),
        choice("dealtype", &["newbusiness", "existingbusiness"]),
        time("closedate", Fill::Time(90)),
        string("description", Fill::Unset),
        flag("hs_is_closed", Fill::Formula("dealstage", |stage| truth(stage.starts_with("closed")))),
        flag("hs_is_closed_won", Fill::Formula("dealstage", |stage| truth(stage == "closedwon"))),
        number("hs_deal_score", Fill::Count(100)).calculated(),
        number("hs_time_in_appointmentscheduled", Fill::Unset).read_time(),
    ]
}

fn truth(value: bool) -> &'static str {
    if value { "true" } else { "false" }
}

fn string(name: &str, fill: Fill) -> Property {
    Property::new(name, Kind::String).fill(fill)
}

fn text(name: &str, pool: Pool) -> Property {
    string(name, Fill::Pool(pool))
}

fn number(name: &str, fill: Fill) -> Property {
    Property::new(name, Kind::Number).fill(fill)
}

fn time(name: &str, fill: Fill) -> Property {
    Property::new(name, Kind::DateTime).fill(fill)
}

fn choice(name: &str, values: Pool) -> Property {
    Property::new(name, Kind::Enumeration).options(values).fill(Fill::Pool(values))
}

fn external(name: &str, source: External, pool: Pool) -> Property {
    Property { external: Some(source), ..Property::new(name, Kind::Enumeration).fill(Fill::Pool(pool)) }
}
