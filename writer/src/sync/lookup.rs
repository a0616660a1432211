//! Finding rows' records in HubSpot.

use std::collections::{BTreeSet, HashMap};

use spoke_hubspot::write::{Found, RecordKey};
use spoke_hubspot::{BatchRead, Filter, ObjectType, PAGE, SEARCH_PAGE, Search};
use spoke_proto::{Result, time};

use super::hub::Hub;
use super::mapping::{ADDITIONAL_EMAILS, Field};
use super::problem::{ERASED, Problem};
use super::value::Format;

/// A search body may have 3,000 characters.
const SEARCH_VALUE_BYTES: usize = 2400;
/// More hits for a value than this prove nothing more, even if the index still lists a deleted one.
const ENOUGH_HITS: usize = 3;

/// Where a record is now.
#[derive(Clone, Debug)]
pub enum Whereabouts {
    /// After a merge, this is the survivor, under its own id.
    Live(Found),
    Archived,
    Erased,
}

impl Whereabouts {
    pub fn live(&self) -> Option<&Found> {
        if let Self::Live(record) = self { Some(record) } else { None }
    }

    pub fn problem(&self) -> Problem {
        let way_out = "To have it created again, set on_missing = \"create\"";
        match self {
            Self::Archived => {
                Problem::new("archived", format!("someone archived the record. Restore it in HubSpot. {way_out}"))
            }
            _ => Problem::new(ERASED, format!("the record no longer exists in HubSpot. {way_out}")),
        }
    }
}

/// Reads one object's records with a fixed set of properties.
pub struct Lookup<'a> {
    hub: &'a Hub,
    object: &'a ObjectType,
    properties: Vec<String>,
}

impl<'a> Lookup<'a> {
    pub fn new<'f>(hub: &'a Hub, object: &'a ObjectType, fields: impl IntoIterator<Item = &'f Field>) -> Self {
        let mut names = BTreeSet::from([Found::MERGED_IDS]);
        for field in fields {
            names.insert(&field.property);
            names.extend((field.format == Format::Email).then_some(ADDITIONAL_EMAILS));
        }
        Self { hub, object, properties: names.into_iter().map(str::to_owned).collect() }
    }

    /// Has an answer for every id.
    pub fn by_id(&self, ids: impl IntoIterator<Item = u64>) -> Result<HashMap<u64, Whereabouts>> {
        let ids = Vec::from_iter(BTreeSet::from_iter(ids));
        let live = self.live_by_id(&ids)?;
        let gone: Vec<u64> = ids.iter().copied().filter(|id| !live.contains_key(id)).collect();
        let binned = self.hub.batches(gone.chunks(PAGE), |ids| async move {
            let read = BatchRead { ids, archived: true, ..BatchRead::default() };
            Ok(self.hub.read_by_id(self.object, &read).await?.0)
        })?;
        let mut answers: HashMap<_, _> = gone.into_iter().map(|id| (id, Whereabouts::Erased)).collect();
        answers.extend(binned.into_iter().map(|record| (record.id, Whereabouts::Archived)));
        answers.extend(live.into_iter().map(|(id, record)| (id, Whereabouts::Live(record))));
        Ok(answers)
    }

    /// By the id asked for, which for a record that was merged away is not the survivor's.
    pub fn live_by_id(&self, ids: &[u64]) -> Result<HashMap<u64, Found>> {
        Ok(self.hub.batches(ids.chunks(PAGE), |ids| self.read_live(ids))?.into_iter().collect())
    }

    async fn read_live(&self, ids: &[u64]) -> Result<Vec<(u64, Found)>> {
        let read = |ids| BatchRead { ids, properties: &self.properties, ..BatchRead::default() };
        let (records, not_found) = self.hub.read_by_id(self.object, &read(ids)).await?;
        let mut live = Vec::new();
        for id in ids {
            let absorbed = |record: &&Found| record.former_ids().any(|former| former == *id);
            let named = records.iter().find(|record| record.id == *id).or_else(|| records.iter().find(absorbed));
            let record = match named {
                Some(record) => Some(record.clone()),
                None if not_found.contains(id) => self.imagined(&RecordKey::Id(*id)),
                // Merged into a record that does not list it. Asked for alone, it leads there.
                None => self.hub.read_by_id(self.object, &read(std::slice::from_ref(id))).await?.0.pop(),
            };
            live.extend(record.map(|record| (*id, record)));
        }
        Ok(live)
    }

    fn imagined(&self, key: &RecordKey) -> Option<Found> {
        self.hub.imagined(self.object, key).map(|id| Found { id, ..Found::default() })
    }

    /// The live records that hold each value. Values that none holds are left out.
    pub fn by_value<'v>(
        &self,
        key: &Field,
        values: impl IntoIterator<Item = &'v str>,
    ) -> Result<HashMap<String, Vec<Found>>> {
        let values: Vec<String> = BTreeSet::from_iter(values).into_iter().map(str::to_owned).collect();
        let mut pairs = if key.is_record_id() {
            let ids: Vec<u64> = values.iter().filter_map(|value| value.parse().ok()).collect();
            self.live_by_id(&ids)?.into_iter().map(|(id, record)| (id.to_string(), record)).collect()
        } else if key.unique {
            self.hub.batches(values.chunks(PAGE), |values| self.read_unique(key, values))?
        } else {
            self.search(key, &values)?
        };
        pairs.sort_by(|(value, record), (other, its)| (value, record.id).cmp(&(other, its.id)));
        pairs.dedup_by(|(value, record), (other, its)| value == other && record.id == its.id);
        let mut found = HashMap::<_, Vec<_>>::new();
        pairs.into_iter().for_each(|(value, record)| found.entry(value).or_default().push(record));
        Ok(found)
    }

    async fn read_unique(&self, key: &Field, values: &[String]) -> Result<Vec<(String, Found)>> {
        let records = self.hub.api.read_by_key(self.object, &key.property, values, &self.properties).await?;
        // A record that holds none of the values exactly came back because HubSpot ignored case.
        let exact = |value: &String| records.iter().find(|record| key.is_held(value, &record.properties));
        let claimed: BTreeSet<u64> = values.iter().filter_map(|value| Some(exact(value)?.id)).collect();
        let holder = |value: &String| {
            let loose = || records.iter().find(|record| !claimed.contains(&record.id) && holds(key, record, value));
            let unique = || RecordKey::Unique { property: key.property.clone(), value: value.clone() };
            exact(value).or_else(loose).cloned().or_else(|| self.imagined(&unique()))
        };
        Ok(values.iter().filter_map(|value| Some((value.clone(), holder(value)?))).collect())
    }

    /// Search is a hint, so its hits are read directly.
    fn search(&self, key: &Field, values: &[String]) -> Result<Vec<(String, Found)>> {
        let mut batches: Vec<(usize, Vec<&String>)> = Vec::new();
        for value in values {
            let size = serde_json::Value::from(value.as_str()).to_string().len() + 1;
            match batches.last_mut() {
                _ if size > SEARCH_VALUE_BYTES => {}
                Some((bytes, batch)) if batch.len() < PAGE && *bytes + size <= SEARCH_VALUE_BYTES => {
                    *bytes += size;
                    batch.push(value);
                }
                _ => batches.push((size, vec![value])),
            }
        }
        let hits = self.hub.batches(batches, |(_, values)| self.search_batch(key, values))?;
        let records = self.live_by_id(&Vec::from_iter(BTreeSet::from_iter(hits.iter().map(|(_, id)| *id))))?;
        let confirmed = |(value, id): (String, u64)| {
            records.get(&id).filter(|record| holds(key, record, &value)).map(|record| (value, record.clone()))
        };
        Ok(hits.into_iter().filter_map(confirmed).collect())
    }

    async fn search_batch(&self, key: &Field, mut values: Vec<&String>) -> Result<Vec<(String, u64)>> {
        let term = |value: &&String| match key.format {
            Format::Choice { .. } => value.to_string(),
            Format::Date | Format::Time => time::parse_time(value).unwrap_or_default().to_string(),
            _ => value.to_lowercase(),
        };
        let (mut hits, mut last) = (Vec::<(String, u64)>::new(), 0);
        while !values.is_empty() {
            let filters =
                [Filter::any_of(&key.property, values.iter().map(term).collect()), Filter::new(Filter::ID, "GT", last)];
            let properties = std::slice::from_ref(&key.property);
            let search = Search { filters: &filters, limit: SEARCH_PAGE, properties, ..Search::default() };
            self.hub.api.count_calls(1);
            let page =
                self.hub.client().search(self.hub.api.purpose(), self.object, &search, |hit| Found::from(hit)).await?;
            for record in &page.items {
                last = last.max(record.id);
                let held = values.iter().filter(|value| holds(key, record, value));
                hits.extend(held.map(|value| (value.to_string(), record.id)));
            }
            let more = page.total > page.items.len() as u64 && !page.items.is_empty();
            values.retain(|value| more && hits.iter().filter(|(hit, _)| hit == *value).count() < ENOUGH_HITS);
        }
        Ok(hits)
    }

    /// Each row's record, by the first of its key values that finds one.
    pub fn by_keys(&self, keys: &[Field], rows: &[&[String]]) -> Result<Vec<Result<Option<Found>, Problem>>> {
        let mut answers = vec![Ok(None); rows.len()];
        for (rank, key) in keys.iter().enumerate() {
            let open = |at: &usize| matches!(answers[*at], Ok(None)) && !rows[*at][rank].is_empty();
            let open: Vec<usize> = (0..rows.len()).filter(open).collect();
            let found = self.by_value(key, open.iter().map(|&at| rows[at][rank].as_str()))?;
            for at in open {
                let records = found.get(&rows[at][rank]).map_or(&[][..], Vec::as_slice);
                answers[at] = choose(&keys[..=rank], rows[at], records);
            }
        }
        Ok(answers)
    }
}

fn holds(key: &Field, record: &Found, value: &str) -> bool {
    let plain = |text: &str| key.format.canonical(text).to_lowercase();
    record.properties.get(&key.property).is_some_and(|held| plain(held) == plain(value))
}

/// Judges what the last of `tried` found.
pub fn choose(tried: &[Field], values: &[String], records: &[Found]) -> Result<Option<Found>, Problem> {
    let (key, value) = (&tried[tried.len() - 1], &values[tried.len() - 1]);
    let refuse = |code, reason| Err(Problem::new(code, reason).at(key.column(), Some(value)));
    match records {
        [] => Ok(None),
        [record] => {
            // A fallback must not take over a record that an earlier key marks as another row's.
            let taken = |(earlier, value): &(&Field, &String)| {
                earlier.identifies()
                    && !value.is_empty()
                    && earlier.format != Format::Email
                    && record.properties.contains_key(&earlier.property)
            };
            match tried[..tried.len() - 1].iter().zip(values).find(taken) {
                Some((earlier, _)) => refuse(
                    "conflict",
                    format!("it matches record {}, which has another {}", record.id, earlier.property),
                ),
                None => Ok(Some(record.clone())),
            }
        }
        [one, other, ..] => {
            let reason = format!("several records have this {}, among them {} and {}", key.property, one.id, other.id);
            refuse("several_matches", reason)
        }
    }
}
