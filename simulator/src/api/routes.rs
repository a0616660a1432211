//! Every path that the simulator serves, in both spellings.

use url::form_urlencoded;

use super::{Call, Reply, account, associations, oauth, properties, read, search};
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
    // Older paths that other connectors still call.
    Resource {
        prefixes: &[""],
        operations: &[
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
