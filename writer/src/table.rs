//! Table targets: one planner and one worker, over a small [`store`] seam for each engine.

mod books;
mod changes;
mod clickhouse;
mod columnar;
#[cfg(feature = "delta")]
mod delta;
mod duckdb;
mod fit;
mod inspect;
mod names;
pub mod plan;
mod postgres;
mod snowflake;
pub mod sql;
mod sqlite;
pub mod store;
mod stream;
mod worker;

use std::path::Path;

pub use fit::differing_columns;
pub(crate) use inspect::check;
pub use inspect::read_back;
use spoke_log::StageContext;
use spoke_proto::{Error, Result};
use spoke_warehouse::{Endpoint, System};

use self::store::{Access, Store};
use crate::TargetSettings;

#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub name: String,
    pub settings: TargetSettings,
    pub endpoint: Endpoint,
}

impl Target {
    pub fn new(name: &str, settings: &TargetSettings, base_dir: &Path) -> Result<Self> {
        let wrong = |error: Error| error.during(format!("the settings of target \"{name}\" are wrong"));
        let endpoint = settings.connection.endpoint(base_dir).map_err(wrong)?;
        if endpoint.system == System::Sqlite && settings.schema.is_some() {
            return Err(wrong(Error::settings("SQLite has no schemas").hint("Use `prefix`, or another file.")));
        }
        Ok(Self { name: name.to_owned(), settings: settings.clone(), endpoint })
    }

    fn open(&self, access: Access) -> Result<Box<dyn Store>> {
        let schema = self.settings.schema.clone();
        Ok(match self.endpoint.system {
            System::Sqlite => Box::new(sqlite::Sqlite::open(&self.endpoint, access)?),
            System::Postgres => Box::new(postgres::Postgres::open(&self.endpoint, schema, access)?),
            System::ClickHouse => Box::new(clickhouse::ClickHouse::open(&self.endpoint, schema)?),
            System::DuckDb => Box::new(duckdb::DuckDb::open(&self.endpoint, schema, access)?),
            System::Snowflake => Box::new(snowflake::Snowflake::open(&self.endpoint, schema, access)?),
            #[cfg(feature = "delta")]
            System::Delta => Box::new(delta::Delta::open(&self.endpoint, schema, access)?),
            other => return Err(Error::settings(format!("this build cannot write to {}", other.name()))),
        })
    }
}

pub(crate) fn run(ctx: &StageContext, target: &Target) -> Result<()> {
    ctx.board.update(|status| status.target(&target.name).kind = target.endpoint.system.name().to_owned());
    let attempt = if ctx.dry_run { inspect::dry_run } else { worker::run };
    crate::retry::keep_trying(ctx, &target.name, |health| attempt(ctx, target, health))?.unwrap_or(Ok(()))
}
