//! HubSpot for a thread that blocks: many batches at once, and no writes in a dry run.

use std::collections::HashSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use spoke_hubspot::write::{Found, RecordInput, RecordKey, RecordWrite, Rejection, Verdict, Writer};
use spoke_hubspot::{BatchRead, Client, ObjectType, PAGE, Purpose};
use spoke_proto::{Context, Result};
use tokio::runtime::Handle;
use xxhash_rust::xxh3::xxh3_64;

/// Enough to fill the highest rate limit when a call takes a second. The client does the limiting.
const CALLS_AT_ONCE: usize = 24;

/// The records that a dry run's syncs would have created, by the ids made up for them.
pub type Imagined = Arc<Mutex<HashSet<u64>>>;

pub struct Hub {
    runtime: Handle,
    pub api: Writer,
    /// Set in a dry run.
    imagined: Option<Imagined>,
}

impl Hub {
    /// Runs `work` on a thread of its own.
    pub async fn on_thread<T: Send + 'static>(
        client: &Client,
        purpose: Purpose,
        imagined: Option<Imagined>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let hub = Self { runtime: Handle::current(), api: Writer::new(client.clone(), purpose), imagined };
        tokio::task::spawn_blocking(move || work(&hub)).await.or_failed("a sync ended unexpectedly")?
    }

    pub fn client(&self) -> &Client {
        self.api.client()
    }

    pub fn wait<T>(&self, call: impl Future<Output = T>) -> T {
        self.runtime.block_on(call)
    }

    /// One call for each batch. The results keep the batches' order.
    pub fn batches<B, T, F>(&self, batches: impl IntoIterator<Item = B>, call: impl FnMut(B) -> F) -> Result<Vec<T>>
    where
        F: Future<Output = Result<Vec<T>>>,
    {
        self.wait(stream::iter(batches).map(call).buffered(CALLS_AT_ONCE).try_concat())
    }

    /// Every write but a record's goes through here, and gives one verdict for each input.
    pub fn write<'a, I, F>(
        &self,
        inputs: &'a [I],
        size: usize,
        call: impl FnMut(&'a [I]) -> F,
    ) -> Result<Vec<Verdict<()>>>
    where
        F: Future<Output = Result<Vec<Verdict<()>>>>,
    {
        if self.imagined.is_none() {
            return self.batches(inputs.chunks(size), call);
        }
        self.api.count_calls(inputs.len().div_ceil(size));
        Ok(vec![Verdict::Done(()); inputs.len()])
    }

    /// The inputs must all have the same kind of key.
    pub fn write_records(
        &self,
        object: &ObjectType,
        write: RecordWrite,
        inputs: &[RecordInput],
    ) -> Result<Vec<Verdict<Found>>> {
        match &self.imagined {
            None => self.batches(inputs.chunks(PAGE), |batch| self.api.write_records(object, write, batch)),
            Some(imagined) => self.batches(inputs.chunks(PAGE), |batch| self.pretend(imagined, object, write, batch)),
        }
    }

    /// A read tells what the write would have done, for the same one call.
    async fn pretend(
        &self,
        imagined: &Imagined,
        object: &ObjectType,
        write: RecordWrite,
        inputs: &[RecordInput],
    ) -> Result<Vec<Verdict<Found>>> {
        let found = match inputs[0].key.property() {
            Some(key) => {
                let values: Vec<String> = inputs.iter().map(|input| input.key.text()).collect();
                self.api.read_by_key(object, key, &values, &[key.to_owned()]).await?
            }
            None => {
                let ids: Vec<u64> = inputs.iter().filter_map(|input| input.key.text().parse().ok()).collect();
                self.read_by_id(object, &BatchRead { ids: &ids, ..BatchRead::default() }).await?.0
            }
        };
        let verdict = |input: &RecordInput| {
            let id = made_up_id(object, &input.key);
            let real = found.iter().find(|record| input.key.names(record)).map(|record| record.id);
            let done =
                |id, new| Verdict::Done(Found { id, new, archived: false, properties: input.properties.clone() });
            match (real.or_else(|| self.imagined(object, &input.key)), write) {
                (Some(_), RecordWrite::Create) => Verdict::Refused(Rejection::conflict()),
                (Some(id), _) => done(id, false),
                (None, RecordWrite::Update) => Verdict::Refused(Rejection::not_found()),
                (None, _) => done(id, imagined.lock().insert(id)),
            }
        };
        Ok(inputs.iter().map(verdict).collect())
    }

    /// The id of a record that exists only in this dry run.
    pub fn imagined(&self, object: &ObjectType, key: &RecordKey) -> Option<u64> {
        let imagined = self.imagined.as_ref()?;
        Some(made_up_id(object, key)).filter(|id| imagined.lock().contains(id))
    }

    /// The records, and the ids that HubSpot named as not found.
    pub async fn read_by_id(&self, object: &ObjectType, read: &BatchRead<'_>) -> Result<(Vec<Found>, Vec<u64>)> {
        self.api.count_calls(1);
        let batch = self.client().batch_read(self.api.purpose(), object, read, |record| Found::from(record)).await?;
        Ok((batch.items, batch.not_found))
    }
}

fn made_up_id(object: &ObjectType, key: &RecordKey) -> u64 {
    match key {
        RecordKey::Id(id) => *id,
        // HubSpot's ids fit 63 bits, and are far below these.
        RecordKey::Unique { property, value } => {
            xxh3_64(format!("{}/{property}/{value}", object.id).as_bytes()) >> 2 | 1 << 62
        }
    }
}
