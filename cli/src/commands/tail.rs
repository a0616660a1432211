//! `tail`.

use std::collections::BTreeMap;
use std::time::Duration;

use spoke_log::{Catalog, Change, Message, read};
use spoke_proto::Result;
use spoke_proto::codec::EventFormat;

use crate::app::App;
use crate::output::{Exit, print};
use crate::pipeline::Pipeline;

/// An event may take this many offsets, with its tombstone and the marker of its commit.
const OFFSETS_PER_EVENT: i64 = 3;

#[derive(clap::Args)]
pub struct Args {
    /// An object, link, listing, query or model, or `rejects`
    stream: String,
    /// Begin with this many past events
    #[arg(short = 'n', long, default_value_t = 10, value_name = "COUNT")]
    last: u16,
    /// Begin with every event that the topic holds
    #[arg(long, conflicts_with = "last")]
    from_beginning: bool,
    /// Exit at the end of the topic, and do not wait for more
    #[arg(long)]
    no_follow: bool,
    /// Exit after this many events
    #[arg(long, value_name = "COUNT")]
    limit: Option<u64>,
}

struct Printer {
    catalog: Catalog,
    stream: String,
    left: u64,
    exit: Exit,
}

impl Printer {
    /// The event's version and its line. A message that is not Spoke's is reported and passed over.
    fn line(&mut self, message: &Message) -> Option<(i64, String)> {
        match self.catalog.decode(message) {
            Ok(Change::Event(event)) => {
                let json = self.catalog.get(&self.stream)?.encode(EventFormat::Json, &event);
                Some((event.version, String::from_utf8_lossy(&json).into_owned()))
            }
            Ok(Change::Tombstone { .. }) => None,
            Err(error) => {
                tracing::error!("{error}");
                self.exit = Exit::Failed;
                None
            }
        }
    }

    fn print(&mut self, line: String) -> Result<()> {
        if self.left > 0 {
            self.left = if print(line)? { self.left - 1 } else { 0 };
        }
        Ok(())
    }
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    let pipeline = Pipeline::existing(app, &app.settings()?)?;
    let (catalog, stream) = (pipeline.catalog()?, args.stream.to_lowercase());
    catalog.require(&stream)?;
    let topic = [pipeline.topics.prefixed(&stream)];
    let mut printer = Printer { catalog, stream, left: args.limit.unwrap_or(u64::MAX), exit: Exit::Done };
    let (mut from, ends) = (read::starts(&*pipeline.log, &topic)?, read::ends(&*pipeline.log, &topic)?);
    if !args.from_beginning {
        for (partition, start) in &mut from {
            *start = (*start).max(ends.get(partition).unwrap_or(&0) - i64::from(args.last) * OFFSETS_PER_EVENT);
        }
    }
    let mut consumer = pipeline.log.consume(&from)?;
    if !args.from_beginning {
        // Versions give one order across partitions.
        let mut latest = BTreeMap::new();
        read::until(&mut *consumer, &ends, |message| {
            latest.extend(printer.line(&message).map(|(version, line)| ((version, message.key), line)));
            if latest.len() > args.last.into() {
                latest.pop_first();
            }
            Ok(())
        })?;
        latest.into_values().try_for_each(|line| printer.print(line))?;
    }
    app.stop_on_signal()?;
    while printer.left > 0
        && !app.stop.is_cancelled()
        && !(args.no_follow && read::reached(&consumer.positions(), &ends))
    {
        for message in consumer.poll(Duration::from_millis(200))? {
            printer.line(&message).map_or(Ok(()), |(_, line)| printer.print(line))?;
        }
    }
    Ok(printer.exit)
}
