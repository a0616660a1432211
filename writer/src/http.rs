//! The HTTP target: each change is posted to the user's own system, at least once and in order for its key.

mod courier;
mod outbox;
mod parcel;
mod settings;
mod worker;

use std::path::Path;

pub use settings::{Body, HttpSettings};
use spoke_log::StageContext;
use spoke_proto::{Error, Result, Schema};

use self::courier::Courier;
use crate::{TargetSettings, retry};

pub(crate) struct Target {
    pub name: String,
    pub address: String,
    settings: TargetSettings,
    courier: Courier,
}

impl Target {
    /// Checks the settings, and sends nothing.
    pub fn new(name: &str, settings: &TargetSettings, base_dir: &Path) -> Result<Self> {
        if settings.streams.iter().any(|pattern| pattern == "*") {
            return Err(Error::settings(format!("target \"{name}\" must name its streams"))
                .hint("Every change becomes a request, so list the ones that you want, as in streams = [\"deals\"]."));
        }
        let endpoint = settings.connection.endpoint(base_dir)?;
        let courier = Courier::new(&endpoint, &settings.http)
            .map_err(|error| error.during(format!("the settings of target \"{name}\" are wrong")))?;
        Ok(Self { name: name.to_owned(), address: endpoint.to_string(), settings: settings.clone(), courier })
    }

    /// Its own replies are left out, since each would be answered in turn.
    pub fn takes(&self, schema: &Schema) -> bool {
        self.settings.takes(schema) && schema.stream != replies_stream(&self.name)
    }

    pub fn run(&self, ctx: &StageContext) -> Result<()> {
        ctx.board.update(|status| status.target(&self.name).kind = "http".to_owned());
        // The command topic has one partition, so exactly one member holds it.
        let group = ctx.topics.prefixed(&format!("target.{}", self.name));
        let mut membership = None;
        let attempt = |health: &mut retry::Health| {
            let membership = match &mut membership {
                Some(membership) => membership,
                empty => empty.insert(ctx.log.join(&group, &[ctx.topics.commands().name])?),
            };
            worker::run(ctx, self, &**membership, health)
        };
        retry::keep_trying(ctx, &self.name, attempt).map(drop)
    }
}

fn replies_stream(target: &str) -> String {
    format!("{target}_replies")
}

/// The stream that holds what a target was answered, one row for each row sent.
pub fn replies_layout(target: &str) -> Schema {
    outbox::replies_layout(replies_stream(target))
}
