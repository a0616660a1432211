//! The `spoke` binary: the settings file, the commands and telemetry.

mod app;
mod commands;
mod console;
mod output;
mod pipeline;
mod settings;
mod telemetry;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::filter::LevelFilter;

use self::app::App;
use self::output::Exit;
use self::telemetry::{LogFormat, Telemetry};

/// Turns a HubSpot account into a stream of changes, keeps tables current from it, and writes rows back.
#[derive(Parser)]
#[command(name = "spoke", version, after_help = "New here? Try `spoke demo`, then `spoke init`.")]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
#[command(next_help_heading = "For every command")]
struct Options {
    /// The settings file
    #[arg(short, long, global = true, env = "SPOKE_CONFIG", default_value = "spoke.toml", value_name = "FILE")]
    config: PathBuf,
    /// Where to keep files that can be rebuilt from the log [default: .spoke/cache beside the settings]
    #[arg(long, global = true, env = "SPOKE_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// How log lines are written
    #[arg(long, global = true, env = "SPOKE_LOG_FORMAT", default_value = "plain", value_name = "FORMAT")]
    log_format: LogFormat,
    /// One of error, warn, info and debug [default: info for run and the stages, else warn]
    #[arg(long, global = true, env = "SPOKE_LOG", value_name = "LEVEL")]
    log_level: Option<LevelFilter>,
}

/// Left to itself, glibc raises this threshold to the largest buffer yet freed, and every thread then keeps
/// megabytes that it has done with.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code)]
fn give_back_large_buffers() {
    // SAFETY: it takes only numbers, and no other thread has started.
    unsafe { nix::libc::mallopt(nix::libc::M_MMAP_THRESHOLD, 128 << 10) };
}

fn main() -> ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    give_back_large_buffers();
    let Cli { command, options } = Cli::parse();
    let telemetry = match Telemetry::start(options.log_format, options.log_level.unwrap_or(command.log_level())) {
        Ok(telemetry) => telemetry,
        Err(error) => {
            output::note(output::describe(&error));
            return Exit::from(&error).into();
        }
    };
    let outcome = App::new(options.config, options.cache_dir, &telemetry).and_then(|app| command.run(&app));
    outcome.inspect_err(|error| telemetry.report(error)).unwrap_or_else(|error| Exit::from(&error)).into()
}
