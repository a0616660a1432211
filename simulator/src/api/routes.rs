//! Every path that the simulator serves, in both spellings.

use url::form_urlencoded;

use super::{Call, Reply, account, associations, events, lists, oauth, properties, read, search, streams, write};
use crate::Endpoint::{self, *};
use crate::refusal::Result;
use crate::world::World;

type Handler = fn(&mut World, &Call) -> Result<Reply>;

struct Resource {
    /// The current prefix first, then the numbered ones that it supersedes.
    prefixes: &'static [&'static str],
    /// The method and the rest of the path, in which `@` stands for an object and `*` for any other segment.
    operations: &'static [(&'static str, Endpoint, Handler)],
}

const RESOURCES: &[Resource] = &[
    Resource {
        prefixes: &["/crm/objects/2026-09", "/crm/v3/objects", "/crm/v4/objects"],
        operations: &[
            ("GET /@", List, read::list),
            ("POST /@/search", Search, search::search),
            ("POST /@/batch/read", BatchRead, read::batch),
            ("GET /@/*", Get, read::one),
            ("GET /@/*/associations/*", AssociationRead, associations::of_one),
            ("POST /@", Create, write::create),
            ("PATCH /@/*", Update, write::update),
            ("DELETE /@/*", Archive, write::archive),
            ("POST /@/batch/create", Create, write::batch),
            ("POST /@/batch/update", Update, write::batch),
            ("POST /@/batch/upsert", Upsert, write::batch),
            ("POST /@/batch/archive", Archive, write::archive_batch),
            ("POST /@/merge", Merge, write::merge),
            ("POST /@/gdpr-delete", Erase, write::erase),
        ],
    },
    Resource {
        prefixes: &["/crm/associations/2026-09", "/crm/v4/associations"],
        operations: &[
            ("POST /@/*/batch/read", AssociationRead, associations::read),
            ("POST /@/*/batch/create", AssociationCreate, associations::create),
            ("POST /@/*/batch/associate/default", AssociationCreate, associations::create_default),
            ("POST /@/*/batch/archive", AssociationArchive, associations::archive),
            ("POST /@/*/batch/labels/archive", AssociationArchive, associations::archive_labels),
            ("GET /@/*/labels", AssociationLabels, associations::labels),
            ("POST /@/*/labels", AssociationLabels, associations::create_label),
        ],
    },
    Resource {
        prefixes: &["/crm/properties/2026-09", "/crm/v3/properties"],
        operations: &[
            ("GET /@", Properties, properties::list),
            ("GET /@/groups", Properties, properties::groups),
            ("GET /@/*", Properties, properties::one),
            ("POST /@", PropertyWrite, properties::create),
            ("POST /@/batch/create", PropertyWrite, properties::create_batch),
            ("POST /@/groups", PropertyWrite, properties::create_group),
            ("PATCH /@/*", PropertyWrite, properties::update),
            ("DELETE /@/*", PropertyWrite, properties::remove),
        ],
    },
    Resource {
        prefixes: &["/crm-object-schemas/2026-09/schemas", "/crm-object-schemas/v3/schemas", "/crm/v3/schemas"],
        operations: &[("GET ", Schemas, properties::schemas), ("GET /@", Schemas, properties::schema)],
    },
    Resource {
        prefixes: &["/account-info/2026-09", "/account-info/v3"],
        operations: &[
            ("GET /details", AccountDetails, account::details),
            ("GET /api-usage/daily/private-apps", ApiUsage, account::usage),
        ],
    },
    Resource { prefixes: &["/oauth/authorize"], operations: &[("GET ", Authorize, oauth::authorize)] },
    Resource {
        prefixes: &["/oauth/2026-09/token", "/oauth/v3/token", "/oauth/v1/token"],
        operations: &[
            ("POST ", Token, oauth::token),
            ("POST /introspect", Introspect, oauth::introspect),
            ("POST /revoke", Revoke, oauth::revoke),
        ],
    },
    Resource {
        prefixes: &["/crm/owners/2026-09", "/crm/v3/owners"],
        operations: &[("GET ", Owners, streams::owners), ("GET /*", Owners, streams::owner)],
    },
    Resource {
        prefixes: &["/crm/pipelines/2026-09", "/crm/v3/pipelines"],
        operations: &[("GET /@", Pipelines, streams::pipelines)],
    },
    Resource {
        prefixes: &["/crm/lists/2026-09", "/crm/v3/lists"],
        operations: &[
            ("POST /search", Lists, lists::search),
            ("GET /*", Lists, lists::one),
            ("GET /object-type-id/*/name/*", Lists, lists::by_name),
            ("POST ", ListCreate, lists::create),
            ("GET /*/memberships", Memberships, lists::members),
            ("GET /*/memberships/join-order", Memberships, lists::members_by_join),
            ("PUT /*/memberships/add", MembershipWrite, lists::add),
            ("PUT /*/memberships/remove", MembershipWrite, lists::remove),
            ("PUT /*/memberships/add-and-remove", MembershipWrite, lists::add_and_remove),
            ("DELETE /*/memberships", MembershipWrite, lists::empty),
        ],
    },
    Resource {
        prefixes: &["/events/custom/2026-09", "/events/2026-03", "/events/v3"],
        operations: &[
            ("GET /event-definitions", EventDefinitions, events::definitions),
            ("GET /event-definitions/*", EventDefinitions, events::definition),
            ("POST /event-definitions", EventDefinitions, events::define),
            ("POST /send", CustomEvents, events::send),
            ("POST /send/batch", CustomEvents, events::send_batch),
        ],
    },
    Resource {
        prefixes: &["/integrators/timeline"],
        operations: &[
            ("POST /v3/events", TimelineEvents, events::timeline_one),
            ("POST /v3/events/batch/create", TimelineEvents, events::timeline_batch),
            ("POST /2026-03/events", TimelineEvents, events::timeline_one),
            ("POST /2026-03/events/batch", TimelineEvents, events::timeline_batch),
        ],
    },
    Resource {
        prefixes: &["/marketing/emails/2026-09", "/marketing/v3/emails"],
        operations: &[("GET ", MarketingEmails, streams::marketing_emails)],
    },
    Resource {
        prefixes: &["/marketing/campaigns/2026-09", "/marketing/v3/campaigns"],
        operations: &[("GET ", MarketingCampaigns, streams::marketing_campaigns)],
    },
    Resource { prefixes: &["/marketing/v3/forms"], operations: &[("GET ", Forms, streams::forms)] },
    Resource {
        prefixes: &["/form-integrations/v1/submissions/forms"],
        operations: &[("GET /*", FormSubmissions, streams::submissions)],
    },
    Resource {
        prefixes: &["/automation/v4/flows"],
        operations: &[("GET ", Workflows, streams::workflows), ("GET /*", Workflows, streams::workflow)],
    },
    Resource {
        prefixes: &["/email/public/v1"],
        operations: &[
            ("GET /events", EmailEvents, streams::email_events),
            ("GET /subscriptions/timeline", SubscriptionChanges, streams::subscription_changes),
            ("GET /campaigns/by-id", EmailCampaigns, streams::email_campaigns),
            ("GET /campaigns/*", EmailCampaigns, streams::email_campaign),
        ],
    },
    // Older paths that other connectors still call.
    Resource {
        prefixes: &[""],
        operations: &[
            ("GET /properties/v2/form/properties", Properties, properties::of_forms),
            ("GET /properties/v2/@/properties", Properties, properties::legacy),
            ("GET /properties/v1/@/properties", Properties, properties::legacy),
            ("GET /@/v2/properties", Properties, properties::legacy),
        ],
    },
];

pub(crate) struct Route<'a> {
    pub endpoint: Endpoint,
    pub handler: Option<Handler>,
    pub object: Option<&'a str>,
    /// What stood for each `*`, decoded.
    pub segments: Vec<String>,
    /// Whether the path is a numbered one that has a dated spelling.
    pub superseded: bool,
    /// Whether the path exists, but not for this method.
    pub wrong_method: bool,
}

pub(crate) fn find<'a>(method: &str, path: &'a str) -> Route<'a> {
    let mut wrong_method = false;
    for resource in RESOURCES {
        let rest = |(spelling, prefix)| Some((spelling, path.trim_end_matches('/').strip_prefix(prefix)?));
        let Some((spelling, rest)) = resource.prefixes.iter().copied().enumerate().find_map(rest) else { continue };
        let given: Vec<_> = rest.split('/').collect();
        for &(operation, endpoint, handler) in resource.operations {
            let (wanted_method, pattern) = operation.split_once(' ').unwrap_or_default();
            let pattern: Vec<_> = pattern.split('/').collect();
            let pairs = || pattern.iter().copied().zip(given.iter().copied());
            if pattern.len() != given.len()
                || pairs().any(|(wanted, got)| wanted != got && !matches!(wanted, "@" | "*"))
            {
                continue;
            }
            if wanted_method == method {
                let object = pairs().find(|pair| pair.0 == "@").map(|pair| pair.1);
                let segments = pairs().filter(|pair| pair.0 == "*").map(|pair| decode(pair.1)).collect();
                return Route {
                    endpoint,
                    handler: Some(handler),
                    object,
                    segments,
                    superseded: spelling > 0,
                    wrong_method,
                };
            }
            wrong_method = true;
        }
    }
    Route { endpoint: Unknown, handler: None, object: None, segments: Vec::new(), superseded: false, wrong_method }
}

fn decode(segment: &str) -> String {
    // In a path these three stand for themselves.
    let escaped = segment.replace('+', "%2B").replace('&', "%26").replace('=', "%3D");
    form_urlencoded::parse(escaped.as_bytes()).map(|(key, _)| key).collect()
}
