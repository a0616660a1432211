//! Delta has no views, so the live rows are a table of their own, made file by file from the full one.
//!
//! Each of its files is tagged with the file that it came from. Catching up is comparing the two lists, which is right
//! after a crash, and after anyone else has changed either table.

use std::collections::{BTreeMap, BTreeSet};

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use spoke_proto::Result;
use spoke_warehouse::delta::{Add, DeltaTable, filtered};

use super::Delta;
use crate::table::plan::Own;

/// The property that names the full table, and the tag that names one of its files.
pub const SOURCE: &str = "spoke.source";
/// The number of files that were made from that one.
const PARTS: &str = "spoke.parts";
const FLAGS: [&str; 2] = ["_archived", "_merged"];

impl Delta {
    /// Does nothing unless the table is a view.
    pub(super) fn follow_source(&mut self, name: &str) -> Result<()> {
        // The view's version is taken before the source's, so that it never goes back to an older one.
        while let Some(source) = self.table(name)?.metadata().property(SOURCE).map(str::to_owned) {
            if self.latest(&source)?.version().is_none() {
                break;
            }
            let (source, view) = (&self.tables[&source], &self.tables[name]);
            let (mut stale, mut added) = (view.files()?, Vec::new());
            let mut complete = BTreeSet::new();
            let mut parts = BTreeMap::<&str, Vec<&Add>>::new();
            stale.iter().for_each(|file| parts.entry(file.tag(SOURCE).unwrap_or_default()).or_default().push(file));
            for file in source.files()? {
                match parts.get(&*file.path) {
                    Some(parts) if parts[0].tag(PARTS) == Some(&parts.len().to_string()) => {
                        _ = complete.insert(file.path)
                    }
                    _ => added.extend(live_rows(source, &file, view)?),
                }
            }
            stale.retain(|file| !file.tag(SOURCE).is_some_and(|source| complete.contains(source)));
            let view = self.table(name)?;
            stale.iter().for_each(|file| view.remove(file));
            view.add(added);
            if view.commit()? {
                break;
            }
            view.refresh()?;
        }
        Ok(())
    }
}

fn live_rows(source: &DeltaTable, file: &Add, view: &DeltaTable) -> Result<Vec<Add>> {
    let (opened, is_shown) = (source.open(file)?, |name: &str| name != Own::Fill.name());
    let mut all_live = file.is_own();
    opened.scan(&|name| FLAGS.contains(&name), &mut |batch| {
        all_live &= !liveness(&batch).contains(&false);
        Ok(())
    })?;
    let mut parts = if all_live {
        vec![view.copy_from(source, file)?]
    } else {
        let mut writer = view.writer(opened.schema().fields().iter().filter(|field| is_shown(field.name())));
        // Even with no rows there must be a file, to carry the tag.
        writer.write(&RecordBatch::new_empty(opened.schema().clone()))?;
        opened.scan(&is_shown, &mut |batch| writer.write(&filtered(&batch, liveness(&batch))?))?;
        writer.finish()?
    };
    let tags = [(SOURCE, file.path.clone()), (PARTS, parts.len().to_string())];
    let tags = BTreeMap::from(tags.map(|(key, value)| (key.to_owned(), Some(value))));
    parts.iter_mut().for_each(|part| part.tags = Some(tags.clone()));
    Ok(parts)
}

fn liveness(batch: &RecordBatch) -> Vec<bool> {
    let mut is_live = vec![true; batch.num_rows()];
    for flags in FLAGS.iter().filter_map(|name| batch.column_by_name(name)?.as_boolean_opt()) {
        is_live.iter_mut().zip(flags).for_each(|(is_live, flag)| *is_live &= flag != Some(true));
    }
    is_live
}
