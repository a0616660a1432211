//! The reader from the opening of its state to the closing, and [`run`], which starts over after an unclear commit.

use std::sync::Arc;
use std::time::Duration;

use spoke_hubspot::{Account, Client};
use spoke_log::StageContext;
use spoke_proto::status::Phase;
use spoke_proto::{Context, Error, ErrorKind, Result};
use tokio::task::{JoinHandle, JoinSet};

use crate::commands::Commands;
use crate::cost::POLLS_PER_DEFINITIONS;
use crate::crew::Crew;
use crate::select::{Selection, may_mean_custom};
use crate::services::{Moment, Services, has_passed, slowed};
use crate::state::{Ledger, Store, keys};
use crate::{Mode, ReaderSettings, listing};

const SUBJECT: &str = "reader";
const COMMANDS_EVERY: Duration = Duration::from_millis(250);
const REOPEN_AFTER: Duration = Duration::from_secs(1);
/// How often a `run --once` opens its state again after the log failed.
const REOPENINGS_ONCE: u32 = 3;

/// Reads HubSpot into the raw topic until `ctx.stop`, or with `ctx.drain` does what is due and returns.
pub async fn run(ctx: StageContext, client: Client, settings: ReaderSettings) -> Result<()> {
    settings.validate()?;
    if !settings.enabled || settings.objects.is_empty() {
        return Ok(());
    }
    let mut reopenings = Reopenings { ctx: &ctx, client: &client, settings: &settings, count: 0 };
    let Some(reader) = reopenings.open().await? else { return Ok(()) };
    // Only now is the token known to be for the account that the state came from.
    let plan = reader.crew.selection.listing_plan(&settings);
    let listings = listing::run(ctx.clone(), client.clone(), plan);
    let objects = reopenings.keep_running(reader);
    if ctx.drain.is_cancelled() {
        let (objects, listings) = tokio::join!(objects, listings);
        objects.and(listings)
    } else {
        tokio::try_join!(objects, listings).map(drop)
    }
}

/// After a passing failure of the log, all that was derived from the state is dropped and the state is opened again.
struct Reopenings<'a> {
    ctx: &'a StageContext,
    client: &'a Client,
    settings: &'a ReaderSettings,
    count: u32,
}

impl Reopenings<'_> {
    /// `None` if told to stop.
    async fn open(&mut self) -> Result<Option<Reader>> {
        let ctx = self.ctx;
        loop {
            if let Some(Err(error)) = ctx.stop.run_until_cancelled(self.client.account()).await
                && !ctx.stop.is_cancelled()
            {
                return Err(error);
            }
            match ctx
                .stop
                .run_until_cancelled(Reader::open(ctx.clone(), self.client.clone(), self.settings.clone()))
                .await
            {
                Some(Ok(reader)) => {
                    ctx.board.healed(SUBJECT);
                    return Ok(Some(reader));
                }
                Some(Err(error)) if !ctx.stop.is_cancelled() => self.forgive(error).await?,
                _ => return Ok(None),
            }
        }
    }

    async fn keep_running(&mut self, mut reader: Reader) -> Result<()> {
        loop {
            let worked = reader.work().await;
            // When the ledger fails, jobs only see that it is closed. Its own error says why.
            match reader.close().await {
                Ok(()) => return worked,
                Err(error) => self.forgive(error).await?,
            }
            let Some(reopened) = self.open().await? else { return Ok(()) };
            reader = reopened;
        }
    }

    async fn forgive(&mut self, error: Error) -> Result<()> {
        self.count += 1;
        if !error.is(ErrorKind::Transient) || self.ctx.once && self.count > REOPENINGS_ONCE {
            return Err(error);
        }
        self.ctx.board.problem(SUBJECT, &error);
        self.ctx.stop.run_until_cancelled(tokio::time::sleep(REOPEN_AFTER)).await;
        Ok(())
    }
}

/// The reader of objects, links and history, with its state open. [`run`] drives one; so can a caller with a
/// schedule of its own.
pub struct Reader {
    services: Arc<Services>,
    settings: ReaderSettings,
    crew: Crew,
    commands: Commands,
    discovered: Moment,
    ledger: JoinHandle<Result<()>>,
}

impl Reader {
    /// Fences any other reader of the pipeline.
    pub async fn open(ctx: StageContext, client: Client, settings: ReaderSettings) -> Result<Self> {
        let account = client.account().await?;
        // Settings that are wrong must not fence a reader that works.
        let selection = Selection::discover(&client, &settings).await?;
        let (store, ledger) = Store::open(&ctx).await?;
        let services = Arc::new(Services::new(ctx, client, store, settings.load_hours.clone()));
        let opened = async {
            services.store.with(move |ledger| claim(ledger, &account)).await?;
            Ok((Commands::open(services.clone()).await?, Crew::assemble(&services, selection).await?))
        };
        match opened.await {
            Ok((commands, crew)) => Ok(Self { discovered: services.now(), services, settings, crew, commands, ledger }),
            Err(error) => Err(close(&services.store, ledger).await.err().unwrap_or(error)),
        }
    }

    /// Does all that is due by HubSpot's clock, and returns once it is committed.
    pub async fn catch_up(&mut self) -> Result<()> {
        if let Some(selection) = self.rediscover().await? {
            self.crew = Crew::assemble(&self.services, selection).await?;
        }
        self.commands.obey(&self.crew).await?;
        self.crew.catch_up().await?;
        self.commands.report_resyncs(&self.crew).await?;
        self.services.store.flush().await?;
        self.crew.verdict()
    }

    /// Commits the work in hand.
    pub async fn close(self) -> Result<()> {
        close(&self.services.store, self.ledger).await
    }

    /// Returns early if the ledger stops, and then [`Self::close`] tells why.
    async fn work(&mut self) -> Result<()> {
        let services = self.services.clone();
        let (ctx, follows_changes) = (&services.ctx, self.settings.mode != Mode::Initial);
        let work = async {
            if follows_changes && let Some(served) = ctx.drain.run_until_cancelled(self.serve()).await {
                return served;
            }
            self.catch_up().await?;
            while !ctx.drain.is_cancelled() && self.is_waiting() {
                services.load_hours_begin().await?;
                self.catch_up().await?;
            }
            Ok(())
        };
        tokio::select! {
            biased;
            () = ctx.stop.cancelled() => Ok(()),
            () = services.store.closed() => Ok(()),
            worked = work => worked,
        }
    }

    fn is_waiting(&self) -> bool {
        let status = self.services.ctx.board.snapshot();
        self.crew
            .streams()
            .any(|stream| status.sources.get(stream).is_some_and(|source| source.phase == Phase::Waiting))
    }

    async fn serve(&mut self) -> Result<()> {
        loop {
            let mut jobs = JoinSet::new();
            for job in self.crew.jobs() {
                let job = job.clone();
                jobs.spawn(async move { job.repeat().await });
            }
            let failure = async {
                while let Some(ended) = jobs.join_next().await {
                    ended.or_failed("a job of the reader stopped")??;
                }
                std::future::pending::<Result<Selection>>().await
            };
            let selection = tokio::select! {
                failed = failure => failed?,
                changed = self.attend() => changed?,
            };
            jobs.shutdown().await;
            self.crew = Crew::assemble(&self.services, selection).await?;
        }
    }

    /// Obeys commands until the account has other objects than those being read.
    async fn attend(&mut self) -> Result<Selection> {
        loop {
            match self.commands.obey(&self.crew).await {
                Ok(()) => self.services.ctx.board.healed(SUBJECT),
                Err(error) if error.is(ErrorKind::Transient) => self.services.ctx.board.problem(SUBJECT, &error),
                Err(error) => return Err(error),
            }
            if let Some(selection) = self.rediscover().await? {
                return Ok(selection);
            }
            tokio::time::sleep(COMMANDS_EVERY).await;
        }
    }

    /// Looks now and then for custom objects that have come or gone.
    async fn rediscover(&mut self) -> Result<Option<Selection>> {
        let every_ms = slowed(self.settings.poll_interval, POLLS_PER_DEFINITIONS);
        if !may_mean_custom(&self.settings) || !has_passed(self.services.ms_since(self.discovered), every_ms) {
            return Ok(None);
        }
        self.discovered = self.services.now();
        match Selection::discover(&self.services.client, &self.settings).await {
            Ok(selection) => Ok(Some(selection).filter(|selection| selection.has_news_for(&self.crew.selection))),
            // An object that the settings name has gone. Its own jobs report that, and the others go on.
            Err(error) if error.is(ErrorKind::Settings) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

async fn close(store: &Store, ledger: JoinHandle<Result<()>>) -> Result<()> {
    store.close();
    ledger.await.or_failed("the reader's state stopped")?
}

/// Ties the state to its account. Another account's records would look like a mass deletion.
fn claim(ledger: &mut Ledger, account: &Account) -> Result<()> {
    match ledger.get::<String>(keys::ACCOUNT)? {
        Some(owner) => account.must_be(&owner)?,
        None => ledger.put(keys::ACCOUNT.to_vec(), &account.id),
    }
    Ok(())
}
