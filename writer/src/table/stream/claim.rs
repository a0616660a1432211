//! Which names a stream may have. Spoke touches no table or view that it did not make.

use spoke_proto::{Error, ErrorKind, Result, Schema};

use crate::table::Target;
use crate::table::books::{Claim, Made};
use crate::table::plan::{Own, Role, relations};
use crate::table::store::{Dialect, Relation, Store};

const ELSEWHERE: &str = "give this target another `prefix` or `schema`";

/// The stream's claim, or a new one, with names for the tables that the settings ask for.
pub fn find_claim(claims: &[Claim], pipeline: &str, target: &Target, schema: &Schema, dialect: &Dialect) -> Claim {
    let (prefix, stream) = (&target.settings.prefix, &schema.stream);
    let choose = |ending: &str, role| {
        let taken = |name: &str| claims.iter().any(|claim| claim.pipeline == pipeline && claim.holds(name));
        Made::choose(&format!("{prefix}{stream}{ending}"), schema, role, dialect, taken)
    };
    let mut claim =
        claims.iter().find(|claim| claim.is_for(pipeline, prefix, stream)).cloned().unwrap_or_else(|| Claim {
            pipeline: pipeline.to_owned(),
            prefix: prefix.clone(),
            stream: stream.clone(),
            current: choose("", Role::Current),
            ..Claim::default()
        });
    if target.settings.history && !schema.append_only && claim.history.is_none() {
        claim.history = Some(choose("_history", Role::History));
    }
    claim
}

/// Refuses names that are someone else's, and returns the table if it exists. With `adopt`, a table that Spoke made
/// counts as the stream's own although the record of that is lost.
pub fn may_have(
    store: &mut dyn Store,
    claims: &[Claim],
    claim: &Claim,
    (target, schema): (&Target, &Schema),
    (made, role): (&Made, Role),
    adopt: bool,
) -> Result<Option<Relation>> {
    let (name, views) = relations(&made.base, schema.kind, role, store.dialect());
    let table = store.describe(&name)?;
    let mark = (store.dialect().spell)(Own::Fill.name());
    let is_marked = table.as_ref().is_some_and(|table| !table.is_view && table.columns.contains(&mark));
    let mut found = vec![(name, table.is_some(), is_marked)];
    for view in views {
        let relation = store.describe(&view.name)?;
        found.push((view.name, relation.is_some(), relation.is_some_and(|relation| relation.is_view)));
    }
    for (name, exists, looks_ours) in found {
        let denied =
            |why: &str, hint: String| Err(Error::new(ErrorKind::Denied, format!("\"{name}\" {why}")).hint(hint));
        match claims.iter().find(|other| other.holds(&name)) {
            // A claim whose tables are gone is overwritten, provided that it is the same note.
            Some(other) if other.pipeline != claim.pipeline && (exists || other.note() != claim.note()) => {
                let why = format!("belongs to the pipeline \"{}\"", other.pipeline);
                return denied(&why, format!("Drop that pipeline's tables and views, or {ELSEWHERE}."));
            }
            _ if !exists => {}
            Some(_) if looks_ours => {}
            None if looks_ours && is_marked && adopt => {}
            None if looks_ours && is_marked => {
                let hint = format!("Run `spoke resync {}` to take it over and refill it, or {ELSEWHERE}.", target.name);
                return denied("looks like Spoke's, but the record of who made it is gone", hint);
            }
            _ => return denied("exists, and Spoke did not create it", format!("Rename or drop it, or {ELSEWHERE}.")),
        }
    }
    Ok(table)
}
