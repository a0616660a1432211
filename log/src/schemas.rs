//! Avro schemas in a topic, for a pipeline without a registry.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use spoke_proto::codec::single_object_prefix;
use spoke_proto::{Result, TopicSpec, Topics};

use crate::{Log, Record, SchemaStore};

/// A schema's key is its fingerprint in hex, as it stands in bytes 2 to 9 of a message. Its value is the schema's JSON.
pub struct TopicSchemas {
    log: Arc<dyn Log>,
    topic: TopicSpec,
    published: Mutex<HashSet<Vec<u8>>>,
}

impl TopicSchemas {
    pub fn new(log: Arc<dyn Log>, topics: &Topics) -> Self {
        Self { log, topic: topics.schemas(), published: Mutex::default() }
    }
}

impl SchemaStore for TopicSchemas {
    fn register(&self, _topic: &str, avro_schema: &str) -> Result<Vec<u8>> {
        let prefix = single_object_prefix(avro_schema)?;
        let mut published = self.published.lock();
        if !published.contains(&prefix) {
            self.log.ensure_topics(std::slice::from_ref(&self.topic))?;
            self.log.append(&[Record::new(&*self.topic.name, hex::encode(&prefix[2..]), Some(avro_schema.into()))])?;
            published.insert(prefix.clone());
        }
        Ok(prefix)
    }
}
