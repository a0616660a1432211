//! `check`. It goes on past a failure, to show all of them at once.

pub mod survey;

use spoke_hubspot::Client;
use spoke_log::kafka;
use spoke_proto::names::{did_you_mean, is_wildcard};
use spoke_proto::{Error, ErrorKind, Result, Schema};
use spoke_reader::{Plan, PlannedStream};
use spoke_writer::sync;

use self::survey::Survey;
use crate::app::App;
use crate::output::{Exit, count, counted, describe, note, print, table};
use crate::pipeline::{Pipeline, loops};
use crate::settings::Settings;

#[derive(Default)]
struct Report {
    lines: Vec<[String; 3]>,
    failures: Vec<Error>,
}

impl Report {
    fn line(&mut self, verdict: &str, subject: &str, text: String) {
        self.lines.push([verdict.to_owned(), subject.to_owned(), text]);
    }

    fn judge<T>(&mut self, subject: &str, outcome: Result<T>, describe: impl FnOnce(&T) -> String) -> Option<T> {
        match &outcome {
            Ok(value) => self.line("ok", subject, describe(value)),
            Err(error) => self.fail(subject, error),
        }
        outcome.ok()
    }

    fn fail(&mut self, subject: &str, error: &Error) {
        self.line("FAILED", subject, "see below".to_owned());
        self.failures.push(Error { message: format!("{subject}: {}", error.message), ..error.clone() });
    }
}

pub fn run(app: &App) -> Result<Exit> {
    let settings = &app.settings()?;
    // Every section is read before anything is called, so that a missing variable is the first thing heard of.
    let (reader, syncs, _) = (settings.reader()?, settings.syncs()?, (settings.kafka()?, settings.queries()?));
    let (targets, _) = (settings.targets()?, settings.models()?);
    let client = (reader.is_some() || !syncs.is_empty()).then(|| app.client(settings, true)).transpose()?;

    let mut report = Report::default();
    let (pipeline, published) = check_log(app, settings, &mut report).unzip();
    let client = client.filter(|client| {
        let account = app.wait(client.account()).and_then(|account| {
            pipeline.iter().try_for_each(|pipeline| spoke_reader::check_account(&*pipeline.log, &account))?;
            Ok(account)
        });
        let account = report.judge("hubspot", account, |account| {
            let kind = account.account_type.as_ref().map(|kind| format!(" ({})", kind.to_lowercase()));
            format!("account {}{}", account.id, kind.unwrap_or_default())
        });
        account.is_some()
    });
    let published = published.unwrap_or_default();
    let survey = Survey::take(app, settings, client.as_ref(), published.clone())?;
    let plan = survey.plan.as_ref().and_then(|plan| check_reader(plan, &mut report));
    // Without HubSpot's columns, every query and target that names one of its streams would fail for that alone.
    let complete = reader.is_none() || plan.is_some();
    check_streams(&survey, &published, complete, &mut report);
    let layouts: Vec<Schema> = survey.layouts.values().cloned().collect();
    for (name, target) in &targets {
        let subject = format!("targets.{name}");
        let checked = spoke_writer::check_target(&settings.name, name, target, &settings.base_dir, &layouts);
        let named = target.streams.iter().filter(|stream| complete && !is_wildcard(stream));
        let checked = named.into_iter().try_for_each(|stream| require_stream(settings, &survey, stream)).and(checked);
        report.judge(&subject, checked, |found| {
            format!("{} ({}), {}", found.address, found.server, counted(found.streams.len() as u64, "stream"))
        });
    }
    client.iter().for_each(|client| check_syncs(app, client, &syncs, &survey, &mut report));
    if let Err(error) = loops::refuse(&syncs, &settings.queries()?, &layouts) {
        report.fail("syncs", &error);
    }

    print(table(&[], report.lines))?;
    if let Some((plan, client)) = plan.zip(client.as_ref()) {
        print(format!("\n{}\n\n{}", streams_table(plan), cost(plan, client)))?;
    }
    if report.failures.is_empty() {
        let next = if syncs.is_empty() { "spoke run" } else { "spoke run --once --dry-run" };
        return print(format!("\nAll is well. Next: {next}")).map(|_| Exit::Done);
    }
    report.failures.iter().for_each(|error| note(format!("\n{}", describe(error))));
    Ok(if report.failures.iter().any(|error| error.is(ErrorKind::Settings)) { Exit::BadSettings } else { Exit::Failed })
}

/// Returns the pipeline and the streams that its log holds.
fn check_log(app: &App, settings: &Settings, report: &mut Report) -> Option<(Pipeline, Vec<Schema>)> {
    let opened = Pipeline::look(app, settings).and_then(|pipeline| {
        pipeline.kafka().map_or(Ok(()), kafka::check_registry)?;
        pipeline.streams().map(|streams| (pipeline, streams))
    });
    report.judge("log", opened, |(pipeline, streams)| {
        let place = if pipeline.kafka().is_some() {
            "Kafka".to_owned()
        } else {
            format!("embedded, in .spoke/{}", settings.name)
        };
        if streams.is_empty() {
            format!("{place}, empty")
        } else {
            format!("{place}, {}", counted(streams.len() as u64, "stream"))
        }
    })
}

fn check_reader<'a>(plan: &'a Result<Plan>, report: &mut Report) -> Option<&'a Plan> {
    let plan = report.judge("reader", plan.as_ref().map_err(Error::clone), |plan| {
        let (read, passed): (Vec<_>, Vec<_>) = plan.streams.iter().partition(|stream| stream.problem.is_none());
        let read = counted(read.len() as u64, "stream");
        match passed.iter().filter(|stream| !stream.named).count() {
            0 => read,
            passed => format!("{read}; the token may not read {passed} more"),
        }
    })?;
    for stream in plan.streams.iter().filter(|stream| stream.named) {
        stream.problem.iter().for_each(|problem| report.fail(&format!("reader.{}", stream.name), problem));
    }
    Some(plan)
}

fn check_streams(survey: &Survey, published: &[Schema], complete: bool, report: &mut Report) {
    let shape = |layout: &Schema| {
        let key: Vec<_> = layout.key.iter().map(|at| layout.columns[*at].name.as_str()).collect();
        if key.is_empty() { "one row".to_owned() } else { format!("keyed by {}", key.join(", ")) }
    };
    for (name, layout) in &survey.models {
        report.judge(&format!("models.{name}"), layout.clone(), |layout| {
            format!("{}, {}", counted((layout.columns.len() - Schema::FIRST_COLUMN) as u64, "column"), shape(layout))
        });
    }
    for (name, query) in &survey.queries {
        let subject = format!("queries.{name}");
        match query {
            Ok(query) => {
                report.line("ok", &subject, format!("{}; {}", query.mode, shape(&query.layout)));
                let earlier = published.iter().filter(|schema| schema.stream == *name);
                for retyped in earlier.flat_map(|schema| spoke_processor::retyped_columns(schema, &query.layout)) {
                    report.line("note", &subject, retyped);
                }
            }
            Err(_) if !complete => report.line("skipped", &subject, "it needs HubSpot's columns".to_owned()),
            Err(error) => report.fail(&subject, error),
        }
    }
}

fn require_stream(settings: &Settings, survey: &Survey, stream: &str) -> Result<()> {
    let stream = stream.to_lowercase();
    let planned = survey.plan.iter().flatten().flat_map(|plan| &plan.streams).map(|planned| planned.name.as_str());
    let own = [settings.names("models"), settings.names("queries")].concat();
    let known: Vec<_> = survey.layouts.keys().map(String::as_str).chain(planned).chain(own).collect();
    if known.contains(&stream.as_str()) || crate::settings::names::is_replies(settings, &stream) {
        return Ok(());
    }
    let error = Error::settings(format!("nothing makes a stream \"{stream}\"{}", did_you_mean(&stream, known)));
    Err(error.hint("Correct `streams`, or add the stream to `objects` under [reader]."))
}

fn check_syncs(app: &App, client: &Client, syncs: &sync::Syncs, survey: &Survey, report: &mut Report) {
    for (name, settings) in syncs {
        let subject = format!("syncs.{name}");
        let checked = app.wait(sync::check(client, name, settings, survey.layouts.get(&settings.from), None));
        let Some(checked) = report.judge(&subject, checked, |found| {
            format!(
                "from {}, it {}; {} calls per 100,000 new rows",
                settings.from,
                found.destination,
                count(found.calls_per_100k)
            )
        }) else {
            continue;
        };
        checked.warnings.into_iter().for_each(|warning| report.line("note", &subject, warning));
    }
}

fn streams_table(plan: &Plan) -> String {
    let row = |stream: &PlannedStream| {
        let how = if stream.read_whole { "read whole each time" } else { "" };
        let rows = stream.rows.map(count).unwrap_or_default();
        [stream.name.clone(), rows, count(stream.load_calls), count(stream.daily_calls), how.to_owned()]
    };
    let readable = plan.streams.iter().filter(|stream| stream.problem.is_none());
    table(&["stream", "rows", "calls to load", "calls a day", ""], readable.map(row))
}

/// What the plan costs, against the day's share.
pub fn cost(plan: &Plan, client: &Client) -> String {
    let (load, daily, allowed) = (plan.load_calls(), plan.daily_calls(), client.budget().allowed);
    let mut text = format!(
        "The load will cost about {} API calls, and a day about {}. Spoke's share is {} a day.",
        count(load),
        count(daily),
        count(allowed)
    );
    if load > allowed {
        text += &format!(
            "\nThe load will take {} days. Raise hubspot.daily_share to finish sooner.",
            load.div_ceil(allowed.max(1))
        );
    }
    if daily > allowed {
        text += "\nTo stay within it, sweeps and then polls will slow down. Read fewer streams, or raise hubspot.daily_share.";
    }
    text
}
