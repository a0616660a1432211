//! What the reader would read and what that would cost, for `spoke check` and `spoke init`. It changes nothing.

use futures::future::try_join_all;
use spoke_hubspot::{Client, Demand, Filter, HISTORY_PAGE, ListRequest, PAGE, Purpose, SEARCH_PAGE, Search};
use spoke_proto::time::DAY_MS;
use spoke_proto::{Error, Result, Schema, StreamKind};

use crate::cost::{self, Size};
use crate::follow::history;
use crate::job::is_refusal;
use crate::select::{ChosenLink, ChosenObject, Selection, may_mean_custom};
use crate::shape::{Definitions, Shape};
use crate::{Mode, ReaderSettings, Sensitive, listing};

/// The recycle bin has no count, so its first pages are read to size it.
const BIN_PAGES_COUNTED: usize = 20;

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// A stream that only a wildcard chose, and that the token may not read, is here with its `problem`.
    pub streams: Vec<PlannedStream>,
    /// For the account's details and its custom objects.
    overhead: (u64, u64),
}

#[derive(Clone, Debug)]
pub struct PlannedStream {
    pub name: String,
    pub kind: StreamKind,
    /// Asked for by name, so a `problem` is an error.
    pub named: bool,
    pub layout: Option<Schema>,
    /// Live records, where HubSpot can count them.
    pub rows: Option<u64>,
    pub load_calls: u64,
    /// At the configured intervals, if the account changes as it did in the last day. The budget may slow it.
    pub daily_calls: u64,
    /// HubSpot cannot say what changed in it, so it is read whole each time.
    pub read_whole: bool,
    /// Why it cannot be read: a missing scope, as a rule.
    pub problem: Option<Error>,
}

impl Plan {
    pub fn load_calls(&self) -> u64 {
        self.overhead.0 + self.streams.iter().map(|stream| stream.load_calls).sum::<u64>()
    }

    pub fn daily_calls(&self) -> u64 {
        self.overhead.1 + self.streams.iter().map(|stream| stream.daily_calls).sum::<u64>()
    }
}

impl PlannedStream {
    fn new(name: &str, kind: StreamKind, named: bool) -> Self {
        let name = name.to_owned();
        Self {
            name,
            kind,
            named,
            layout: None,
            rows: None,
            load_calls: 0,
            daily_calls: 0,
            read_whole: false,
            problem: None,
        }
    }

    fn failed(self, error: Error) -> Result<Self> {
        if is_refusal(&error) { Ok(Self { load_calls: 1, problem: Some(error), ..self }) } else { Err(error) }
    }
}

pub async fn plan(client: &Client, settings: &ReaderSettings) -> Result<Plan> {
    settings.validate()?;
    if !settings.enabled || settings.objects.is_empty() {
        return Ok(Plan::default());
    }
    client.account().await?;
    let selection = Selection::discover(client, settings).await?;
    let objects = try_join_all(selection.objects.iter().map(|object| plan_object(client, object, &selection))).await?;
    let (streams, creating_polls): (Vec<_>, Vec<_>) = objects.into_iter().unzip();
    let mut streams: Vec<_> = streams.into_iter().flatten().collect();
    // A poll that finds new records has each link to their object read backwards.
    for (object, polls) in selection.objects.iter().zip(creating_polls) {
        for name in selection.links.iter().filter(|link| link.to == object.kind).map(ChosenLink::name) {
            let readable = streams.iter_mut().find(|stream| stream.name == name && stream.problem.is_none());
            readable.into_iter().for_each(|stream| stream.daily_calls += polls);
        }
    }
    for (name, error) in &selection.unreachable {
        streams.push(PlannedStream::new(name, StreamKind::Object, true).failed(error.clone())?);
    }
    let listings = selection.listing_plan(settings);
    for estimate in listing::estimate(client, &listings).await? {
        let named = listings.streams.iter().any(|stream| stream.name == estimate.name && stream.explicit);
        let listing::Estimate { name, layout, rows, load_calls, daily_calls, read_whole, problem } = estimate;
        let (kind, layout) = (StreamKind::Listing, Some(layout));
        streams.push(PlannedStream { name, kind, named, layout, rows, load_calls, daily_calls, read_whole, problem });
    }
    let discoveries = f64::from(u8::from(may_mean_custom(settings)));
    let daily = Demand::daily(discoveries / cost::POLLS_PER_DEFINITIONS, settings.poll_interval.0);
    Ok(Plan {
        streams,
        overhead: (1 + discoveries as u64, if settings.mode == Mode::Initial { 0 } else { daily as u64 }),
    })
}

/// What a few calls show of an object.
struct Survey {
    shape: Shape,
    size: Size,
    searchable: bool,
    changed_in_a_day: u64,
    /// Counted only where links lead to it.
    created_in_a_day: u64,
    /// A record to try its links with.
    sample: Option<u64>,
}

/// The object's stream, then those that depend on it; and how many of a day's polls find new records.
async fn plan_object(
    client: &Client,
    object: &ChosenObject,
    selection: &Selection,
) -> Result<(Vec<PlannedStream>, u64)> {
    let stream = PlannedStream::new(object.name(), StreamKind::Object, object.named);
    let is_linked_to = selection.links.iter().any(|link| link.to == object.kind);
    let survey = match survey(client, object, is_linked_to).await {
        Ok(survey) => survey,
        Err(error) => return Ok((vec![stream.failed(error)?], 0)),
    };
    let Survey { ref shape, size, searchable, changed_in_a_day, created_in_a_day, .. } = survey;
    let links: Vec<_> = selection.links.iter().filter(|link| link.from == object.kind).collect();
    let follows_changes = object.mode != Mode::Initial;

    // Changes that come at random leave some polls empty.
    let polls = Demand::daily(1.0, object.poll_interval.0);
    let share_finding = |in_a_day: u64| 1.0 - (-(in_a_day as f64) / polls).exp();
    let changing = share_finding(changed_in_a_day);
    let followers = links.len() + usize::from(object.history_stream().is_some());
    let bulk = if follows_changes { cost::of_changes(object, changed_in_a_day) } else { 0 };
    let definitions = match object.settings.sensitive {
        Sensitive::None => 1,
        Sensitive::Sensitive => 2,
        Sensitive::HighlySensitive => 3,
    };
    let records = match object.since_ms(client.now_ms()) {
        Some(_) => size.live.div_ceil(SEARCH_PAGE as u64) + size.live.div_ceil(PAGE as u64),
        None => {
            u64::from(object.named || size.live > PAGE as u64) + size.pass_calls() + cost::overlap_calls(size.live)
                - u64::from(!object.kind.bin_listable)
        }
    };
    let mut streams = vec![PlannedStream {
        layout: Some(Schema::clone(&shape.layout)),
        rows: searchable.then_some(size.live),
        load_calls: definitions + records + if follows_changes { 1 + u64::from(size.live > 0) } else { 0 },
        daily_calls: total(cost::of_object(object, size, changing, followers)) + bulk,
        read_whole: !searchable,
        ..stream
    }];
    for link in links {
        streams.push(plan_link(client, link, &survey, follows_changes).await?);
    }
    streams.extend(object.history_stream().map(|name| PlannedStream {
        layout: Some(history::layout(&name)),
        load_calls: size.live.div_ceil(HISTORY_PAGE as u64),
        ..PlannedStream::new(&name, StreamKind::Listing, true)
    }));
    Ok((streams, if follows_changes { (polls * share_finding(created_in_a_day)).round() as u64 } else { 0 }))
}

async fn plan_link(client: &Client, link: &ChosenLink, from: &Survey, sweeps: bool) -> Result<PlannedStream> {
    let stream = PlannedStream::new(&link.name(), StreamKind::Link, link.named);
    if let Err(error) = client.links(Purpose::Verify, &link.from, &link.to, from.sample.as_slice()).await {
        return stream.failed(error);
    }
    Ok(PlannedStream {
        layout: Some(Schema::link(&link.from.name, &link.to.name)),
        load_calls: cost::link_batches(from.size.live),
        daily_calls: if sweeps { total(cost::of_link(link, from.size.live)) } else { 0 },
        read_whole: true,
        ..stream
    })
}

async fn survey(client: &Client, object: &ChosenObject, is_linked_to: bool) -> Result<Survey> {
    let definitions = Definitions::fetch(client, object).await?;
    definitions.check(object)?;
    let shape = Shape::new(object, &definitions);
    shape.check_size()?;
    let (kind, now_ms) = (&object.kind, client.now_ms());
    let since = async |property: &str, since_ms: Option<i64>| {
        let filter = since_ms.map(|since_ms| Filter::new(property, "GTE", since_ms.max(1)));
        let search = Search { filters: filter.as_slice(), limit: 1, ..Search::default() };
        client.search(Purpose::Verify, kind, &search, |record| record.id).await
    };
    let (live, sample, searchable) = match since(kind.modified_property, object.since_ms(now_ms)).await {
        Ok(hits) => (hits.total, hits.items.first().copied(), true),
        Err(error) if is_refusal(&error) => (count_listed(client, object, false).await?, None, false),
        Err(error) => return Err(error),
    };
    let yesterday = Some(now_ms - DAY_MS);
    // An empty object is the usual case among the thirty that a wildcard takes in, and needs no more calls.
    let changed_in_a_day =
        if searchable && live > 0 { since(kind.modified_property, yesterday).await?.total } else { 0 };
    let created_in_a_day = match shape.created.as_deref().filter(|_| is_linked_to && changed_in_a_day > 0) {
        Some(created) => since(created, yesterday).await?.total,
        None => 0,
    };
    let archived = match kind.bin_listable && live > 0 {
        true => {
            count_listed(client, object, true).await.or_else(|error| is_refusal(&error).then_some(0).ok_or(error))?
        }
        false => 0,
    };
    let size = Size { live, archived, wide: !spoke_hubspot::fits_in_url(&shape.names) };
    Ok(Survey { shape, size, searchable, changed_in_a_day, created_in_a_day, sample })
}

async fn count_listed(client: &Client, object: &ChosenObject, archived: bool) -> Result<u64> {
    let (mut count, mut after) = (0, None);
    for _ in 0..BIN_PAGES_COUNTED {
        let request = ListRequest { after: after.as_deref(), archived, ..ListRequest::default() };
        let page = client.list(Purpose::Verify, &object.kind, &request, |_| ()).await?;
        (count, after) = (count + page.items.len() as u64, page.after);
        if after.is_none() {
            break;
        }
    }
    Ok(count)
}

fn total(demand: Demand) -> u64 {
    (demand.sweeps + demand.quiet + demand.busy).round() as u64
}
