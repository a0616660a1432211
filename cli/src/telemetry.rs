//! Logs, traces, metrics and progress bars. All but the logs and traces are views of the process's `Status`.

pub mod listener;
pub mod metrics;
mod otlp;
pub mod progress;

use std::io::{IsTerminal, Write};

use indicatif::{MultiProgress, ProgressDrawTarget};
use spoke_log::Board;
use spoke_proto::{Context, Error, Result};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::writer::MakeWriterExt;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

use self::otlp::Exporters;
use crate::output;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Plain,
    Json,
}

/// Lives as long as the process. Dropping it sends what the exporters still hold.
pub struct Telemetry {
    format: LogFormat,
    /// Hidden unless plain logs go to a terminal.
    pub bars: MultiProgress,
    exporters: Exporters,
}

impl Telemetry {
    /// Call it outside the async runtime: the exporters' HTTP client blocks.
    pub fn start(format: LogFormat, level: LevelFilter) -> Result<Self> {
        let terminal = std::io::stderr().is_terminal() && format == LogFormat::Plain;
        let bars = MultiProgress::with_draw_target(match terminal {
            true => ProgressDrawTarget::stderr(),
            false => ProgressDrawTarget::hidden(),
        });
        let writer = Stderr(bars.clone());
        let writer = (move || writer.clone()).with_filter(move |event| *event.level() <= level);
        let logs = fmt::layer().with_writer(writer).with_target(false).log_internal_errors(false);
        let logs = match format {
            LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).boxed(),
            LogFormat::Plain if terminal => logs.without_time().boxed(),
            LogFormat::Plain => logs.with_ansi(false).boxed(),
        };
        let exporters = Exporters::from_environment()?;
        let traces = exporters.tracer().map(|tracer| tracing_opentelemetry::layer().with_tracer(tracer));
        // Libraries log requests and values at their finer levels, so they are held to warnings.
        let ours = if traces.is_some() { level.max(LevelFilter::INFO) } else { level };
        let filter = Targets::new().with_target("spoke", ours).with_default(level.min(LevelFilter::WARN));
        // One filter for all layers: with one each, rdkafka's `log_enabled!` makes the thread's next event vanish.
        tracing_subscriber::registry()
            .with(logs)
            .with(traces)
            .with(filter)
            .try_init()
            .or_failed("could not set up logging")?;
        exit_on_panic(format);
        Ok(Self { format, bars, exporters })
    }

    /// Sends the board's metrics over OTLP from now on, if that is asked for.
    pub fn export_metrics(&self, board: &Board) {
        self.exporters.observe(board);
    }

    /// Shows the error that ends the process.
    pub fn report(&self, error: &Error) {
        match self.format {
            LogFormat::Plain => self.bars.suspend(|| output::note(output::describe(error))),
            LogFormat::Json => {
                tracing::error!(
                    kind = output::word(error.kind),
                    detail = error.detail,
                    hint = error.hint,
                    "{}",
                    error.message
                );
            }
        }
    }
}

/// A panic on any thread ends the process, so that none limps on with a part missing. Every commit is atomic, which
/// makes that as safe as a kill.
fn exit_on_panic(format: LogFormat) {
    std::panic::set_hook(Box::new(move |panic| {
        // A formatted message may quote a CRM value, so a release shows only fixed ones.
        let fixed = panic.payload().downcast_ref::<&str>().copied();
        let cause = if cfg!(debug_assertions) { panic.payload_as_str() } else { fixed };
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        let error = Error::failed("Spoke panicked, which is a fault of its own")
            .detail(format!("{} at {place}", cause.unwrap_or("it happened")))
            .hint("Nothing is lost: start it again, and please report this.");
        // Not through the logger, whose lock this thread may hold.
        output::note(match format {
            LogFormat::Plain => output::describe(&error),
            LogFormat::Json => serde_json::json!({ "level": "ERROR", "message": error.to_string() }).to_string(),
        });
        std::process::exit(output::Exit::Failed as i32);
    }));
}

/// Writes log lines above the progress bars.
#[derive(Clone)]
struct Stderr(MultiProgress);

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        self.0.suspend(|| std::io::stderr().write_all(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        std::io::stderr().flush()
    }
}
