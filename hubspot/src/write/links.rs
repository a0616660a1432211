//! Adding and removing links and their labels.

use serde::Deserialize;
use serde_json::{Value, json};
use spoke_proto::Result;

use super::{Blame, Rejection, Reply, Verdict, Writer};
use crate::{ApiError, LinkType, ObjectType, Request, paths, wire};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkChange {
    /// Makes the link, and replaces all of its labels with the given types.
    Set,
    RemoveLabels,
    /// Removes the link with all its labels.
    Remove,
}

impl LinkChange {
    /// The most inputs in a call.
    pub fn batch(self) -> usize {
        if self == Self::Set { 2000 } else { 100 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LinkInput {
    pub from: u64,
    pub to: u64,
    pub types: Vec<LinkType>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    results: Vec<Pair>,
    #[serde(deserialize_with = "wire::or_default")]
    errors: Vec<ApiError>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Pair {
    #[serde(deserialize_with = "wire::id")]
    from_object_id: u64,
    #[serde(deserialize_with = "wire::id")]
    to_object_id: u64,
}

impl LinkInput {
    fn to_wire(&self, change: LinkChange) -> Value {
        let (from, to) = (json!({ "id": self.from.to_string() }), json!({ "id": self.to.to_string() }));
        let typed =
            |kind: &LinkType| json!({ "associationCategory": kind.category, "associationTypeId": kind.type_id });
        match change {
            LinkChange::Remove => json!({ "from": from, "to": [to] }),
            _ => json!({ "from": from, "to": to, "types": Value::from_iter(self.types.iter().map(typed)) }),
        }
    }
}

impl Writer {
    /// One input for each pair. Harmless to repeat.
    pub async fn change_links(
        &self,
        from: &ObjectType,
        to: &ObjectType,
        change: LinkChange,
        inputs: &[LinkInput],
    ) -> Result<Vec<Verdict<()>>> {
        let endpoint = match change {
            LinkChange::Set => paths::LINKS_CREATE,
            LinkChange::RemoveLabels => paths::LINK_LABELS_ARCHIVE,
            LinkChange::Remove => paths::LINKS_ARCHIVE,
        };
        let request = |inputs: &[&LinkInput]| {
            let inputs = Value::from_iter(inputs.iter().map(|input| input.to_wire(change)));
            let scope = format!("{} with {}", from.write_scope, to.write_scope);
            Request::post(endpoint, &[from.path(), to.path()]).json(&json!({ "inputs": inputs })).scope(&scope)
        };
        let read = |inputs: &[&LinkInput], answer: Option<Answer>| {
            let answer = answer.unwrap_or_default();
            let Some(error) = answer.errors.first() else { return Reply::all_done(inputs.len(), ()) };
            // Errors name no input, so the results must show which ones worked.
            let done: std::collections::HashSet<_> =
                answer.results.iter().map(|pair| (pair.from_object_id, pair.to_object_id)).collect();
            let verdict = |input: &&LinkInput| {
                if done.contains(&(input.from, input.to)) { Verdict::Done(()) } else { Verdict::Unknown }
            };
            Reply { verdicts: inputs.iter().map(verdict).collect(), unexplained: Some(Rejection::from(error)) }
        };
        let blame = |rejection: &Rejection, input: &LinkInput| {
            let quoted = [input.from, input.to].iter().any(|id| rejection.message.contains(&id.to_string()));
            if quoted { Blame::Likely } else { Blame::Unknown }
        };
        self.send_all(inputs, request, read, blame).await
    }
}
