//! `rejects`.

use std::collections::BTreeMap;

use serde_json::json;
use spoke_proto::command::Action;
use spoke_proto::names::did_you_mean;
use spoke_proto::reject::{self, Reject};
use spoke_proto::{Error, Result};

use super::request::{Request, WaitArgs};
use crate::app::App;
use crate::output::{Exit, count, counted, print, shortened, table};
use crate::pipeline::Pipeline;
use crate::pipeline::stages::Role;
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Args {
    /// Only the rows of this sync, model, query, target or object, such as syncs.health
    source: Option<String>,
    /// Try the rows again
    #[arg(long, conflicts_with_all = ["json", "limit"])]
    retry: bool,
    /// Print every row as a line of JSON
    #[arg(long)]
    json: bool,
    /// Show this many rows
    #[arg(long, default_value_t = 20, value_name = "COUNT", conflicts_with = "json")]
    limit: usize,
}

/// `health` and `syncs.health` both name the source `syncs.health`.
fn names(typed: &str, source: &str) -> bool {
    source == typed || source.split_once('.').is_some_and(|(_, name)| name == typed)
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    let settings = app.settings()?;
    let pipeline = Pipeline::existing(app, &settings)?;
    let typed = args.source.as_deref().map(str::to_lowercase);
    let (mut shown, mut counts) = (Vec::new(), BTreeMap::<(String, String), u64>::new());
    pipeline.catalog()?.current_rows(reject::STREAM, |_, row| {
        let Reject { source, key, code, reason, column, value, .. } = Reject::from_row(&row);
        if typed.as_ref().is_some_and(|typed| !names(typed, &source)) {
            return Ok(());
        }
        if args.json {
            print(json!({ "source": source, "key": key, "code": code, "column": column, "value": value, "reason": reason }))?;
        } else if shown.len() < args.limit {
            let value = shortened(&value.unwrap_or_default(), 24);
            shown.push([source.clone(), shortened(&key, 40), column.unwrap_or_default(), value, reason]);
        }
        *counts.entry((source, code)).or_default() += 1;
        Ok(())
    })?;
    let total: u64 = counts.values().sum();
    if let Some(typed) = typed.as_ref().filter(|_| total == 0) {
        require_source(&settings, typed)?;
    }
    if args.json {
        return Ok(Exit::Done);
    }
    if total == 0 {
        print("No rows are set aside.")?;
    } else if args.retry {
        let mut sources: Vec<_> = counts.keys().map(|(source, _)| source).collect();
        sources.dedup();
        for source in sources {
            let role = if source.starts_with("models.") || source.starts_with("reader.") {
                Role::Reader
            } else {
                Role::Writer
            };
            let action = Action::RetryRejects { source: Some(source.clone()) };
            Request { action, role, deed: format!("try the rows of {source} again") }
                .send(&pipeline, &WaitArgs::default())?;
        }
    } else {
        let hidden = total - shown.len() as u64;
        print(table(&["source", "key", "column", "value", "reason"], shown))?;
        if hidden > 0 {
            print(format!("… and {} more. --json prints them all.\n", count(hidden)))?;
            print(table(
                &["source", "code", "rows"],
                counts.into_iter().map(|((source, code), rows)| [source, code, count(rows)]),
            ))?;
        }
        print(format!(
            "\n{} set aside. Each is tried again when it changes, or now with --retry.",
            counted(total, "row")
        ))?;
    }
    for (name, sync) in pipeline.status()?.syncs.iter().filter(|(_, sync)| sync.held > 0) {
        print(format!("{} held until `spoke approve {name}`.", counted(sync.held, "row")))?;
    }
    Ok(Exit::Done)
}

/// A mistyped name must not pass for a clean bill.
fn require_source(settings: &Settings, typed: &str) -> Result<()> {
    let name = typed.split_once('.').map_or(typed, |(_, name)| name);
    let known = [settings.names("syncs"), settings.names("models"), settings.names("queries"), settings.target_names()]
        .concat();
    if known.contains(&name) || crate::settings::names::is_from_hubspot(name) {
        return Ok(());
    }
    let error = Error::settings(format!("nothing is called \"{typed}\"{}", did_you_mean(name, known)));
    Err(error.hint("Name a sync, model, query, target or object, or nothing for all."))
}
