//! Grouping held records into calls.

use std::ops::Range;

use spoke_proto::Result;

use crate::state::records::live_ids;
use crate::state::{Ledger, pairs};

/// The records of one call.
#[derive(Default)]
pub struct Batch {
    /// Ascending.
    pub ids: Vec<u64>,
    /// The ranges of ids that the call speaks for. What is held there for a record that is not live is left over.
    pub ranges: Vec<Range<u64>>,
}

impl Batch {
    pub fn of(ids: &[u64]) -> Self {
        Self { ids: ids.to_vec(), ranges: ids.iter().copied().map(pairs::only).collect() }
    }
}

/// The first `most` batches of an object's live records within ascending ranges. Only the last has fewer than `size`.
pub fn gather(ledger: &Ledger, object: &str, ranges: Vec<Range<u64>>, size: usize, most: usize) -> Result<Vec<Batch>> {
    let (mut batches, mut open) = (Vec::new(), Batch::default());
    for mut range in ranges {
        while !range.is_empty() && batches.len() < most {
            let room = size - open.ids.len();
            // One more than there is room for tells where the batch ends.
            let mut ids = live_ids(ledger, object, range.clone(), room + 1)?;
            let end = ids.get(room).copied().unwrap_or(range.end);
            ids.truncate(room);
            open.ids.extend(ids);
            open.ranges.push(std::mem::replace(&mut range.start, end)..end);
            if open.ids.len() == size {
                batches.push(std::mem::take(&mut open));
            }
        }
    }
    batches.extend((!open.ranges.is_empty()).then_some(open));
    Ok(batches)
}

/// What is left of ascending ranges once others are taken out.
pub fn without<'a>(ranges: &[Range<u64>], taken: impl IntoIterator<Item = &'a Range<u64>>) -> Vec<Range<u64>> {
    taken.into_iter().fold(ranges.to_vec(), |left, gap| {
        let sides =
            left.into_iter().flat_map(|ids| [ids.start..ids.end.min(gap.start), ids.start.max(gap.end)..ids.end]);
        sides.filter(|ids| !ids.is_empty()).collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_cut_at_either_end_and_in_the_middle() {
        assert_eq!(without(&[0..10, 20..30, 40..50], &[5..22, 25..26, 35..60]), [0..5, 22..25, 26..30]);
    }
}
