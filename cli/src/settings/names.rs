//! The names that people choose. They become topics, consumer groups, folders and tables.

use spoke_hubspot::ObjectType;
use spoke_proto::names::{did_you_mean, is_wildcard};
use spoke_proto::{Result, Schema, reject};

use super::Settings;
use super::document::Key;

/// With a suffix, it still fits PostgreSQL's 63 bytes.
const LONGEST: usize = 48;
const STREAM_SECTIONS: [&str; 2] = ["queries", "models"];

fn is_object(name: &str) -> bool {
    name.starts_with("p_") || ObjectType::standard().any(|object| object.name == name)
}

/// Whether the reader could ever make a stream of this name.
pub fn is_from_hubspot(name: &str) -> bool {
    is_object(name)
        || spoke_reader::listing::names().any(|listing| listing == name)
        || name.strip_suffix("_property_history").is_some_and(is_object)
        || name.split_once("_to_").is_some_and(|(from, to)| is_object(from) && is_object(to))
}

pub fn is_replies(settings: &Settings, name: &str) -> bool {
    name.strip_suffix("_replies").is_some_and(|target| settings.names("targets").contains(&target))
}

/// Whether these settings could ever make a stream of this name.
fn is_stream(settings: &Settings, name: &str) -> bool {
    own_streams(settings).contains(&name)
        || is_from_hubspot(name)
        || is_replies(settings, name)
        || name == reject::STREAM
}

fn own_streams(settings: &Settings) -> Vec<&str> {
    STREAM_SECTIONS.map(|section| settings.names(section)).concat()
}

/// The valid name most like this one.
fn tidied(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let joined = words.collect::<Vec<_>>().join("_").to_lowercase();
    let tidy = joined.trim_start_matches(|c: char| !c.is_ascii_alphabetic());
    if tidy.is_empty() { "main".to_owned() } else { tidy.chars().take(LONGEST).collect() }
}

fn is_valid(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    name.starts_with(|c: char| c.is_ascii_lowercase()) && name.chars().all(allowed) && name.len() <= LONGEST
}

fn clash(settings: &Settings, section: &str, name: &str) -> Option<&'static str> {
    let extends_stream = |suffix| name.strip_suffix(suffix).is_some_and(|stem| is_stream(settings, stem));
    let reasons = [
        (name.starts_with("p_"), "names that begin with p_ are those of custom objects"),
        (name.starts_with("sqlite_"), "SQLite keeps names that begin with sqlite_ for itself"),
        (is_from_hubspot(name), "a stream from HubSpot has that name"),
        (["raw", "state", reject::STREAM].contains(&name), "one of Spoke's own topics has that name"),
        (extends_stream("_all"), "NAME_all means a stream with its archived rows"),
        (extends_stream("_changes"), "NAME_changes means a stream's events"),
        (is_replies(settings, name), "that target's replies have that name"),
        (section == "models" && settings.names("queries").contains(&name), "a query has the same name"),
    ];
    reasons.into_iter().find(|(applies, _)| *applies).map(|(_, reason)| reason)
}

pub fn check(settings: &Settings) -> Result<()> {
    let Settings { document, name, .. } = settings;
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if !name.starts_with(|c: char| c.is_ascii_alphanumeric()) || !name.chars().all(allowed) || name.len() > LONGEST {
        let error = document.error(&Key::of(&["name"]), "name cannot be the prefix of topics");
        return Err(error
            .hint(format!("Use up to {LONGEST} letters, digits, dots, hyphens and underscores, as in \"hubspot\".")));
    }
    for section in ["queries", "models", "targets", "syncs"] {
        for name in settings.names(section) {
            let key = Key::of(&[section, name]);
            if !is_valid(name) {
                return Err(document
                    .error(&key, format!("{name:?} cannot be a name under [{section}]"))
                    .detail(format!(
                        "a name is a letter and up to {} more lower-case letters, digits and underscores",
                        LONGEST - 1
                    ))
                    .hint(format!("Call it [{section}.{}].", tidied(name))));
            }
            if let Some(reason) = clash(settings, section, name).filter(|_| STREAM_SECTIONS.contains(&section)) {
                let error = document.error(&key, format!("[{key}] needs another name")).detail(reason);
                return Err(error.hint("Its name becomes that of a topic and a table, so no other stream may have it."));
            }
        }
    }
    Ok(())
}

/// A sync from a stream that can never exist would wait for ever.
pub fn check_source(settings: &Settings, sync: &str, from: &str) -> Result<()> {
    if is_stream(settings, from) {
        return Ok(());
    }
    let message = format!("there is no model or query {from:?}{}", did_you_mean(from, own_streams(settings)));
    let error = settings.document.error(&Key::of(&["syncs", sync, "from"]), message);
    Err(error.hint("`from` takes the NAME of a [models.NAME] or [queries.NAME] section."))
}

/// So would a target. The log may still hold a stream that was taken out of the settings, so `published` is asked too.
pub fn check_target(
    settings: &Settings,
    target: &str,
    streams: &[String],
    published: impl Fn() -> Result<Vec<Schema>>,
) -> Result<()> {
    for name in streams.iter().filter(|name| !is_wildcard(name)).map(|name| name.to_lowercase()) {
        if !is_stream(settings, &name) && !published()?.iter().any(|schema| schema.stream == name) {
            let objects: Vec<_> = ObjectType::standard().map(|object| object.name).collect();
            let known = objects.iter().map(String::as_str).chain(own_streams(settings));
            let message = format!("nothing makes a stream {name:?}{}", did_you_mean(&name, known));
            let error = settings.document.error(&Key::of(&["targets", target, "streams"]), message);
            return Err(error.hint("Correct `streams`. `spoke check` lists the streams that are read."));
        }
    }
    Ok(())
}
