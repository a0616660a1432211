//! Lists and their members.

use serde::Deserialize;
use serde_json::json;
use spoke_proto::Result;

use super::{Blame, Rejection, Reply, Verdict, Writer};
use crate::wire::{self, Results};
use crate::{Outcome, Request, paths};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct List {
    #[serde(rename = "listId", deserialize_with = "wire::text")]
    pub id: String,
    pub name: String,
    pub object_type_id: String,
    processing_type: String,
}

impl List {
    /// HubSpot itself chooses the members of any other.
    pub fn is_static(&self) -> bool {
        matches!(self.processing_type.as_str(), "MANUAL" | "SNAPSHOT")
    }
}

#[derive(Deserialize)]
struct Id(#[serde(deserialize_with = "wire::id")] u64);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Changed {
    #[serde(deserialize_with = "wire::or_default")]
    record_ids_missing: Vec<Id>,
}

const READ_SCOPE: &str = "crm.lists.read";

impl Writer {
    pub async fn list(&self, id: &str) -> Result<Option<List>> {
        #[derive(Deserialize)]
        struct One {
            list: List,
        }
        match self.call::<One>(&Request::get(paths::LIST, &[id]).scope(READ_SCOPE)).await? {
            Outcome::Refused(refusal) if refusal.status == 404 => Ok(None),
            outcome => Ok(Some(outcome.into_result()?.list)),
        }
    }

    /// The lists whose name contains the text.
    pub async fn lists_called(&self, text: &str) -> Result<Vec<List>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Page {
            lists: Vec<List>,
            has_more: Option<bool>,
        }
        let mut lists = Vec::new();
        loop {
            let body = json!({ "query": text, "count": 500, "offset": lists.len() });
            let page: Page = self.fetch(&Request::post(paths::LISTS_SEARCH, &[]).json(&body).scope(READ_SCOPE)).await?;
            let more = page.has_more == Some(true) && !page.lists.is_empty();
            lists.extend(page.lists);
            if !more {
                return Ok(lists);
            }
        }
    }

    /// A page of members' ids, and the cursor of the next.
    pub async fn members(&self, list: &List, after: Option<&str>) -> Result<(Vec<u64>, Option<String>)> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Member {
            record_id: Id,
        }
        let request = Request::get(paths::LIST_MEMBERS, &[&list.id]).query("limit", 250).scope(READ_SCOPE);
        let request = after.into_iter().fold(request, |request, after| request.query("after", after));
        let page: Results<Member> = self.fetch(&request).await?;
        Ok((page.results.iter().map(|member| member.record_id.0).collect(), page.paging.after()))
    }

    /// Adds at most 100 records, or removes them. Harmless to repeat.
    pub async fn change_members(&self, list: &List, add: bool, ids: &[u64]) -> Result<Vec<Verdict<()>>> {
        let request = |ids: &[&u64]| {
            let ids: Vec<String> = ids.iter().map(|id| id.to_string()).collect();
            let (added, removed) = if add { (ids, Vec::new()) } else { (Vec::new(), ids) };
            let body = json!({ "recordIdsToAdd": added, "recordIdsToRemove": removed });
            Request::put(paths::LIST_MEMBERS_CHANGE, &[&list.id]).json(&body).scope("crm.lists.write")
        };
        let read = |ids: &[&u64], changed: Option<Changed>| {
            let missing = changed.unwrap_or_default().record_ids_missing;
            let verdict = |&&id: &&u64| {
                if add && missing.iter().any(|it| it.0 == id) {
                    Verdict::Refused(Rejection::not_found())
                } else {
                    Verdict::Done(())
                }
            };
            Reply { verdicts: ids.iter().map(verdict).collect(), unexplained: None }
        };
        self.send_all(ids, request, read, |_, _| Blame::Unknown).await
    }
}
