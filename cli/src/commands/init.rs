//! `init`.

use std::path::PathBuf;

use dialoguer::{Input, MultiSelect, Password, Select};
use spoke_proto::{Context, Error, Result, StreamKind};
use spoke_reader::PlannedStream;
use spoke_warehouse::{ConnectionSettings, System};

use super::check::cost;
use crate::app::App;
use crate::output::{Exit, answer, count, is_interactive, note, print, table};
use crate::settings::Settings;

const TOKEN_VARIABLE: &str = "HUBSPOT_TOKEN";
const TARGET_VARIABLE: &str = "SPOKE_TARGET_URL";
/// They turn the ids in records into names, for a few calls a day.
const USUAL_LISTINGS: [&str; 3] = ["owners", "pipelines", "pipeline_stages"];
const TARGETS: [(&str, &str); 6] = [
    ("A SQLite file", "sqlite:hubspot.db"),
    ("A DuckDB file", "duckdb:hubspot.duckdb"),
    ("PostgreSQL", "postgres://spoke@localhost/analytics"),
    ("ClickHouse", "clickhouse://default@localhost/default"),
    ("Snowflake", "snowflake://spoke@account/database/schema"),
    ("Delta Lake", "delta+file:lake"),
];

#[derive(clap::Args)]
pub struct Args {
    /// The streams to read, such as contacts,deals [default: the objects that have records, owners and pipelines]
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    objects: Vec<String>,
    /// Where the tables go [default: sqlite:hubspot.db, or nowhere with --kafka]
    #[arg(long, value_name = "URL")]
    target: Option<String>,
    /// Use these Kafka brokers in place of the embedded log
    #[arg(long, value_name = "BROKERS")]
    kafka: Option<String>,
    /// The prefix of topics
    #[arg(long, default_value = "hubspot")]
    name: String,
    /// Read the token from this file in place of $HUBSPOT_TOKEN
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// HubSpot's address, or that of `spoke simulate`
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// Ask nothing, and take the defaults
    #[arg(short, long)]
    yes: bool,
    /// Replace the settings file if there is one
    #[arg(long)]
    force: bool,
}

pub fn run(app: &App, mut args: Args) -> Result<Exit> {
    let file = app.config.display();
    if app.config.exists() && !args.force {
        return Err(Error::settings(format!("{file} exists already")).hint("Edit it, or replace it with --force."));
    }
    let ask = is_interactive() && !args.yes;
    args.token_file =
        args.token_file.map(std::path::absolute).transpose().or_failed("could not find the token's file")?;
    let exported = std::env::var(TOKEN_VARIABLE).ok().filter(|token| !token.trim().is_empty());
    let needs_export = exported.is_none() && args.token_file.is_none();
    let token = match exported {
        None if needs_export && ask => {
            Some(answer(Password::new().with_prompt("HubSpot token (not shown, not saved)").interact())?)
        }
        None if needs_export => {
            return Err(Error::settings(format!("there is no token: {TOKEN_VARIABLE} is not set")).hint(format!(
                "Make a service key in HubSpot and run `export {TOKEN_VARIABLE}=…`, or give --token-file."
            )));
        }
        exported => exported,
    };
    let draft = |args: &Args| {
        let token = token.clone();
        Settings::from_text(&compose(args, None), &app.config, Box::new(move |_| token.clone()))
    };
    args.target.as_deref().map_or(Ok(()), check_target)?;

    let client = app.client(&draft(&args)?, true)?;
    let account = app.wait(client.account())?.id.clone();
    print(format!("The token works, for account {account}."))?;
    let plan = |args: &Args| app.wait(spoke_reader::plan(&client, &draft(args)?.reader()?.unwrap_or_default()));
    if args.objects.is_empty() {
        note("Counting what it may read…");
        args.objects = choose_streams(&plan(&args)?.streams, ask)?;
    }
    if ask && args.target.is_none() {
        args.target = Some(choose_target()?);
    }
    if args.kafka.is_none() {
        args.target.get_or_insert_with(|| TARGETS[0].1.to_owned());
    }
    note("Working out the cost…");
    let plan = plan(&args)?;
    if let Some(problem) = plan.streams.iter().filter(|stream| stream.named).find_map(|stream| stream.problem.clone()) {
        return Err(problem);
    }
    print(format!("\n{}", cost(&plan, &client)))?;

    std::fs::write(&app.config, compose(&args, Some(&account))).or_failed(&format!("could not write {file}"))?;
    print(format!("\nWrote {file}, which holds no secret. Next:"))?;
    let hides_target = args.target.as_deref().is_some_and(may_hold_secret);
    for (_, variable) in
        [(needs_export, TOKEN_VARIABLE), (hides_target, TARGET_VARIABLE)].iter().filter(|(needed, _)| *needed)
    {
        print(format!("  export {variable}=…"))?;
    }
    print("  spoke check\n  spoke run").map(|_| Exit::Done)
}

fn choose_streams(streams: &[PlannedStream], ask: bool) -> Result<Vec<String>> {
    let readable = streams.iter().filter(|stream| stream.problem.is_none() && stream.kind != StreamKind::Link);
    let is_usual = |stream: &PlannedStream| match stream.kind {
        StreamKind::Object => stream.rows != Some(0) || stream.name == "contacts",
        _ => USUAL_LISTINGS.contains(&stream.name.as_str()),
    };
    let mut readable: Vec<_> = readable.collect();
    readable.sort_by_key(|stream| (!is_usual(stream), std::cmp::Reverse(stream.rows)));
    let usual: Vec<bool> = readable.iter().map(|stream| is_usual(stream)).collect();
    let rows = readable.iter().map(|stream| [stream.name.clone(), stream.rows.map(count).unwrap_or_default()]);
    let chosen: Vec<usize> = if ask && !readable.is_empty() {
        let prompt =
            MultiSelect::new().with_prompt("What should Spoke read? Space chooses, Enter goes on").report(false);
        answer(prompt.items(table(&[], rows).lines()).defaults(&usual).interact())?
    } else {
        let chosen: Vec<_> = (0..usual.len()).filter(|at| usual[*at]).collect();
        print(format!("\n{}", table(&["stream", "records"], rows.take(chosen.len()))))?;
        let others: Vec<_> = readable[chosen.len()..].iter().map(|stream| stream.name.as_str()).collect();
        if !others.is_empty() {
            print(format!("\nAlso readable, for --objects: {}", others.join(", ")))?;
        }
        chosen
    };
    if chosen.is_empty() {
        let hint =
            "Choose a stream. If none is offered, grant the token a read scope such as crm.objects.contacts.read.";
        return Err(Error::failed("there is nothing to read").hint(hint));
    }
    Ok(chosen.into_iter().map(|at| readable[at].name.clone()).collect())
}

fn choose_target() -> Result<String> {
    let kinds = Select::new().with_prompt("Where should the tables go?").items(TARGETS.map(|(kind, _)| kind));
    let (_, example) = TARGETS[answer(kinds.default(0).interact())?];
    let valid = |url: &String| check_target(url).map_err(|error| error.to_string());
    answer(
        Input::new().with_prompt("URL").with_initial_text(example).validate_with(valid).report(false).interact_text(),
    )
}

fn check_target(url: &str) -> Result<()> {
    match ConnectionSettings::new(url).endpoint(".".as_ref())?.system {
        System::Http => Err(Error::settings("an HTTP target takes events, not tables, and must name its streams")
            .hint("Choose a table target here, and add the HTTP target to the file afterwards.")),
        _ => Ok(()),
    }
}

fn may_hold_secret(url: &str) -> bool {
    let user = url.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
    user.is_some_and(|(user, _)| user.contains(':')) || url.contains('?')
}

/// A TOML string that the loader reads back as the same text.
fn quoted(text: &str) -> String {
    toml::Value::from(text.replace("${", "$${")).to_string()
}

fn compose(args: &Args, account: Option<&str>) -> String {
    let mut lines = vec![
        "# Spoke's settings. `spoke check` tests them, and `spoke schema --markdown` lists every key.\n".to_owned(),
        format!("name = {}  # the prefix of topics\n\n[hubspot]", quoted(&args.name)),
        match &args.token_file {
            Some(file) => format!("token_file = {}", quoted(&file.to_string_lossy())),
            None => format!("token = \"${{{TOKEN_VARIABLE}}}\"  # read from the environment"),
        },
    ];
    lines.extend(account.map(|id| format!("account_id = {}  # a token for any other account is refused", quoted(id))));
    lines.extend(args.base_url.as_deref().map(|url| format!("base_url = {}", quoted(url))));
    lines.push("# daily_share = 0.25  # of the account's daily API calls\n".to_owned());
    lines.push(match &args.kafka {
        Some(brokers) => format!("[kafka]\nbrokers = {}\n# schema_registry = \"http://localhost:8081\"\n", quoted(brokers)),
        None => "# Without [kafka], changes go through the embedded log in .spoke.\n# [kafka]\n# brokers = \"localhost:9092\"\n".to_owned(),
    });
    if !args.objects.is_empty() {
        let objects: Vec<_> = args.objects.iter().map(|name| quoted(name.trim())).collect();
        lines.push("[reader]\n# [\"*\"] reads all that the token may, also what the account gains later.".to_owned());
        lines.push(format!("objects = [{}]\n# poll_interval = \"1m\"\n", objects.join(", ")));
    }
    lines.extend(args.target.as_deref().map(|url| match may_hold_secret(url) {
        true => format!("[targets.main]\nurl = \"${{{TARGET_VARIABLE}}}\"  # it may hold a password\n"),
        false if url.contains('@') => {
            format!("[targets.main]\nurl = {}\n# password = \"${{TARGET_PASSWORD}}\"\n", quoted(url))
        }
        false => format!("[targets.main]\nurl = {}\n", quoted(url)),
    }));
    lines.push("# A continuous query is a table that stays right through edits, merges and deletes.".to_owned());
    lines.push(
        "# [queries.deals_by_stage]\n# sql = \"select dealstage, count(*) as deals from deals group by dealstage\"\n"
            .to_owned(),
    );
    lines.join("\n")
}
