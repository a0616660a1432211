//! The objects, links and histories of one selection, wired together, with their jobs.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use spoke_proto::status::Phase;
use spoke_proto::{Result, Schema};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::Mode;
use crate::follow::links::Links;
use crate::follow::{Follower, Subject, history};
use crate::job::{Health, Job, Work};
use crate::object::Object;
use crate::select::{ChosenLink, ChosenObject, Selection};
use crate::services::Services;
use crate::state::keys::Note;
use crate::state::records::{Dependents, subject};
use crate::state::{Ledger, lag};

const FOLLOW_EVERY: Duration = Duration::from_millis(500);

struct Team {
    start: Arc<Job>,
    /// In the order in which one pass takes them.
    rounds: [Arc<Job>; 3],
    followers: Vec<Arc<Job>>,
}

pub struct Crew {
    pub selection: Selection,
    pub objects: Vec<Arc<Object>>,
    pub followers: Vec<Arc<Follower>>,
    teams: Vec<Team>,
}

impl Crew {
    pub async fn assemble(services: &Arc<Services>, selection: Selection) -> Result<Self> {
        let link = |chosen: &ChosenLink| {
            let layout = Arc::new(Schema::link(&chosen.from.name, &chosen.to.name));
            let to = selection.object(&chosen.to.name);
            let (reads_to, polls_to) = (to.is_some(), to.is_some_and(|to| to.mode != Mode::Initial));
            (Links { chosen: chosen.clone(), layout, reads_to, polls_to }, Arc::new(Notify::new()))
        };
        let links: Vec<_> = selection.links.iter().map(link).collect();
        let mut crew = Self { objects: Vec::new(), followers: Vec::new(), teams: Vec::new(), selection };
        for chosen in crew.selection.objects.clone() {
            if chosen.history_stream().is_none() {
                forget_history_pass(services, &chosen).await?;
            }
            crew.add(services, chosen, &links);
        }
        let followed = crew.streams().map(str::to_owned).collect();
        services.store.with(move |ledger| lag::give_up_others(ledger, &followed)).await?;
        // An earlier crew's problems are for the new jobs to find again.
        crew.streams().for_each(|stream| services.ctx.board.healed(&subject(stream)));
        for (stream, error) in &crew.selection.unreachable {
            services.status(stream, |status| status.phase = Phase::Failing);
            services.ctx.board.problem(&subject(stream), error);
        }
        Ok(crew)
    }

    fn add(&mut self, services: &Arc<Services>, chosen: ChosenObject, links: &[(Links, Arc<Notify>)]) {
        let from: Vec<_> = links.iter().filter(|(links, _)| links.chosen.from == chosen.kind).collect();
        let to: Vec<_> = links.iter().filter(|(links, _)| links.chosen.to == chosen.kind).collect();
        let layouts = |links: &[&(Links, _)]| links.iter().map(|(links, _)| links.layout.clone()).collect();
        let history = chosen.history_stream().map(|stream| (stream, Arc::new(Notify::new())));
        let dependents =
            Dependents { links_from: layouts(&from), links_to: layouts(&to), history: chosen.history_stream() };
        let bells = from.iter().chain(&to).map(|(_, bell)| bell).chain(history.iter().map(|(_, bell)| bell));
        services.status(chosen.name(), |_| ());
        let object = Arc::new(Object::new(chosen, services.clone(), dependents, bells.cloned().collect()));

        let links =
            from.into_iter().cloned().map(|(links, bell)| (links.layout.clone(), Subject::Links(links.into()), bell));
        let history = history.map(|(stream, bell)| (Arc::new(history::layout(&stream)), Subject::History, bell));
        let follower = |(layout, subject, bell)| Arc::new(Follower::new(object.clone(), layout, subject, bell));
        let followers: Vec<_> = links.chain(history).map(follower).collect();
        let follow = |follower: &Arc<Follower>| Job::new(&object, Work::Follow(follower.clone()), &Health::default());
        let health = Health::default();
        self.teams.push(Team {
            start: Job::new(&object, Work::Start, &health),
            rounds: [Work::Poll, Work::Audit, Work::Sweep].map(|work| Job::new(&object, work, &health)),
            followers: followers.iter().map(follow).collect(),
        });
        self.followers.extend(followers);
        self.objects.push(object);
    }

    pub fn streams(&self) -> impl Iterator<Item = &str> {
        self.objects.iter().map(|object| object.name()).chain(self.followers.iter().map(|follower| follower.name()))
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.teams.iter().flat_map(|team| [&team.start].into_iter().chain(&team.rounds).chain(&team.followers))
    }

    /// Does all that is due, once.
    pub async fn catch_up(&self) -> Result<()> {
        try_join_all(self.teams.iter().map(Team::catch_up)).await?;
        // What any object's poll found may have queued links of another's.
        try_join_all(self.teams.iter().map(Team::follow)).await.map(drop)
    }

    /// The first failure that should make a `run --once` fail.
    pub fn verdict(&self) -> Result<()> {
        match self.selection.unreachable.first() {
            Some((stream, error)) => Err(error.clone().during(format!("could not read {stream}"))),
            None => self.jobs().try_for_each(|job| job.verdict()),
        }
    }
}

impl Team {
    async fn catch_up(&self) -> Result<()> {
        let started = CancellationToken::new();
        let rounds = async {
            self.start.turn().await?;
            started.cancel();
            for job in &self.rounds {
                job.turn().await?;
            }
            Ok(())
        };
        // Links load beside a long load, and do not wait for the first poll.
        let follow = async {
            while tokio::time::timeout(FOLLOW_EVERY, started.cancelled()).await.is_err() {
                self.follow().await?;
            }
            self.follow().await
        };
        futures::try_join!(rounds, follow).map(drop)
    }

    async fn follow(&self) -> Result<()> {
        try_join_all(self.followers.iter().map(|job| job.turn())).await.map(drop)
    }
}

/// Changes go unqueued while history is off, so it must load again if it is turned back on.
async fn forget_history_pass(services: &Services, object: &ChosenObject) -> Result<()> {
    let key = Note::Pass.key(&object.history_name());
    let forget = move |ledger: &mut Ledger| {
        if ledger.get::<()>(&key)?.is_some() {
            ledger.delete(key);
        }
        Ok(())
    };
    services.store.with(forget).await
}
