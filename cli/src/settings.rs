//! `spoke.toml`. The whole file's keys and names are checked when it is read. A section's variables and secret files
//! are read only when a command asks for that section, so each stage needs only its own secrets.

mod document;
pub mod names;
pub mod reference;
mod resolve;
pub mod schema;
mod shape;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;
use spoke_hubspot::HubSpotSettings;
use spoke_log::kafka::KafkaSettings;
use spoke_processor::QuerySettings;
use spoke_proto::names::did_you_mean;
use spoke_proto::{Context, Error, Result};
use spoke_reader::ReaderSettings;
use spoke_reader::model::ModelSettings;
use spoke_writer::TargetSettings;
use spoke_writer::sync::{self, SyncSettings, Syncs};

use self::document::{Document, Key};
use self::resolve::{Environment, Resolver};
use self::shape::Shape;

const DEFAULT_NAME: &str = "hubspot";
/// The target of a pipeline that has no other way out.
const DEFAULT_TARGET: (&str, &str) = ("local", "sqlite:hubspot.db");

pub struct Settings {
    pub name: String,
    /// The folder of the file, which relative paths start from.
    pub base_dir: PathBuf,
    document: Document,
    shape: Shape,
    environment: Box<Environment>,
}

impl Settings {
    pub fn load(path: &Path) -> Result<Self> {
        let document = Document::read(path)?;
        Self::new(document, path, Box::new(|name| std::env::var(name).ok()))
    }

    /// Settings that are yet to be saved at `path`.
    pub fn from_text(text: &str, path: &Path, environment: Box<Environment>) -> Result<Self> {
        Self::new(Document::parse(&path.display().to_string(), text)?, path, environment)
    }

    fn new(document: Document, path: &Path, environment: Box<Environment>) -> Result<Self> {
        // Not the canonical path: in Kubernetes the file is a link into a folder that changes with every update.
        let path = std::path::absolute(path).or_failed("could not find the current folder")?;
        let base_dir = path.parent().unwrap_or(&path).to_owned();
        let shape = Shape::of(&schema::json_schema());
        shape.check(&document)?;
        let mut settings = Self { name: DEFAULT_NAME.to_owned(), base_dir, document, shape, environment };
        settings.name = settings.section(&Key::of(&["name"]))?.unwrap_or(settings.name);
        names::check(&settings)?;
        Ok(settings)
    }

    pub fn own_dir(&self) -> PathBuf {
        self.base_dir.join(".spoke")
    }

    /// The embedded log's folder.
    pub fn state_dir(&self) -> PathBuf {
        self.own_dir().join(&self.name)
    }

    /// Whether a section has anything in it, enabled or not.
    pub fn has(&self, section: &str) -> bool {
        let is_list = self.shape.keys.get(section).is_some_and(|shape| shape.entries.is_some());
        if is_list { !self.names(section).is_empty() } else { self.document.root().get(section).is_some() }
    }

    /// The names under `[section.NAME]`, enabled or not.
    pub fn names(&self, section: &str) -> Vec<&str> {
        self.document.root()[section]
            .as_object()
            .into_iter()
            .flat_map(|table| table.keys())
            .map(String::as_str)
            .collect()
    }

    pub fn target_names(&self) -> Vec<&str> {
        if self.has_default_target() { vec![DEFAULT_TARGET.0] } else { self.names("targets") }
    }

    /// Its URL, if it is in use.
    pub fn default_target(&self) -> Option<&'static str> {
        self.has_default_target().then_some(DEFAULT_TARGET.1)
    }

    /// Switching the last target or sync off must not set a new target going.
    fn has_default_target(&self) -> bool {
        !["targets", "kafka", "syncs"].into_iter().any(|section| self.has(section))
    }

    pub fn is_enabled(&self, section: &str, name: &str) -> Result<bool> {
        Ok(self.section(&Key::of(&[section, name, "enabled"]))?.unwrap_or(true))
    }

    /// Points an error about a section at its line.
    pub fn locate(&self, section: &[&str], error: Error) -> Error {
        Error { message: self.document.error(&Key::of(section), &error.message).message, ..error }
    }

    pub fn hubspot(&self) -> Result<HubSpotSettings> {
        self.section(&Key::of(&["hubspot"]))?.ok_or_else(|| {
            let error = self.document.error(&Key::default(), "there is no [hubspot] section");
            error.hint("Add [hubspot], and under it token = \"${HUBSPOT_TOKEN}\".")
        })
    }

    pub fn kafka(&self) -> Result<Option<KafkaSettings>> {
        let kafka = self.section::<KafkaSettings>(&Key::of(&["kafka"]))?;
        kafka.map(|kafka| kafka.anchored(&self.base_dir)).transpose().map_err(|error| self.locate(&["kafka"], error))
    }

    /// `None` when nothing is to be read from HubSpot.
    pub fn reader(&self) -> Result<Option<ReaderSettings>> {
        if self.section(&Key::of(&["reader", "enabled"]))? == Some(false) {
            return Ok(None);
        }
        let reader = match self.section::<ReaderSettings>(&Key::of(&["reader"]))? {
            Some(reader) => reader,
            None if self.has("syncs") => {
                let needed = sync::needed_streams(&self.syncs()?)
                    .into_iter()
                    .chain(spoke_processor::inputs_among(&self.queries()?, names::is_from_hubspot));
                ReaderSettings::only(needed.filter(|stream| names::is_from_hubspot(stream)))
            }
            None => ReaderSettings::default(),
        };
        reader.validate().map_err(|error| self.locate(&["reader"], error))?;
        Ok(Some(reader).filter(|reader| !reader.objects.is_empty()))
    }

    pub fn queries(&self) -> Result<BTreeMap<String, QuerySettings>> {
        self.entries("queries")
    }

    pub fn models(&self) -> Result<BTreeMap<String, ModelSettings>> {
        self.entries("models")
    }

    pub fn targets(&self) -> Result<BTreeMap<String, TargetSettings>> {
        if self.has_default_target() {
            return Ok([(DEFAULT_TARGET.0.to_owned(), TargetSettings::new(DEFAULT_TARGET.1))].into());
        }
        self.entries("targets")
    }

    /// One target, if its variables are at hand.
    pub fn target(&self, name: &str) -> Option<TargetSettings> {
        self.section(&Key::of(&["targets", name])).ok()?
    }

    pub fn syncs(&self) -> Result<Syncs> {
        let syncs = self.entries::<SyncSettings>("syncs")?;
        for (name, sync) in &syncs {
            sync.validate(name).map_err(|error| self.locate(&["syncs", name], error))?;
            names::check_source(self, name, &sync.from)?;
        }
        Ok(syncs)
    }

    /// The enabled entries of a section. A disabled one needs none of its variables.
    fn entries<T: DeserializeOwned>(&self, section: &str) -> Result<BTreeMap<String, T>> {
        let mut entries = BTreeMap::new();
        for name in self.names(section) {
            if self.is_enabled(section, name)? {
                entries.extend(self.section(&Key::of(&[section, name]))?.map(|entry| (name.to_owned(), entry)));
            }
        }
        Ok(entries)
    }

    fn section<T: DeserializeOwned>(&self, key: &Key) -> Result<Option<T>> {
        let mut resolver = Resolver {
            document: &self.document,
            base_dir: &self.base_dir,
            environment: &self.environment,
            hidden: Vec::new(),
        };
        let mut resolve = |key: &Key| {
            let found = self.shape.at(key).zip(self.document.get(key));
            found.map(|(shape, value)| resolver.resolve(shape, key, value)).transpose()
        };
        let Some(mut value) = resolve(key)? else { return Ok(None) };
        if let Some(Value::String(name)) = value.as_object_mut().and_then(|table| table.remove("connection")) {
            let at = key.child("connection");
            if value.get("url").is_some() {
                return Err(self.document.error(&at, format!("[{key}] has both url and connection")).hint("Keep one."));
            }
            let shared = resolve(&Key::of(&["connections", &name]))?.ok_or_else(|| {
                let suggestion = did_you_mean(&name, self.names("connections"));
                let error = self.document.error(&at, format!("{at} names no connection of this file{suggestion}"));
                error.hint("It takes the NAME of a [connections.NAME] section. A URL goes in `url`.")
            })?;
            value = overlay(shared, value);
        }
        let required = self.shape.at(key).into_iter().flat_map(|shape| &shape.required);
        if let Some(missing) = required.into_iter().find(|name| value.get(name).is_none()) {
            let error = self.document.error(key, format!("[{key}] has no `{missing}`"));
            return Err(error.hint("Add it; `spoke schema --markdown` describes every key."));
        }
        resolver.deserialize(key, value).map(Some)
    }
}

/// `own` on top of `shared`, key by key.
fn overlay(shared: Value, own: Value) -> Value {
    let (Value::Object(mut merged), Value::Object(table)) = (shared, &own) else { return own };
    for (key, value) in table {
        let under = merged.remove(key).unwrap_or_default();
        merged.insert(key.clone(), overlay(under, value.clone()));
    }
    merged.into()
}
