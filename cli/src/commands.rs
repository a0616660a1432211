//! The commands, in the order in which a new user meets them.

mod check;
mod demo;
mod init;
mod login;
mod query;
mod rejects;
mod request;
mod run;
mod setup;
mod simulate;
mod status;
mod tail;
mod verify;

use clap::CommandFactory;
use spoke_proto::Result;
use tracing_subscriber::filter::LevelFilter;

use crate::app::App;
use crate::output::{Exit, print};
use crate::pipeline::stages::Role;
use crate::settings::{reference, schema};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the whole pipeline on a simulated account; needs no account, broker or file
    Demo(demo::Args),
    /// Look at your account and write a settings file
    Init(init::Args),
    /// Test the settings, scopes, SQL, targets and syncs, and predict the API calls
    Check,
    /// Run the reader, the processor and the writer until stopped
    Run(run::Args),
    /// Run only the reader: HubSpot and models to the raw topic
    Reader(run::ServiceArgs),
    /// Run only the processor: the raw topic to public topics and queries
    Processor(run::ServiceArgs),
    /// Run only the writer: public topics to targets and syncs
    Writer(run::ServiceArgs),
    /// Show phases, lag, counts, sync runs and the API budget
    Status(status::Args),
    /// Print a stream's events as lines of JSON
    Tail(tail::Args),
    /// Try SQL on the current rows
    Query(query::Args),
    /// Compare HubSpot with each target and sync, record by record
    Verify(verify::Args),
    /// Read a stream again, refill a target, or send a sync's records again
    Resync(request::ResyncArgs),
    /// Run a model now
    Trigger(request::TriggerArgs),
    /// List the rows that were set aside, and why
    Rejects(rejects::Args),
    /// Release the rows that a sync holds
    Approve(request::ApproveArgs),
    /// Give an OAuth app consent to use your account
    Login(login::Args),
    /// Create the properties in HubSpot that the syncs need
    Setup(setup::Args),
    /// Serve a simulated HubSpot account
    Simulate(simulate::Args),
    /// Print the JSON Schema of the settings file
    Schema {
        /// Print the reference page instead
        #[arg(long)]
        markdown: bool,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

impl Command {
    /// A service tells what it does in its log. Any other command has its own output.
    pub fn log_level(&self) -> LevelFilter {
        match self {
            Self::Run(_) | Self::Reader(_) | Self::Processor(_) | Self::Writer(_) => LevelFilter::INFO,
            _ => LevelFilter::WARN,
        }
    }

    pub fn run(self, app: &App) -> Result<Exit> {
        match self {
            Self::Demo(args) => demo::run(app, &args),
            Self::Init(args) => init::run(app, args),
            Self::Check => check::run(app),
            Self::Run(args) => run::run(app, &Role::ALL, &args),
            Self::Reader(args) => run::run(app, &[Role::Reader], &args.into()),
            Self::Processor(args) => run::run(app, &[Role::Processor], &args.into()),
            Self::Writer(args) => run::run(app, &[Role::Writer], &args.into()),
            Self::Status(args) => status::run(app, &args),
            Self::Tail(args) => tail::run(app, &args),
            Self::Query(args) => query::run(app, &args),
            Self::Verify(args) => verify::run(app, &args),
            Self::Resync(args) => request::resync(app, &args),
            Self::Trigger(args) => request::trigger(app, &args),
            Self::Rejects(args) => rejects::run(app, &args),
            Self::Approve(args) => request::approve(app, &args),
            Self::Login(args) => login::run(app, &args),
            Self::Setup(args) => setup::run(app, &args),
            Self::Simulate(args) => simulate::run(app, &args),
            Self::Schema { markdown: true } => print(reference::markdown().trim_end()).map(|_| Exit::Done),
            Self::Schema { markdown: false } => print(format!("{:#}", schema::json_schema())).map(|_| Exit::Done),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut crate::Cli::command(), "spoke", &mut script);
                print(String::from_utf8_lossy(&script)).map(|_| Exit::Done)
            }
        }
    }
}
