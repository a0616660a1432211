//! Reading records: list, search and batch read.
//!
//! Each takes a function from a borrowed [`Record`] to what the caller keeps, so a page's text is gone on return.

use serde::Serialize;
use serde::de::Error as _;
use serde_json::json;
use spoke_proto::Result;

use crate::wire::Results;
use crate::{Client, ObjectType, Purpose, Record, Request, paths};

/// The most records in a list page or a batch read.
pub const PAGE: usize = 100;
/// The same, when history is asked for.
pub const HISTORY_PAGE: usize = 50;
pub const SEARCH_PAGE: usize = 200;
/// HubSpot answers 414 near 16,200 characters of URL.
const URL_NAME_CHARACTERS: usize = 15_000;
const ID_PROPERTY: &str = "hs_object_id";

/// Whether a list call can name these properties. Some paths allow less, so it may still be `Refused`.
pub fn fits_in_url<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> bool {
    names.into_iter().map(|name| name.as_ref().len() + 1).sum::<usize>() <= URL_NAME_CHARACTERS
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ListRequest<'a> {
    /// None means the id and times only.
    pub properties: &'a [String],
    pub history: &'a [String],
    /// A page's cursor. In practice it is the least id to return.
    pub after: Option<&'a str>,
    /// The recycle bin instead of the live records. `Refused` where it cannot be listed.
    pub archived: bool,
    /// None means as many as HubSpot allows.
    pub limit: Option<usize>,
}

#[derive(Debug)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// `None` on the last page.
    pub after: Option<String>,
}

/// Results are sorted by id. Page with a filter on the id: an offset skips rows and ends at 10,000.
#[derive(Clone, Copy, Debug, Default)]
pub struct Search<'a> {
    /// All must hold. Six at most.
    pub filters: &'a [Filter],
    /// If there are any, a record that meets all of these matches too.
    pub or_filters: &'a [Filter],
    pub descending: bool,
    /// 0 asks for the total alone.
    pub limit: usize,
    /// None means the id and times only.
    pub properties: &'a [String],
}

#[derive(Debug)]
pub struct Hits<T> {
    /// Of all that match, not of this page.
    pub total: u64,
    pub items: Vec<T>,
}

/// Times are given in epoch milliseconds.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Filter {
    property_name: String,
    operator: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    high_value: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    values: Vec<String>,
}

impl Filter {
    /// The property to filter on for a record's id.
    pub const ID: &str = ID_PROPERTY;

    /// `operator` is HubSpot's: `EQ`, `LT`, `LTE`, `GT`, `GTE` and so on.
    pub fn new(property: &str, operator: &'static str, value: impl ToString) -> Self {
        let value = Some(value.to_string());
        Self { property_name: property.to_owned(), operator, value, high_value: None, values: Vec::new() }
    }

    /// Both ends are included.
    pub fn between(property: &str, low: impl ToString, high: impl ToString) -> Self {
        Self { high_value: Some(high.to_string()), ..Self::new(property, "BETWEEN", low) }
    }

    pub fn unset(property: &str) -> Self {
        Self { value: None, ..Self::new(property, "NOT_HAS_PROPERTY", "") }
    }

    /// HubSpot wants text in lower case here.
    pub fn any_of(property: &str, values: Vec<String>) -> Self {
        Self { value: None, values, ..Self::new(property, "IN", "") }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct BatchRead<'a> {
    /// At most [`PAGE`], or [`HISTORY_PAGE`] with history.
    pub ids: &'a [u64],
    /// None means the id and times only.
    pub properties: &'a [String],
    pub history: &'a [String],
    /// Look in the recycle bin. Live records may be returned too.
    pub archived: bool,
}

/// An id that was merged away is in neither list, and its survivor is among the items. They come in any order.
#[derive(Debug)]
pub struct Batch<T> {
    pub items: Vec<T>,
    /// The ids that HubSpot named as not found.
    pub not_found: Vec<u64>,
}

impl Client {
    pub async fn list<T>(
        &self,
        purpose: Purpose,
        object: &ObjectType,
        list: &ListRequest<'_>,
        keep: impl Fn(&Record) -> T,
    ) -> Result<Page<T>> {
        let most = if list.history.is_empty() { PAGE } else { HISTORY_PAGE };
        let mut request =
            Request::get(paths::RECORDS, &[object.path()]).query("limit", list.limit.unwrap_or(most).clamp(1, most));
        if let Some(after) = list.after {
            request = request.query("after", after);
        }
        if list.archived {
            request = request.query("archived", true);
        }
        if !list.history.is_empty() {
            request = request.query("propertiesWithHistory", list.history.join(","));
        }
        let request = request.query("properties", or_id(list.properties).join(","));
        self.records(purpose, object, request, |reply| {
            Ok(Page { items: reply.results.iter().map(&keep).collect(), after: reply.paging.after() })
        })
        .await
    }

    pub async fn search<T>(
        &self,
        purpose: Purpose,
        object: &ObjectType,
        search: &Search<'_>,
        keep: impl Fn(&Record) -> T,
    ) -> Result<Hits<T>> {
        let groups = [search.filters, search.or_filters].into_iter().filter(|filters| !filters.is_empty());
        let groups: Vec<_> = groups.map(|filters| json!({ "filters": filters })).collect();
        let direction = if search.descending { "DESCENDING" } else { "ASCENDING" };
        let request = Request::post(paths::SEARCH, &[object.path()]).json(&json!({
            "filterGroups": groups,
            "sorts": [{ "propertyName": ID_PROPERTY, "direction": direction }],
            "properties": or_id(search.properties),
            "limit": search.limit.min(SEARCH_PAGE),
        }));
        self.records(purpose, object, request, |reply| {
            let total = reply.total.ok_or_else(|| serde_json::Error::missing_field("total"))?;
            Ok(Hits { total, items: reply.results.iter().map(&keep).collect() })
        })
        .await
    }

    pub async fn batch_read<T>(
        &self,
        purpose: Purpose,
        object: &ObjectType,
        read: &BatchRead<'_>,
        keep: impl Fn(&Record) -> T,
    ) -> Result<Batch<T>> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Body<'a> {
            inputs: Vec<serde_json::Value>,
            properties: Vec<&'a str>,
            properties_with_history: &'a [String],
        }
        if read.ids.is_empty() {
            return Ok(Batch { items: Vec::new(), not_found: Vec::new() });
        }
        let request = Request::post(paths::BATCH_READ, &[object.path()]).json(&Body {
            inputs: read.ids.iter().map(|id| json!({ "id": id.to_string() })).collect(),
            properties: or_id(read.properties),
            properties_with_history: read.history,
        });
        let request = if read.archived { request.query("archived", true) } else { request };
        self.records(purpose, object, request, |reply| {
            // Records left out for any other reason would pass for merged away.
            if !reply.errors.iter().all(|error| error.is_not_found()) {
                return Err(serde_json::Error::custom("the batch was not read in full"));
            }
            let missing = reply.errors.iter().flat_map(|error| error.values("ids"));
            let not_found = missing.filter_map(|id| id.parse().ok()).collect();
            Ok(Batch { items: reply.results.iter().map(&keep).collect(), not_found })
        })
        .await
    }

    async fn records<T>(
        &self,
        purpose: Purpose,
        object: &ObjectType,
        request: Request,
        read: impl Fn(Results<Record>) -> serde_json::Result<T>,
    ) -> Result<T> {
        let request = request.scope(&object.read_scope);
        self.call_with(purpose, &request, |body| read(serde_json::from_str(body)?)).await?.into_result()
    }
}

/// With no names HubSpot would send its default properties.
fn or_id(properties: &[String]) -> Vec<&str> {
    if properties.is_empty() { vec![ID_PROPERTY] } else { properties.iter().map(String::as_str).collect() }
}
