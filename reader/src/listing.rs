//! HubSpot's streams other than objects and links: owners, pipelines, lists, forms, email events and the like.

mod events;
mod item;
mod job;
mod pages;
mod survey;
mod table;

use std::time::Duration;

use item::Shape;
use job::ListingJob;
use spoke_hubspot::{Client, ObjectType};
use spoke_log::StageContext;
use spoke_proto::names::did_you_mean;
use spoke_proto::schema::columns;
use spoke_proto::settings::Interval;
use spoke_proto::{Error, Result, Row, Schema, StreamKind};
pub use survey::{Estimate, estimate, read_rows};
use table::{LISTINGS, Listing, Reading};

use crate::mask::Mask;
use crate::{Mode, ReaderSettings, Since, periodic};

const STAGE: &str = "reader-listings";

pub fn names() -> impl Iterator<Item = &'static str> {
    LISTINGS.iter().map(|listing| listing.name)
}

#[derive(Clone, Debug)]
pub struct Selected {
    pub name: String,
    /// It was named, not matched by a wildcard, so a missing scope is an error.
    pub explicit: bool,
}

#[derive(Clone, Debug, Default)]
pub struct ListingPlan {
    pub streams: Vec<Selected>,
    /// The objects whose properties and pipelines are listed. None means all of the account's.
    pub objects: Vec<ObjectType>,
    pub settings: ReaderSettings,
}

/// Reads the listings until told to stop.
pub async fn run(ctx: StageContext, client: Client, plan: ListingPlan) -> Result<()> {
    let streams = plan.resolve()?;
    if streams.is_empty() {
        return Ok(());
    }
    // Whether a listing is due goes by HubSpot's clock, which this call sets.
    if let Err(error) = client.account().await {
        return if ctx.stop.is_cancelled() { Ok(()) } else { Err(error) };
    }
    // The threads end with this future, even if it is dropped.
    let ctx = StageContext { stop: ctx.stop.child_token(), ..ctx };
    let _stop_threads = ctx.stop.clone().drop_guard();
    let runtime = tokio::runtime::Handle::current();
    let work = move || {
        let job = |stream| ListingJob::new(&ctx, &client, &runtime, &plan, stream);
        periodic::run_stage(&ctx, STAGE, &mut streams.into_iter().map(job).collect::<Vec<_>>())
    };
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|failure| std::panic::resume_unwind(failure.into_panic()))
}

/// The columns of a listing's rows, after masking.
pub fn layout(plan: &ListingPlan, name: &str) -> Result<Schema> {
    Ok(plan.stream(name, true)?.layout)
}

fn find(name: &str) -> Result<&'static Listing> {
    let unknown = || Error::settings(format!("there is no listing \"{name}\"{}", did_you_mean(name, names())));
    LISTINGS.iter().find(|listing| listing.name == name).ok_or_else(unknown)
}

/// A listing with its settings.
struct Stream {
    listing: &'static Listing,
    explicit: bool,
    every: Duration,
    lookback: Interval,
    /// Where its events begin.
    since: Option<Since>,
    mask: Mask,
    clear: Schema,
    layout: Schema,
}

impl ListingPlan {
    fn resolve(&self) -> Result<Vec<Stream>> {
        self.streams.iter().map(|selected| self.stream(&selected.name, selected.explicit)).collect()
    }

    fn stream(&self, name: &str, explicit: bool) -> Result<Stream> {
        let (listing, own, mask) = (find(name)?, self.settings.stream(name), self.settings.mask(name));
        let first_run = Since::Ago(Interval::seconds(0));
        let incremental = (self.settings.mode == Mode::Incremental).then(|| self.settings.since.unwrap_or(first_run));
        Ok(Stream {
            listing,
            explicit,
            every: own.poll_interval.map_or(listing.every, |interval| interval.0),
            lookback: own.lookback.unwrap_or(self.settings.lookback),
            since: own.changed_since.or(incremental).filter(|_| listing.reading != Reading::Whole),
            layout: mask.layout(&listing.layout())?,
            clear: listing.layout(),
            mask,
        })
    }
}

impl Stream {
    fn masked(&self, row: Row) -> Row {
        self.mask.row(&self.clear, row)
    }

    fn key_mask(&self) -> u64 {
        self.mask.fingerprint(self.clear.key.iter().map(|&at| &*self.clear.columns[at].name))
    }

    /// For events, where their time is before masking.
    fn time_column(&self) -> Option<usize> {
        match self.listing.reading {
            Reading::Whole => None,
            Reading::Between(column) | Reading::NewestFirst(column) => self.clear.position(column),
        }
    }
}

impl Listing {
    fn layout(&self) -> Schema {
        let columns = columns(self.fields.iter().map(|&(name, ty, _)| (name, ty)));
        let layout = Schema::new(self.name, StreamKind::Listing, columns, &Vec::from_iter(0..self.key));
        if self.reading == Reading::Whole { layout } else { layout.append_only() }
    }

    fn shape<'a>(&'a self, parent: &'a str) -> Shape<'a> {
        Shape { feed: &self.feed, nested: self.nested, fields: self.fields, parent }
    }
}
