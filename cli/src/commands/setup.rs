//! `setup`.

use spoke_hubspot::Client;
use spoke_proto::{Error, Result};
use spoke_writer::sync::{self, SetupStep};

use super::check::survey::Survey;
use crate::app::App;
use crate::output::{Exit, confirm, counted, is_interactive, print, printable};
use crate::pipeline::Pipeline;
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Args {
    /// Make the changes without asking
    #[arg(short, long)]
    yes: bool,
}

/// What HubSpot lacks. A new property takes the type of the column that fills it.
pub fn plan(app: &App, settings: &Settings, client: &Client) -> Result<Vec<SetupStep>> {
    let syncs = settings.syncs()?;
    let survey = Survey::take(app, settings, Some(client), Pipeline::look(app, settings)?.streams()?)?;
    if let Some(error) = syncs.values().find_map(|sync| survey.failure(&sync.from)) {
        return Err(error.clone());
    }
    app.wait(sync::plan_setup(client, &syncs, &survey.layouts))
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    let settings = app.settings()?;
    if settings.syncs()?.is_empty() {
        return print("There are no syncs, so HubSpot needs nothing.").map(|_| Exit::Done);
    }
    let client = app.client(&settings, true)?;
    let steps = plan(app, &settings, &client)?;
    if steps.is_empty() {
        return print("HubSpot has all that the syncs need.\nNext: spoke run --once --dry-run").map(|_| Exit::Done);
    }
    print(format!("In HubSpot account {}:", app.wait(client.account())?.id))?;
    steps.iter().try_for_each(|step| print(format!("  {}", printable(&step.to_string()))).map(drop))?;
    if !(args.yes || is_interactive() && confirm("Make these changes?")?) {
        return Err(Error::failed("nothing was changed").hint("To make the changes, run `spoke setup --yes`."));
    }
    app.wait(sync::apply_setup(&client, &steps))?;
    print(format!("Made {}.\nNext: spoke run --once --dry-run", counted(steps.len() as u64, "change")))?;
    Ok(Exit::Done)
}
