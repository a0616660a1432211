//! Which streams exist, and how to read their messages.

use std::collections::BTreeMap;
use std::sync::Arc;

use rusqlite::params;
use spoke_proto::catalog::CatalogEntry;
use spoke_proto::codec::{Codec, DecodeError};
use spoke_proto::names::did_you_mean;
use spoke_proto::{Error, Event, Result, Row, Topics, stored};

use crate::database::{self, OnDatabase};
use crate::{Consumer, Headers, Log, Message, Partition, read};

/// What a message of a public topic says about its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Event(Event),
    /// The key is gone. The version is that of its delete.
    Tombstone {
        version: Option<i64>,
    },
}

/// Follows the catalog topic, whose values are [`CatalogEntry`] as [`stored::to_json`] writes it.
pub struct Catalog {
    log: Arc<dyn Log>,
    topics: Topics,
    /// None until the topic exists.
    consumer: Option<Box<dyn Consumer>>,
    codecs: BTreeMap<String, Arc<Codec>>,
}

impl Catalog {
    /// Creates nothing: before the first run the catalog is empty.
    pub fn load(log: Arc<dyn Log>, topics: &Topics) -> Result<Self> {
        let mut catalog = Self { log, topics: topics.clone(), consumer: None, codecs: BTreeMap::new() };
        catalog.refresh()?;
        Ok(catalog)
    }

    /// Reads what has been committed since, and says whether any entry changed.
    pub fn refresh(&mut self) -> Result<bool> {
        let topic = [self.topics.catalog().name];
        let ends = read::ends(&*self.log, &topic)?;
        // After an error the consumer is gone, so the next refresh starts over.
        let mut consumer = match self.consumer.take() {
            Some(consumer) => consumer,
            None if ends.is_empty() => return Ok(false),
            None => self.log.consume(&read::starts(&*self.log, &topic)?)?,
        };
        let mut changed = false;
        read::until(&mut *consumer, &ends, |message| {
            changed |= self.apply(&message).map_err(|error| unreadable(&message, error))?;
            Ok(())
        })?;
        self.consumer = Some(consumer);
        Ok(changed)
    }

    fn apply(&mut self, message: &Message) -> Result<bool> {
        let stream = String::from_utf8_lossy(&message.key).into_owned();
        let Some(value) = &message.value else { return Ok(self.codecs.remove(&stream).is_some()) };
        let entry: CatalogEntry = stored::from_json(value)?;
        let changed = self.get(&stream).is_none_or(|codec| *codec.entry() != entry);
        if changed {
            self.codecs.insert(stream, Arc::new(Codec::new(self.topics.pipeline(), entry)));
        }
        Ok(changed)
    }

    pub fn get(&self, stream: &str) -> Option<&Arc<Codec>> {
        self.codecs.get(stream)
    }

    /// For a name that someone typed.
    pub fn require(&self, stream: &str) -> Result<&Arc<Codec>> {
        self.get(stream).ok_or_else(|| {
            let suggestion = did_you_mean(stream, self.codecs.keys().map(String::as_str));
            Error::settings(format!("there is no stream \"{stream}\"{suggestion}"))
                .hint("`spoke status` lists the streams. A new one appears once `spoke run` has read it.")
        })
    }

    /// In the order of their streams' names.
    pub fn codecs(&self) -> impl Iterator<Item = &Arc<Codec>> {
        self.codecs.values()
    }

    pub fn stream_of<'a>(&self, topic: &'a str) -> &'a str {
        topic.strip_prefix(self.topics.pipeline()).and_then(|rest| rest.strip_prefix('.')).unwrap_or(topic)
    }

    /// Refreshes when the message has a newer schema, so take the stream's codec after this, not before.
    pub fn decode(&mut self, message: &Message) -> Result<Change> {
        let Some(value) = &message.value else { return Ok(Change::Tombstone { version: message.headers.version }) };
        let stream = self.stream_of(&message.partition.topic);
        let decode = |catalog: &Self| catalog.get(stream).ok_or(DecodeError::UnknownSchema)?.decode(value);
        let mut decoded = decode(self);
        if matches!(decoded, Err(DecodeError::UnknownSchema)) {
            self.refresh()?;
            decoded = decode(self);
        }
        decoded.map(Change::Event).map_err(|error| unreadable(message, error.into()))
    }

    /// Visits the stream's rows as they are now, archived and merged ones too, in the order of their keys' bytes.
    /// They pass through a temporary file, so memory stays flat. All fit the codec that [`Self::get`] gives afterwards.
    pub fn current_rows(&mut self, stream: &str, mut visit: impl FnMut(&str, Row) -> Result<()>) -> Result<()> {
        let topic: Arc<str> = self.topics.prefixed(stream).into();
        let db = &database::temporary()?;
        db.execute_batch(
            "create table latest (key blob primary key, part integer, position integer, value blob); begin",
        )
        .on(db)?;
        let mut keep = db.prepare("replace into latest values (?, ?, ?, ?)").on(db)?;
        read::to_end(&*self.log, &[&topic], |message| {
            keep.execute(params![message.key, message.partition.index, message.offset, message.value]).map(drop).on(db)
        })?;
        let mut select = db.prepare("select * from latest order by key").on(db)?;
        let messages = select.query_map([], |row| {
            Ok(Message {
                key: row.get(0)?,
                partition: Partition { topic: topic.clone(), index: row.get(1)? },
                offset: row.get(2)?,
                value: row.get(3)?,
                timestamp_ms: 0,
                headers: Headers::default(),
            })
        });
        for message in messages.on(db)? {
            let message = message.on(db)?;
            if let Change::Event(Event { after: Some(row), .. }) = self.decode(&message)? {
                visit(&String::from_utf8_lossy(&message.key), row)?;
            }
        }
        Ok(())
    }
}

fn unreadable(message: &Message, error: Error) -> Error {
    let mut error = error.during(format!("could not read the message at {}", message.place()));
    error.hint.get_or_insert_with(|| "Only Spoke may write to its topics: find what else does, and stop it.".into());
    error
}
