//! Telling the processor which streams are behind the records that were sent, so that event queries wait for them.

use std::collections::{BTreeMap, BTreeSet};

use spoke_proto::Result;
use spoke_proto::raw::{Entry, Lag};

use super::Ledger;
use super::keys::LAGGING;

/// The last word on each stream that has not caught up.
type Lagging = BTreeMap<String, Lag>;

fn lagging(ledger: &Ledger) -> Result<Lagging> {
    Ok(ledger.get(LAGGING)?.unwrap_or_default())
}

/// Sends `lag`, unless the processor would learn nothing from it.
pub fn tell(ledger: &mut Ledger, stream: &str, lag: Lag) -> Result<()> {
    let mut lagging = lagging(ledger)?;
    match (lagging.get(stream), &lag) {
        (None, Lag::Reading | Lag::Read) | (Some(Lag::Behind), Lag::Behind) => return Ok(()),
        (Some(Lag::Reading), Lag::Read) => drop(lagging.remove(stream)),
        // It fell behind again during the reading.
        (Some(_), Lag::Read) => {}
        _ => drop(lagging.insert(stream.to_owned(), lag.clone())),
    }
    ledger.put(LAGGING.to_vec(), &lagging);
    ledger.send(&Entry::Lag { stream: stream.to_owned(), lag });
    Ok(())
}

/// Nothing should wait for a stream that is no longer read.
pub fn give_up_others(ledger: &mut Ledger, followed: &BTreeSet<String>) -> Result<()> {
    for stream in lagging(ledger)?.keys().filter(|stream| !followed.contains(*stream)) {
        tell(ledger, stream, Lag::Reading)?;
        tell(ledger, stream, Lag::Read)?;
    }
    Ok(())
}
