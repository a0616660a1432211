//! A group on the embedded log: whoever holds its file lock has every partition, and the others stand by.

use std::collections::BTreeSet;
use std::fs::File;

use spoke_proto::Result;

use super::EmbeddedLog;
use crate::{Membership, Partition, Positions, private_file, read, rules};

pub struct LockMembership {
    log: EmbeddedLog,
    lock: File,
    topics: Vec<String>,
}

impl LockMembership {
    pub fn new(log: &EmbeddedLog, group: &str, topics: &[String]) -> Result<Self> {
        rules::check_name(group)?;
        let lock = private_file(&log.0.dir.join(format!("{group}.group")))?;
        Ok(Self { log: log.clone(), lock, topics: topics.to_vec() })
    }
}

impl Membership for LockMembership {
    fn assigned(&self) -> Option<BTreeSet<Partition>> {
        // Taking a lock that this handle already holds succeeds.
        if self.lock.try_lock().is_err() {
            return Some(BTreeSet::new());
        }
        read::starts(&self.log, &self.topics).ok().map(|starts| starts.into_keys().collect())
    }

    /// No lag tool reads the embedded log.
    fn report(&self, _: &Positions) {}
}
