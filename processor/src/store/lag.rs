//! Which changes a stream has yet to catch up with.

use serde::{Deserialize, Serialize};
use spoke_proto::Result;
use spoke_proto::raw::Lag;

use super::{Store, keys};

/// Each is the last version before the changes that the stream is behind.
#[derive(Default, Serialize, Deserialize)]
struct Behind {
    /// The reading that is under way will catch up with these.
    reading: Option<i64>,
    /// These need another.
    unread: Option<i64>,
}

fn earliest(versions: [Option<i64>; 2]) -> Option<i64> {
    versions.into_iter().flatten().min()
}

impl Store {
    pub fn note_lag(&mut self, stream: &str, lag: Lag) -> Result<()> {
        let Behind { reading, unread } = self.pending.read(&keys::lag(stream))?.unwrap_or_default();
        let behind = match lag {
            Lag::Behind => Behind { reading, unread: unread.or(Some(self.clocks.version)) },
            Lag::BehindWith(other) => Behind { reading, unread: earliest([unread, self.caught_up_to(&other)?]) },
            Lag::Reading => Behind { reading: earliest([reading, unread]), unread: None },
            Lag::Read => Behind { reading: None, unread },
        };
        self.pending.write(keys::lag(stream), &behind);
        Ok(())
    }

    /// The version of the last change that the stream has caught up with. `None` if it is behind none.
    pub fn caught_up_to(&self, stream: &str) -> Result<Option<i64>> {
        let behind: Option<Behind> = self.pending.read(&keys::lag(stream))?;
        Ok(behind.and_then(|behind| earliest([behind.reading, behind.unread])))
    }
}
