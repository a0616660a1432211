//! `simulate`.

use spoke_proto::{Error, Result};
pub use spoke_simulator::Args;

use crate::app::App;
use crate::output::{Exit, print};

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    app.stop_on_signal()?;
    let (simulator, _changes) = args.start().map_err(|cause| {
        Error::failed("could not start the simulator").detail(cause).hint("Choose a free port with --listen.")
    })?;
    let (url, token) = (simulator.url(), simulator.token());
    print(format!("Serving a simulated HubSpot account at {url} until Ctrl-C. In another terminal:\n"))?;
    print(format!("  export HUBSPOT_TOKEN={token}\n  spoke init --base-url {url}"))?;
    app.wait(app.stop.cancelled());
    Ok(Exit::Done)
}
