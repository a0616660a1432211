//! fakesnow in place of Snowflake, with the real ADBC driver and the real Python connector.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::sealed::{SERVICE, Sealed, ask, python};
use crate::{Proxy, output, unique_name};

pub static SNOWFLAKE: Sealed = Sealed::new(include_str!("snowflake_front.py"));

pub fn driver() -> PathBuf {
    static DRIVER: LazyLock<String> = LazyLock::new(|| {
        output(Command::new(python()).args(["-c", "import site; print(site.getsitepackages()[0], end='')"]))
    });
    PathBuf::from(&*DRIVER).join("adbc_driver_snowflake/libadbc_driver_snowflake.so")
}

/// A new, empty database.
pub struct Database {
    name: String,
    /// In the way of [`Self::url`], and not of [`Self::query`].
    pub proxy: Proxy,
}

pub fn database() -> Database {
    let database = Database { name: unique_name("test"), proxy: Proxy::to(SERVICE) };
    // The first login creates it.
    database.query("SELECT 1");
    database
}

impl Database {
    pub fn url(&self) -> String {
        format!("snowflake://spoke:dummy@{}/{}/public?account=test&protocol=http", self.proxy.address(), self.name)
    }

    pub fn query(&self, sql: &str) -> String {
        ask(&self.name, sql)
    }
}
