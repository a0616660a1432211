//! Sending the differences in a maintained query's result to its stream, and keeping erasure able to find them.

use spoke_proto::raw::Origin;
use spoke_proto::{Reason, Result};

use super::maintained::Outgoing;
use crate::erase::{doom, erase_result, is_any_doomed, is_doomed, trace};
use crate::store::{Made, Store};

pub struct Sender<'a> {
    pub query: &'a str,
    /// The differences come from something that just happened, and not from a load or an edit of the SQL.
    pub is_news: bool,
    /// The inputs have changed since the rows were computed, perhaps by an erasure.
    pub is_stale: bool,
}

impl Sender<'_> {
    pub fn send(&self, rows: Vec<Outgoing>, store: &mut Store) -> Result<()> {
        let query = self.query;
        let (origin, reason) =
            if self.is_news { (Origin::Change, None) } else { (Origin::Load, Some(Reason::Backfilled)) };
        let mut any_doomed = is_any_doomed(store)?;
        for Outgoing { key, row, sources } in rows {
            let made = Made { only_if_gone: row.is_none(), ..Made::new(query, &key) };
            for source in &sources {
                // An erasure that came before the entry did could not follow it.
                if (self.is_stale || row.is_none()) && store.row(&source.0, &source.1)?.is_none() {
                    doom(store, query, &key);
                    any_doomed = true;
                } else {
                    trace(store, source, &made)?;
                }
            }
            let is_doomed = any_doomed && is_doomed(store, query, &key)?;
            match row {
                Some(row) if is_doomed && !self.is_stale => {
                    let successor = store.project(query, row)?;
                    erase_result(store, query, &key, Some(successor))?;
                }
                Some(row) => store.put_laid_out(query, row, origin)?,
                None if is_doomed => erase_result(store, query, &key, None)?,
                None => store.remove(query, &key, reason)?,
            }
        }
        Ok(())
    }
}
