//! Packages from Maven, PyPI and conda-forge, fetched once into a cache outside the checkout.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::output;

/// Start-up time and memory count for more than peak speed.
pub const JVM_OPTIONS: [&str; 3] = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Djava.net.preferIPv4Stack=true"];

/// `$SPOKE_TEST_CACHE`, or `~/.cache/spoke-tests`.
fn cache_dir() -> PathBuf {
    let default = || std::env::home_dir().expect("HOME is not set").join(".cache/spoke-tests");
    std::env::var_os("SPOKE_TEST_CACHE").map_or_else(default, PathBuf::from)
}

/// The cache's folder of this name. `fill` makes it anew, from a path that does not exist, whenever `recipe` differs.
pub fn cached(name: &str, recipe: &str, fill: impl FnOnce(&Path)) -> PathBuf {
    let root = cache_dir();
    fs::create_dir_all(&root).unwrap();
    let lock = File::create(root.join(format!("{name}.lock"))).unwrap();
    lock.lock().unwrap();
    let (dir, made) = (root.join(name), root.join(name).join(".recipe"));
    if fs::read_to_string(&made).ok().as_deref() != Some(recipe) {
        if dir.exists() {
            fs::remove_dir_all(&dir).unwrap();
        }
        fill(&dir);
        fs::write(made, recipe).unwrap();
    }
    dir
}

pub fn java() -> Command {
    let mut java = Command::new("java");
    java.args(JVM_OPTIONS);
    java
}

pub(crate) fn maven(dir: &Path) -> Command {
    fs::create_dir_all(dir).unwrap();
    let mut maven = Command::new("mvn");
    maven.args(["--batch-mode", "--quiet"]).env("MAVEN_OPTS", JVM_OPTIONS.join(" ")).current_dir(dir);
    maven
}

/// The class path of a POM's dependencies.
pub fn jars(name: &str, pom: &str) -> String {
    let dir = cached(name, pom, |dir| {
        let mut maven = maven(dir);
        fs::write(dir.join("pom.xml"), pom).unwrap();
        output(maven.args(["dependency:copy-dependencies", "-DoutputDirectory=lib"]));
    });
    format!("{}/lib/*", dir.display())
}

/// The interpreter of a virtual environment with these requirements. Its programs are beside it.
pub fn python(name: &str, requirements: &[&str]) -> PathBuf {
    let dir = cached(name, &requirements.join("\n"), |dir| {
        output(Command::new("python3").args(["-m", "venv"]).arg(dir));
        output(Command::new(dir.join("bin/pip")).args(["install", "--quiet", "--no-compile"]).args(requirements));
    });
    dir.join("bin/python")
}

/// The prefix of an environment with these packages: programs are in `bin`, libraries in `lib`.
pub fn conda(name: &str, packages: &[&str]) -> PathBuf {
    cached(name, &packages.join("\n"), |dir| {
        output(Command::new("micromamba").args(["create", "-qy", "-c", "conda-forge", "-p"]).arg(dir).args(packages));
    })
}
