//! The faults, and how each is inflicted and ended.

use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rand::prelude::*;
use spoke_simulator::{Account, Fault, When};
use spoke_test_services::kafka::Cluster;
use spoke_test_services::{Proxy, output};
use spoke_tests::{Pipeline, Service, clock_env};

const CRASH_POINTS: [(&str, &str); 13] = [
    ("reader", "reader.before_commit"),
    ("reader", "reader.after_commit"),
    ("reader", "reader.before_periodic_commit"),
    ("reader", "reader.after_periodic_commit"),
    ("processor", "processor.before_commit"),
    ("processor", "processor.after_commit"),
    ("processor", "processor.before_cache_commit"),
    ("writer", "writer.before_commit"),
    ("writer", "writer.after_commit_before_ack"),
    ("writer", "sync.before_commit"),
    ("writer", "sync.after_commit"),
    ("writer", "sync.after_intent_before_send"),
    ("writer", "sync.after_send_before_commit"),
];

const KAFKA_CRASH_POINTS: [&str; 2] = ["log.after_send_before_commit", "log.after_commit_before_cache"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    Kill,
    CrashAtPoint,
    /// An instance is paused, its replacement starts, and it wakes.
    Zombie,
    HubSpotErrors,
    LostWriteReplies,
    TokenExpires,
    QuotaRunsOut,
    CutTarget,
    FullDisk,
    ClockOff,
    KillAndLoseVolume,
    CrashInsideTransaction,
    LoseOneBroker,
    RestartAllBrokers,
    CutKafka,
    CutRegistry,
    WriterJoinsOrLeaves,
}

use Trouble::*;

const ANYWHERE: [Trouble; 14] = [
    Kill,
    Kill,
    CrashAtPoint,
    CrashAtPoint,
    CrashAtPoint,
    CrashAtPoint,
    Zombie,
    HubSpotErrors,
    LostWriteReplies,
    TokenExpires,
    QuotaRunsOut,
    CutTarget,
    FullDisk,
    ClockOff,
];
const ON_KAFKA: [Trouble; 7] = [
    KillAndLoseVolume,
    CrashInsideTransaction,
    LoseOneBroker,
    RestartAllBrokers,
    CutKafka,
    CutRegistry,
    WriterJoinsOrLeaves,
];

pub struct Havoc<'a> {
    pub pipeline: &'a Pipeline,
    pub account: &'a Account,
    /// The reader, the processor, then the writers.
    pub services: Vec<Service<'a>>,
    /// The brokers, and the way to the registry.
    pub kafka: Option<(Cluster, Proxy)>,
    pub to_target: Proxy,
    pub random: StdRng,
}

impl Havoc<'_> {
    /// Every kind at least once, and at least `least` in all, shuffled.
    pub fn deck(&mut self, least: usize) -> Vec<Trouble> {
        let kinds = [&ANYWHERE[..], if self.kafka.is_some() { &ON_KAFKA } else { &[] }].concat();
        let mut deck: Vec<Trouble> = kinds.iter().copied().cycle().take(least.max(kinds.len())).collect();
        deck.shuffle(&mut self.random);
        deck
    }

    pub fn inflict(&mut self, trouble: Trouble) {
        let victim = self.random.random_range(0..self.services.len());
        println!("{trouble:?} ({})", self.services[victim].stage());
        match trouble {
            Kill => self.services[victim].restart(),
            KillAndLoseVolume => {
                self.services[victim].lose_volume();
                self.services[victim].restart();
            }
            CrashAtPoint => {
                let (stage, point) = *CRASH_POINTS.choose(&mut self.random).unwrap();
                self.crash(self.services.iter().position(|service| service.stage() == stage).unwrap(), point);
            }
            CrashInsideTransaction => {
                let point = KAFKA_CRASH_POINTS.choose(&mut self.random).unwrap();
                self.crash(victim % 2, point);
            }
            Zombie => self.zombie(victim),
            HubSpotErrors => {
                let statuses = [429, 423, 477, 502, 503, 520].map(Fault::Status);
                for fault in statuses.into_iter().chain([Fault::Hang, Fault::Disconnect, Fault::HalfBody]) {
                    self.account.inject(fault, When::next(1).after(self.random.random_range(0..10)));
                }
            }
            LostWriteReplies => {
                for fault in [Fault::LostReply, Fault::HalfBody, Fault::StatusAfterEffect(502)] {
                    self.account.inject(fault, When::next(1).writes());
                }
            }
            TokenExpires => self.account.expire_access_tokens(),
            QuotaRunsOut => {
                self.account.exhaust_daily_quota();
                self.carry_on();
                self.account
                    .advance(Duration::from_millis((self.account.next_midnight() - self.account.now()) as u64 + 1));
            }
            FullDisk => {
                self.revive_all();
                self.limit_file_size(victim, "0");
                self.carry_on();
                self.limit_file_size(victim, "unlimited");
            }
            ClockOff => {
                self.services[victim].env = clock_env(if self.random.random() { 600 } else { -600 }, 1);
                self.services[victim].restart();
            }
            CutTarget => self.for_a_while(|havoc| havoc.to_target.cut(), |havoc| havoc.to_target.mend()),
            CutKafka => self.for_a_while(|havoc| havoc.cluster().cut(), |havoc| havoc.cluster().mend()),
            CutRegistry => {
                self.kafka.as_ref().unwrap().1.cut();
                // Only a new schema needs the registry.
                let name = spoke_test_services::unique_name("added").replace('-', "_");
                self.account
                    .add_property("deals", spoke_simulator::Property::new(&name, spoke_simulator::Kind::String));
                self.services[0].restart();
                self.carry_on();
                self.kafka.as_ref().unwrap().1.mend();
            }
            LoseOneBroker => {
                self.for_a_while(|havoc| havoc.cluster().kill(victim % 3), |havoc| havoc.cluster().revive())
            }
            RestartAllBrokers => {
                (0..3).for_each(|broker| self.cluster().kill(broker));
                self.cluster().revive();
            }
            WriterJoinsOrLeaves if self.services.len() > 4 => drop(self.services.remove(2).stop()),
            WriterJoinsOrLeaves => self.services.push(Service::start(self.pipeline, "writer")),
        }
        self.carry_on();
    }

    pub fn revive_all(&mut self) {
        self.services.iter_mut().for_each(|service| _ = service.revive());
    }

    /// Lets the system run for a random while, restarting whatever ends.
    fn carry_on(&mut self) {
        let until = Instant::now() + Duration::from_millis(self.random.random_range(500..2_500));
        while Instant::now() < until {
            std::thread::sleep(Duration::from_millis(250));
            self.revive_all();
        }
    }

    fn for_a_while(&mut self, begin: impl FnOnce(&mut Self), end: impl FnOnce(&mut Self)) {
        begin(self);
        self.carry_on();
        end(self);
    }

    fn cluster(&mut self) -> &mut Cluster {
        &mut self.kafka.as_mut().unwrap().0
    }

    /// A point that is not reached in a few seconds stays armed, and fires among later faults.
    fn crash(&mut self, victim: usize, point: &str) {
        let setting = format!("{point}:{}", self.random.random_range(1..4));
        self.services[victim].restart_with(&[("SPOKE_CRASH_AT", &setting)]);
        let until = Instant::now() + Duration::from_secs(3);
        while Instant::now() < until && !self.services[victim].revive() {
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// On Kafka the replacement takes over, and the old one must write nothing more. Embedded, the old one still holds
    /// the folder's lock, so it is the replacement that must give way.
    fn zombie(&mut self, victim: usize) {
        self.services[victim].process.signal(Signal::SIGSTOP);
        let replacement = Service::start(self.pipeline, self.services[victim].stage());
        let mut zombie = std::mem::replace(&mut self.services[victim], replacement);
        self.carry_on();
        self.carry_on();
        zombie.process.signal(Signal::SIGCONT);
        self.carry_on();
    }

    fn limit_file_size(&mut self, victim: usize, bytes: &str) {
        let process = &mut self.services[victim].process;
        if process.exited().is_none() {
            output(Command::new("prlimit").arg(format!("--pid={}", process.id())).arg(format!("--fsize={bytes}:")));
        }
    }
}
