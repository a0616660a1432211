//! Calling a listing's feeds, page by page.

use std::collections::BTreeMap;

use serde_json::json;
use spoke_hubspot::{Client, ObjectType, Purpose, Request};
use spoke_proto::{Error, ErrorKind, Result, Row, Schema, Value};

use super::item::Shape;
use super::table::{Listing, Paging, Parents};

/// What a feed is called for. A listing without parents has one, with no name.
#[derive(Clone, Default)]
pub struct Parent {
    pub name: String,
    path: Option<String>,
    scope: String,
    /// The number of its rows, where its own listing tells.
    pub rows: Option<u64>,
}

pub struct Pages<'a> {
    client: &'a Client,
    purpose: Purpose,
    shape: Shape<'a>,
    parent: &'a Parent,
    pass: usize,
    /// Of the next page in this pass.
    pub cursor: Option<String>,
    /// Added to every call.
    pub query: Vec<(&'static str, i64)>,
    pub calls: u64,
}

impl<'a> Pages<'a> {
    pub fn new(client: &'a Client, purpose: Purpose, listing: &'a Listing, parent: &'a Parent) -> Self {
        Self::of(client, purpose, listing.shape(&parent.name), parent)
    }

    fn of(client: &'a Client, purpose: Purpose, shape: Shape<'a>, parent: &'a Parent) -> Self {
        Self { client, purpose, shape, parent, pass: 0, cursor: None, query: Vec::new(), calls: 0 }
    }

    pub fn is_done(&self) -> bool {
        self.pass == self.shape.feed.passes.len()
    }

    /// `None` after the last page.
    pub async fn next(&mut self) -> Result<Option<Vec<Row>>> {
        if self.is_done() {
            return Ok(None);
        }
        let (request, shape) = (self.request(), self.shape);
        self.calls += 1;
        let (rows, cursor) =
            self.client.call_with(self.purpose, &request, |body| shape.page(body)).await?.into_result()?;
        if cursor.is_some() && cursor == self.cursor {
            return Err(Error::transient(format!("{request} gave the same page again")));
        }
        self.pass += usize::from(cursor.is_none());
        self.cursor = cursor;
        Ok(Some(rows))
    }

    fn request(&self) -> Request {
        let (feed, arguments) = (self.shape.feed, Vec::from_iter(self.parent.path.as_deref()));
        let get = Request::get(feed.endpoint, &arguments);
        let paged =
            |name, size| self.cursor.iter().fold(get.clone().query("limit", size), |get, at| get.query(name, at));
        let request = match feed.paging {
            Paging::None => get.clone(),
            Paging::Cursor(size) => paged("after", size),
            Paging::Offset(size) => paged("offset", size),
            Paging::PostedOffset(size) => {
                let offset: u64 = self.cursor.as_ref().and_then(|offset| offset.parse().ok()).unwrap_or(0);
                Request::post(feed.endpoint, &arguments).json(&json!({ "count": size, "offset": offset }))
            }
        };
        let request = feed.passes[self.pass].iter().fold(request, |request, (name, value)| request.query(name, value));
        self.query.iter().fold(request, |request, (name, value)| request.query(name, value)).scope(&self.parent.scope)
    }
}

/// Whether HubSpot will not give these rows: a scope is missing, or the parent has none of the kind.
pub fn is_unavailable(error: &Error) -> bool {
    error.is(ErrorKind::Denied) || error.is(ErrorKind::Refused)
}

impl Listing {
    /// Its parents by name, and the calls that it took to find them. No `objects` means all of the account's.
    pub async fn parents(
        &self,
        client: &Client,
        purpose: Purpose,
        objects: &[ObjectType],
    ) -> Result<(BTreeMap<String, Parent>, u64)> {
        let root = Parent { scope: self.scope.to_owned(), ..Parent::default() };
        let (parents, calls) = match &self.parents {
            Parents::None => (vec![root], 0),
            Parents::Objects | Parents::ObjectsWithPipelines => {
                let all = if objects.is_empty() { client.object_types().await? } else { objects.to_vec() };
                let wanted =
                    all.iter().filter(|object| object.has_pipelines || matches!(self.parents, Parents::Objects));
                let parent = |object: &ObjectType| Parent {
                    name: object.name.clone(),
                    path: Some(object.path().to_owned()),
                    scope: object.read_scope.clone(),
                    rows: None,
                };
                (wanted.map(parent).collect(), u64::from(objects.is_empty()))
            }
            Parents::Items(feed, fields) => {
                let mut pages = Pages::of(client, purpose, Shape { feed, nested: None, fields, parent: "" }, &root);
                let mut parents = Vec::new();
                while let Some(rows) = pages.next().await? {
                    parents.extend(rows.iter().filter_map(|row| root.child(row)));
                }
                (parents, pages.calls)
            }
        };
        Ok((parents.into_iter().map(|parent| (parent.name.clone(), parent)).collect(), calls))
    }
}

impl Parent {
    fn child(&self, row: &Row) -> Option<Self> {
        let id = row.text(Schema::FIRST_COLUMN)?.to_owned();
        let rows = match row.get(Schema::FIRST_COLUMN + 1) {
            Some(Value::Integer(rows)) => u64::try_from(*rows).ok(),
            _ => None,
        };
        Some(Self { name: id.clone(), path: Some(id), scope: self.scope.clone(), rows })
    }
}
