//! `login`.

use std::collections::BTreeSet;

use spoke_hubspot::{Login, ObjectType};
use spoke_proto::Result;
use spoke_proto::names::matches_any;

use crate::app::App;
use crate::output::{Exit, print};
use crate::settings::Settings;

/// Every app has it, and the call that names the account needs it.
const BASIC_SCOPE: &str = "oauth";

#[derive(clap::Args)]
pub struct Args {
    /// The port of the redirect URL, on this machine
    #[arg(long, default_value_t = 8976)]
    port: u16,
    /// The scopes to ask for, as the app lists them [default: those of the objects that are read and written]
    #[arg(long, value_delimiter = ',')]
    scopes: Vec<String>,
    /// More scopes, which are granted where the account has them
    #[arg(long, value_delimiter = ',', value_name = "SCOPES")]
    optional_scopes: Vec<String>,
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    let settings = app.settings()?;
    let (hubspot, options) = (settings.hubspot()?, app.client_options(&settings, true));
    let (scopes, mut optional) = match args.scopes.is_empty() {
        true => needed_scopes(&settings)?,
        false => (args.scopes.clone(), Vec::new()),
    };
    optional.extend(args.optional_scopes.iter().cloned());
    let login = app.wait(Login::start(&hubspot, &options, args.port, &scopes, &optional))?;
    print(format!("The app must list {} among its redirect URLs.", login.redirect_url))?;
    print(format!("Open this page in a browser on this machine, and choose the account:\n\n  {}\n", login.url))?;
    let file = app.wait(login.finish())?;
    print(format!(
        "Signed in. The refresh token is in {}, which only you can read.\nNext: spoke check",
        file.display()
    ))?;
    Ok(Exit::Done)
}

/// Required and optional scopes. Consent fails if the account lacks a required one, so what a wildcard chose is optional.
fn needed_scopes(settings: &Settings) -> Result<(Vec<String>, Vec<String>)> {
    let (mut required, mut optional) = (BTreeSet::from([BASIC_SCOPE.to_owned()]), BTreeSet::new());
    let reader = settings.reader()?;
    let written: Vec<_> = settings.syncs()?.into_values().filter_map(|sync| sync.object).collect();
    let custom = reader.iter().flat_map(|reader| &reader.objects).chain(&written).filter(|name| name.starts_with("p_"));
    let custom: Vec<_> = custom.map(|name| ObjectType::custom(&name["p_".len()..], "")).collect();
    for object in ObjectType::standard().chain(custom) {
        let names = |names: &[String]| names.iter().any(|name| name.eq_ignore_ascii_case(&object.name));
        let reading = object.read_scopes().map(String::from);
        match &reader {
            _ if names(&written) => required.extend(reading.chain([object.write_scope.clone()])),
            Some(reader) if names(&reader.objects) => required.extend(reading),
            Some(reader)
                if matches_any(&reader.objects, &object.name) && !matches_any(&reader.exclude, &object.name) =>
            {
                optional.extend(reading);
            }
            _ => {}
        }
    }
    Ok((required.iter().cloned().collect(), optional.difference(&required).cloned().collect()))
}
