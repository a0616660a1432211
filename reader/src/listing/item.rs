//! From a page of JSON to rows.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::de::Error as _;
use serde_json::value::RawValue;
use spoke_hubspot::wire::{Key, value_text};
use spoke_proto::{ColumnType, Row, Schema, Value};

use super::table::{Feed, Field, Paging};

/// Values stay unread until a field asks for them.
type Object<'a> = BTreeMap<Key<'a>, &'a RawValue>;

/// How to make rows of one feed's items.
#[derive(Clone, Copy)]
pub struct Shape<'a> {
    pub feed: &'a Feed,
    pub nested: Option<&'a str>,
    pub fields: &'a [Field],
    pub parent: &'a str,
}

impl Shape<'_> {
    /// The page's rows, and the cursor of the next page.
    pub fn page(&self, body: &str) -> serde_json::Result<(Vec<Row>, Option<String>)> {
        let page: Object = serde_json::from_str(body)?;
        if self.feed.items.is_empty() {
            return Ok((vec![self.row(&page, &page)], None));
        }
        // A body without its array must not pass for an empty listing.
        let items = page.get(self.feed.items).ok_or_else(|| serde_json::Error::missing_field(self.feed.items))?;
        let mut rows = Vec::new();
        for item in serde_json::from_str::<Vec<&RawValue>>(items.get())? {
            let item: Object = serde_json::from_str(item.get())?;
            match self.nested {
                None => rows.push(self.row(&item, &item)),
                Some(nested) => {
                    let entries = item.get(nested).map_or("null", |entries| entries.get());
                    let entries: Option<Vec<Object>> = serde_json::from_str(entries)?;
                    rows.extend(entries.iter().flatten().map(|entry| self.row(entry, &item)));
                }
            }
        }
        Ok((rows, self.cursor(&page)?))
    }

    fn cursor(&self, page: &Object) -> serde_json::Result<Option<String>> {
        let text = |path| find(page, path).and_then(value_text).map(Cow::into_owned);
        match self.feed.paging {
            Paging::None => Ok(None),
            Paging::Cursor(_) => Ok(text("paging.next.after")),
            _ if text("hasMore").as_deref() != Some("true") => Ok(None),
            _ => text("offset").map(Some).ok_or_else(|| serde_json::Error::missing_field("offset")),
        }
    }

    fn row(&self, item: &Object, holder: &Object) -> Row {
        let (mut row, mut unparsed) = (Row::with_capacity(self.fields.len()), Vec::new());
        for (at, &(name, ty, paths)) in (Schema::FIRST_COLUMN..).zip(self.fields) {
            let read = |path: &str| match path.strip_prefix('^') {
                Some("") => Some(Cow::Borrowed(self.parent)),
                Some(path) => text(find(holder, path)?, ty),
                None => text(find(item, path)?, ty),
            };
            let Some(text) = paths.split('|').find_map(read) else { continue };
            match Value::parse(ty, &text) {
                Some(value) => row.set(at, value),
                None => unparsed.push((name.to_owned(), text.into_owned())),
            }
        }
        row.keep_unparsed(unparsed);
        row
    }
}

fn find<'a>(object: &Object<'a>, path: &str) -> Option<&'a RawValue> {
    match path.split_once('.') {
        None => object.get(path).copied(),
        Some((first, rest)) => find(&serde_json::from_str(object.get(first)?.get()).ok()?, rest),
    }
}

/// JSON gets its keys sorted, so that their order in a reply cannot look like a change.
fn text(value: &RawValue, ty: ColumnType) -> Option<Cow<'_, str>> {
    let text = value_text(value)?;
    if ty != ColumnType::Json {
        return Some(text);
    }
    let Ok(mut json) = serde_json::from_str::<serde_json::Value>(value.get()) else { return Some(value.get().into()) };
    json.sort_all_objects();
    Some(json.to_string().into())
}

#[cfg(test)]
mod tests {
    use spoke_proto::codec::write_json_row;

    fn rows(name: &str, parent: &str, body: &str) -> serde_json::Result<Vec<String>> {
        let listing = super::super::find(name).unwrap();
        let (rows, _) = listing.shape(parent).page(body)?;
        Ok(rows.iter().map(|row| write_json_row(&listing.layout(), row)).collect())
    }

    #[test]
    fn field_case_23_an_archived_owner_keeps_its_user() {
        let body = r#"{"results":[{"id":"9","userId":null,"userIdIncludingInactive":42,"archived":true}]}"#;
        assert_eq!(rows("owners", "", body).unwrap(), [r#"{"id":"9","user_id":"42","archived":true}"#]);
    }

    #[test]
    fn nested_rows_know_their_holder_and_keep_what_does_not_fit() {
        let body = r#"{"results":[{"id":"p","stages":[{"id":7,"metadata":{"probability":"high","isClosed":"true"}}]},
            {"id":"q","stages":null}]}"#;
        let expected = serde_json::json!({
            "_unparsed": {"probability": "high"}, "object": "deals", "pipeline_id": "p", "id": "7", "is_closed": true,
            "metadata": {"isClosed": "true", "probability": "high"}
        });
        let found = rows("pipeline_stages", "deals", body).unwrap();
        let mut row: serde_json::Value = serde_json::from_str(&found[0]).unwrap();
        if let Some(text) = row["metadata"].as_str() {
            row["metadata"] = serde_json::from_str(text).unwrap();
        }
        assert_eq!((found.len(), row), (1, expected));
    }

    #[test]
    fn a_body_without_its_items_or_its_offset_is_not_an_end() {
        assert!(rows("owners", "", r#"{"status":"ok"}"#).is_err());
        assert!(rows("lists", "", r#"{"lists":[],"hasMore":true}"#).is_err());
    }
}
