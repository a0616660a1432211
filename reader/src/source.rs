//! A stream's rows as HubSpot has them now, typed and masked as the reader would send them, for `spoke verify`.
//! It touches no state, and holds a few pages at a time.

use std::ops::Range;

use futures::future::try_join_all;
use spoke_hubspot::{BatchRead, Client, LINK_BATCH, ListRequest, ObjectType, PAGE, Page, Purpose, Record};
use spoke_proto::names::did_you_mean;
use spoke_proto::schema::object;
use spoke_proto::{Error, ErrorKind, Result, Row, Schema, Value};

use crate::ReaderSettings;
use crate::follow::links;
use crate::select::{ChosenLink, Selection};
use crate::shape::{Definitions, Shape};
use crate::spans::{Spans, next_id};
use crate::state::records::ALL_IDS;

/// Batch reads in flight.
const BATCHES: usize = 6;

enum Kind {
    Object(Box<Shape>),
    Link(Box<ChosenLink>),
}

/// An object or a link stream.
pub struct Source {
    client: Client,
    /// The object whose ids are walked: for a link, its `from`.
    object: ObjectType,
    since_ms: Option<i64>,
    layout: Schema,
    kind: Kind,
}

/// A page's ids with their modified times, and their rows where the listing carried them.
type Listed = Page<(u64, i64, Option<Row>)>;

impl Source {
    pub async fn open(client: &Client, settings: &ReaderSettings, stream: &str) -> Result<Self> {
        client.account().await?;
        let selection = Selection::discover(client, settings).await?;
        let link = selection.links.iter().find(|link| link.name() == stream);
        let Some(chosen) = selection.object(link.map_or(stream, |link| &link.from.name)) else {
            let suggestion = did_you_mean(stream, selection.objects.iter().map(|object| object.name()));
            return Err(Error::settings(format!("\"{stream}\" is no object or link that is read{suggestion}")));
        };
        let (layout, kind) = match link {
            Some(link) => (Schema::link(&link.from.name, &link.to.name), Kind::Link(Box::new(link.clone()))),
            None => {
                let shape = Shape::new(chosen, &Definitions::fetch(client, chosen).await?);
                (Schema::clone(&shape.layout), Kind::Object(Box::new(shape)))
            }
        };
        let since_ms = chosen.since_ms(client.now_ms());
        Ok(Self { client: client.clone(), object: chosen.kind.clone(), since_ms, layout, kind })
    }

    pub fn layout(&self) -> &Schema {
        &self.layout
    }

    /// The positions in the layout of the columns that may differ on every read. Do not compare them.
    pub fn read_time_columns(&self) -> Vec<usize> {
        if let Kind::Object(shape) = &self.kind { shape.read_time_columns() } else { Vec::new() }
    }

    /// Visits, in no order, the rows of the live records that the settings take in. A copy may rightly hold more:
    /// archived records, and those that have since left a `changed_since` window. Look those up [by id](Self::by_ids).
    pub async fn scan(&self, visit: impl FnMut(Row) -> Result<()>) -> Result<()> {
        self.scan_range(ALL_IDS, visit).await
    }

    /// The same for a range of record ids, or of a link's `from` ids.
    pub async fn scan_range(&self, ids: Range<u64>, mut visit: impl FnMut(Row) -> Result<()>) -> Result<()> {
        let mut unread = Vec::new();
        let (whole, mut page) = self.first_page().await?;
        let Some(next) = next_id(0, &ids_of(&page), page.after.as_deref()) else {
            while let Some(after) = self.take(page, ids.clone(), &mut unread, &mut visit).await? {
                page = self.list(Some(after), whole).await?;
            }
            return self.by_ids(&unread).await?.into_iter().try_for_each(visit);
        };
        self.take(page, ids.clone(), &mut unread, &mut visit).await?;
        let rest = next.max(ids.start)..ids.end;
        let mut spans = Spans::new(Vec::from_iter((!rest.is_empty()).then_some(rest)));
        while !spans.ranges().is_empty() {
            let starts: Vec<_> = std::iter::from_fn(|| spans.take(true)).map(|span| span.start).collect();
            let pages = try_join_all(starts.iter().map(|start| self.list(Some(start.to_string()), whole))).await?;
            for (start, page) in starts.into_iter().zip(pages) {
                let (listed, within) = (ids_of(&page), start..spans.end_of(start));
                let next = next_id(start, &listed, page.after.as_deref())
                    .ok_or_else(|| Error::transient(format!("HubSpot listed {} out of order", self.object.name)))?;
                spans.advance(start, &listed, next);
                self.take(page, within, &mut unread, &mut visit).await?;
            }
        }
        self.by_ids(&unread).await?.into_iter().try_for_each(visit)
    }

    /// The rows of these records, live or archived, or the links from them. An id that was erased or merged away has
    /// no row.
    pub async fn by_ids(&self, ids: &[u64]) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for ids in ids.chunks(BATCHES * self.batch_size()) {
            let batches = try_join_all(ids.chunks(self.batch_size()).map(|ids| self.batch(ids))).await?;
            rows.extend(batches.into_iter().flatten());
        }
        Ok(rows)
    }

    fn batch_size(&self) -> usize {
        if matches!(self.kind, Kind::Object(_)) { PAGE } else { LINK_BATCH }
    }

    async fn batch(&self, ids: &[u64]) -> Result<Vec<Row>> {
        let shape = match &self.kind {
            Kind::Object(shape) => shape,
            Kind::Link(link) => {
                let mut listed = self.client.links(Purpose::Verify, &link.from, &link.to, ids).await?;
                listed.retain(|from, _| ids.contains(from));
                return Ok(listed
                    .iter()
                    .flat_map(|(&from, to)| to.iter().map(move |to| links::row(from, to)))
                    .collect());
            }
        };
        let (mut rows, mut ids) = (Vec::new(), ids.to_vec());
        for archived in [false, true] {
            let request = BatchRead { ids: &ids, properties: &shape.names, archived, history: &[] };
            let asked = |record: &Record| ids.contains(&record.id).then(|| row(shape, record));
            let batch = self.client.batch_read(Purpose::Verify, &self.object, &request, asked).await?;
            rows.extend(batch.items.into_iter().flatten());
            ids = batch.not_found;
        }
        Ok(rows)
    }

    /// Also says whether pages can carry whole rows.
    async fn first_page(&self) -> Result<(bool, Listed)> {
        if matches!(&self.kind, Kind::Object(shape) if spoke_hubspot::fits_in_url(&shape.names)) {
            match self.list(None, true).await {
                Err(error) if error.is(ErrorKind::Refused) => {}
                page => return Ok((true, page?)),
            }
        }
        Ok((false, self.list(None, false).await?))
    }

    async fn list(&self, after: Option<String>, whole: bool) -> Result<Listed> {
        let shape = if let (Kind::Object(shape), true) = (&self.kind, whole) { Some(shape) } else { None };
        let properties = shape.map_or(&[][..], |shape| &shape.names);
        let request = ListRequest { properties, after: after.as_deref(), ..ListRequest::default() };
        let item =
            |record: &Record| (record.id, record.updated_ms.unwrap_or(i64::MAX), shape.map(|shape| row(shape, record)));
        self.client.list(Purpose::Verify, &self.object, &request, item).await
    }

    /// Visits a page's rows, or gathers its ids until there are enough to read. Returns its cursor.
    async fn take(
        &self,
        page: Listed,
        within: Range<u64>,
        unread: &mut Vec<u64>,
        visit: &mut impl FnMut(Row) -> Result<()>,
    ) -> Result<Option<String>> {
        for (id, modified_ms, row) in page.items {
            match row {
                _ if !within.contains(&id) || self.since_ms.is_some_and(|since_ms| modified_ms < since_ms) => {}
                Some(row) => visit(row)?,
                None => unread.push(id),
            }
        }
        if unread.len() >= BATCHES * self.batch_size() {
            let full: Vec<_> = unread.drain(..BATCHES * self.batch_size()).collect();
            self.by_ids(&full).await?.into_iter().try_for_each(visit)?;
        }
        Ok(page.after)
    }
}

fn ids_of(page: &Listed) -> Vec<u64> {
    page.items.iter().map(|(id, ..)| *id).collect()
}

/// With the flag that the processor would add.
fn row(shape: &Shape, record: &Record) -> Row {
    let mut row = shape.snapshot(record).row;
    row.set(object::MERGED, Value::Bool(false));
    row
}
