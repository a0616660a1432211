//! Reading associations.

use std::collections::BTreeMap;

use serde::de::Error as _;
use serde::{Deserialize, Serialize};
use serde_json::json;
use spoke_proto::Result;

use crate::wire::{self, Paging, Results};
use crate::{Client, ObjectType, Purpose, Request, paths};

/// The most records whose links one call reads.
pub const LINK_BATCH: usize = 1000;
/// HubSpot's own types that mark a primary company, or a lead's primary contact, in both directions.
const PRIMARY_TYPES: [u64; 7] = [1, 2, 5, 6, 25, 26, 578];

/// One linked record, with every type that the pair has.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Link {
    #[serde(rename = "toObjectId", deserialize_with = "wire::id")]
    pub to_id: u64,
    #[serde(default, rename = "associationTypes", deserialize_with = "wire::or_default")]
    pub types: Vec<LinkType>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LinkType {
    #[serde(deserialize_with = "wire::id")]
    pub type_id: u64,
    /// `HUBSPOT_DEFINED`, `USER_DEFINED` and so on.
    pub category: String,
    pub label: Option<String>,
}

impl LinkType {
    /// A user's own label may have the same number as one of HubSpot's.
    pub fn is_primary(&self) -> bool {
        self.category == "HUBSPOT_DEFINED" && PRIMARY_TYPES.contains(&self.type_id)
    }
}

#[derive(Serialize)]
struct Input {
    id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    after: Option<String>,
}

#[derive(Deserialize)]
struct Source {
    #[serde(deserialize_with = "wire::id")]
    id: u64,
}

#[derive(Deserialize)]
struct Linked {
    from: Source,
    to: Vec<Link>,
    #[serde(default, deserialize_with = "wire::or_default")]
    paging: Paging,
}

impl Client {
    /// All links of these records, sorted, one for each pair. A record that has none, or does not exist, is left out.
    pub async fn links(
        &self,
        purpose: Purpose,
        from: &ObjectType,
        to: &ObjectType,
        ids: &[u64],
    ) -> Result<BTreeMap<u64, Vec<Link>>> {
        let mut pending: Vec<Input> = ids.iter().map(|id| Input { id: id.to_string(), after: None }).collect();
        let mut links = BTreeMap::<u64, Vec<Link>>::new();
        while !pending.is_empty() {
            let inputs = pending.split_off(pending.len().saturating_sub(LINK_BATCH));
            let request = link_request(Request::post, paths::LINKS_READ, from, to).json(&json!({ "inputs": inputs }));
            for linked in self.call_with(purpose, &request, parse_links).await?.into_result()? {
                let id = linked.from.id;
                pending.extend(linked.paging.after().map(|after| Input { id: id.to_string(), after: Some(after) }));
                links.entry(id).or_default().extend(linked.to);
            }
        }
        links.retain(|_, links| !links.is_empty());
        links.values_mut().for_each(fold_pairs);
        Ok(links)
    }

    /// The types that a link between these objects may have.
    pub async fn link_labels(&self, purpose: Purpose, from: &ObjectType, to: &ObjectType) -> Result<Vec<LinkType>> {
        let request = link_request(Request::get, paths::LINK_LABELS, from, to);
        Ok(self.fetch::<Results<LinkType>>(purpose, &request).await?.results)
    }
}

fn link_request(
    method: fn(paths::Endpoint, &[&str]) -> Request,
    endpoint: paths::Endpoint,
    from: &ObjectType,
    to: &ObjectType,
) -> Request {
    method(endpoint, &[from.path(), to.path()]).scope(&format!("{} with {}", from.read_scope, to.read_scope))
}

/// "Not found" means no links. Any other error would pass for that too, and links would be removed.
fn parse_links(body: &str) -> serde_json::Result<Vec<Linked>> {
    let reply: Results<Linked> = serde_json::from_str(body)?;
    let complete = reply.errors.iter().all(|error| error.is_not_found());
    complete.then_some(reply.results).ok_or_else(|| serde_json::Error::custom("the links were not read in full"))
}

fn fold_pairs(links: &mut Vec<Link>) {
    links.sort_by_key(|link| link.to_id);
    links.dedup_by(|later, first| {
        let same = later.to_id == first.to_id;
        if same {
            first.types.append(&mut later.types);
        }
        same
    });
    for link in links {
        link.types.sort();
        link.types.dedup();
    }
}
