//! Every path that Spoke calls. Each `{}` takes one argument of the request.

/// Which of HubSpot's limits a call falls under, besides the general one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LaneKind {
    General,
    Search,
    Associations,
}

impl LaneKind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::General => "general",
            Self::Search => "search",
            Self::Associations => "associations",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub(crate) template: &'static str,
    pub(crate) lane: LaneKind,
}

const fn general(template: &'static str) -> Endpoint {
    Endpoint { template, lane: LaneKind::General }
}

const fn associations(template: &'static str) -> Endpoint {
    Endpoint { template, lane: LaneKind::Associations }
}

pub const ACCOUNT: Endpoint = general("/account-info/2026-09/details");
pub const OAUTH_TOKEN: Endpoint = general("/oauth/2026-09/token");

pub const RECORDS: Endpoint = general("/crm/objects/2026-09/{}");
pub const RECORD: Endpoint = general("/crm/objects/2026-09/{}/{}");
pub const SEARCH: Endpoint = Endpoint { template: "/crm/objects/2026-09/{}/search", lane: LaneKind::Search };
pub const BATCH_READ: Endpoint = general("/crm/objects/2026-09/{}/batch/read");
pub const BATCH_CREATE: Endpoint = general("/crm/objects/2026-09/{}/batch/create");
pub const BATCH_UPDATE: Endpoint = general("/crm/objects/2026-09/{}/batch/update");
pub const BATCH_UPSERT: Endpoint = general("/crm/objects/2026-09/{}/batch/upsert");
pub const BATCH_ARCHIVE: Endpoint = general("/crm/objects/2026-09/{}/batch/archive");
pub const ERASE_CONTACT: Endpoint = general("/crm/objects/2026-09/contacts/gdpr-delete");

pub const PROPERTIES: Endpoint = general("/crm/properties/2026-09/{}");
pub const PROPERTY_GROUPS: Endpoint = general("/crm/properties/2026-09/{}/groups");
pub const SCHEMAS: Endpoint = general("/crm-object-schemas/2026-09/schemas");
pub const PIPELINES: Endpoint = general("/crm/pipelines/2026-09/{}");
pub const OWNERS: Endpoint = general("/crm/owners/2026-09");

pub const LINKS_READ: Endpoint = associations("/crm/associations/2026-09/{}/{}/batch/read");
pub const LINKS_CREATE: Endpoint = associations("/crm/associations/2026-09/{}/{}/batch/create");
pub const LINKS_ARCHIVE: Endpoint = associations("/crm/associations/2026-09/{}/{}/batch/archive");
pub const LINK_LABELS_ARCHIVE: Endpoint = associations("/crm/associations/2026-09/{}/{}/batch/labels/archive");
pub const LINK_LABELS: Endpoint = associations("/crm/associations/2026-09/{}/{}/labels");

pub const LISTS_SEARCH: Endpoint = general("/crm/lists/2026-09/search");
pub const LIST: Endpoint = general("/crm/lists/2026-09/{}");
pub const LIST_MEMBERS: Endpoint = general("/crm/lists/2026-09/{}/memberships");
pub const LIST_MEMBERS_CHANGE: Endpoint = general("/crm/lists/2026-09/{}/memberships/add-and-remove");

pub const EVENTS_SEND: Endpoint = general("/events/custom/2026-09/send/batch");
pub const EVENT_DEFINITIONS: Endpoint = general("/events/custom/2026-09/event-definitions");
pub const EVENT_DEFINITION: Endpoint = general("/events/custom/2026-09/event-definitions/{}");
pub const APP_EVENTS: Endpoint = general("/integrators/timeline/2026-03/events/batch");
pub const TIMELINE_EVENTS: Endpoint = general("/integrators/timeline/v3/events/batch/create");

pub const MARKETING_EMAILS: Endpoint = general("/marketing/emails/2026-09");
pub const MARKETING_CAMPAIGNS: Endpoint = general("/marketing/campaigns/2026-09");

// These have no dated version yet, or only a beta.
pub const FORMS: Endpoint = general("/marketing/v3/forms");
pub const FORM_SUBMISSIONS: Endpoint = general("/form-integrations/v1/submissions/forms/{}");
pub const EMAIL_EVENTS: Endpoint = general("/email/public/v1/events");
pub const SUBSCRIPTION_CHANGES: Endpoint = general("/email/public/v1/subscriptions/timeline");
pub const EMAIL_CAMPAIGNS: Endpoint = general("/email/public/v1/campaigns/by-id");
pub const EMAIL_CAMPAIGN: Endpoint = general("/email/public/v1/campaigns/{}");
pub const WORKFLOWS: Endpoint = general("/automation/v4/flows");
pub const WORKFLOW: Endpoint = general("/automation/v4/flows/{}");
