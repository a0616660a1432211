//! One try at a call, and what its reply teaches about the clock and the limits.

use std::sync::Arc;
use std::time::Duration;

use reqwest::header::AUTHORIZATION;
use spoke_proto::{Error, ErrorKind, Result};

use super::{Shared, TEN_SECONDS};
use crate::auth::{Remedy, Token};
use crate::budget::{Counter, Spent};
use crate::lane::{Lane, Permit};
use crate::paths::{self, LaneKind};
use crate::transport::Reply;
use crate::{Account, ApiError, Outcome, Purpose, Request};

const LOCK_PAUSE: Duration = Duration::from_secs(2);
const RATE_LIMIT_PAUSE: Duration = Duration::from_secs(1);

/// Why a try gave no outcome. After all but `Final`, the call is safe to make again.
pub(super) enum Setback {
    Final(Error),
    Passing {
        error: Error,
        at_least: Duration,
    },
    /// The token was refused, and there is a new one.
    Renewed(Error),
    Spent(Spent),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        match error.kind {
            ErrorKind::Transient => Self::Passing { error, at_least: Duration::ZERO },
            _ => Self::Final(error),
        }
    }
}

type Try<T> = Result<Outcome<T>, Setback>;

/// After a fault that leaves open whether HubSpot carried the call out.
fn unclear<T>(request: &Request, error: Error, at_least: Duration) -> Try<T> {
    if !request.repeatable {
        Ok(Outcome::Unclear(error.during(format!("{request} may or may not have been carried out"))))
    } else if error.is(ErrorKind::Transient) {
        Err(Setback::Passing { error: error.during(format!("{request} failed")), at_least })
    } else {
        Err(Setback::Final(error))
    }
}

impl Shared {
    pub(super) async fn attempt<T>(
        &self,
        purpose: Purpose,
        request: &Request,
        parse: &impl Fn(&str) -> serde_json::Result<T>,
    ) -> Try<T> {
        let token = self.identified_token().await?;
        self.check_budget(purpose, request)?;
        self.exchange(purpose, request, &token, parse).await
    }

    /// A token that is known to be for this pipeline's account. A replaced one might be for another.
    pub(super) async fn identified_token(&self) -> Result<Arc<Token>, Setback> {
        let token = self.unless_stopped(self.credentials.token()).await.map_err(Setback::Final)??;
        let identify = || async {
            let request = Request::get(paths::ACCOUNT, &[]).scope("oauth");
            let parse = |body: &str| serde_json::from_str::<Account>(body);
            let account = self.exchange(Purpose::Metadata, &request, &token, &parse).await?.into_result();
            let account = account.map_err(|error| Error {
                kind: ErrorKind::Failed,
                ..error.during("could not read the account's details").hint("Check hubspot.base_url.")
            })?;
            let known = self.account.get().map(|known| &known.id);
            if let Some(expected) = self.settings.account_id.as_ref().or(known) {
                account.must_be(expected)?;
            }
            self.account.get_or_init(|| {
                self.budget.lock().set_zone(account.zone(), self.clock.now_ms());
                account
            });
            Ok::<_, Setback>(())
        };
        token.identified.get_or_try_init(identify).await?;
        Ok(token)
    }

    /// The account's details are always worth their one call: without them, not even midnight is known.
    fn check_budget(&self, purpose: Purpose, request: &Request) -> Result<(), Setback> {
        if request.endpoint == paths::ACCOUNT {
            return Ok(());
        }
        self.budget.lock().check(purpose, self.clock.now_ms()).map_err(Setback::Spent)
    }

    async fn exchange<T>(
        &self,
        purpose: Purpose,
        request: &Request,
        token: &Arc<Token>,
        parse: &impl Fn(&str) -> serde_json::Result<T>,
    ) -> Try<T> {
        let lane = request.endpoint.lane;
        let permits = self.unless_stopped(self.enter(purpose, lane)).await.map_err(Setback::Final)?;
        // Again, since the calls ahead in the queue may have taken the last of it.
        self.check_budget(purpose, request)?;
        self.budget.lock().charge(purpose, lane);
        let send = async {
            let sent = self.transport.send(self.transport.prepare(request).header(AUTHORIZATION, &token.header)).await;
            self.budget.lock().count_answer(lane, sent.as_ref().ok().map(Reply::status));
            let reply = match sent {
                Ok(reply) => reply,
                Err(lost) if lost.unsent => return Err(lost.error.into()),
                Err(lost) => return unclear(request, lost.error, Duration::ZERO),
            };
            self.observe(&reply, lane, permits);
            tracing::Span::current().record("status", reply.status());
            if !(200..300).contains(&reply.status()) {
                return self.judge(request, token, reply).await;
            }
            match reply.body().await.and_then(|body| body.parse(parse)) {
                Ok(value) => Ok(Outcome::Done(value)),
                Err(error) => unclear(request, error, Duration::ZERO),
            }
        };
        if request.repeatable { self.unless_stopped(send).await.map_err(Setback::Final)? } else { send.await }
    }

    async fn judge<T>(&self, request: &Request, token: &Arc<Token>, reply: Reply) -> Try<T> {
        let (status, at_least) = (reply.status(), reply.retry_after().unwrap_or_default());
        let body = reply.body().await.and_then(|body| body.parse(|text| serde_json::from_str::<ApiError>(text)));
        let body = body.unwrap_or_default();
        let summary = body.summary(status, request);
        let passing = |at_least| {
            let error = Error::transient(format!("{request} was put off")).detail(&summary);
            Err(Setback::Passing { error, at_least })
        };
        match status {
            300..=399 => Err(Setback::Final(
                Error::failed(format!("{request} was redirected, and Spoke sends its token to base_url only"))
                    .hint("Set hubspot.base_url to the API's own address."),
            )),
            401 => {
                let hint = self.credentials.remedy_hint();
                let error = Error::failed("HubSpot refused the token").detail(&summary).hint(hint);
                Err(match self.credentials.refused(token).await {
                    Remedy::Renewed => Setback::Renewed(error),
                    Remedy::AwaitFile if self.account.get().is_some() => Setback::Passing { error, at_least },
                    Remedy::AwaitFile | Remedy::None => Setback::Final(error),
                })
            }
            403 => Err(Setback::Final(body.forbidden(request))),
            423 => passing(at_least.max(LOCK_PAUSE)),
            429 if body.policy_name.as_deref() == Some("DAILY") => Err(Setback::Spent(self.daily_limit_reached())),
            429 => {
                let ten_secondly = body.policy_name.as_deref() == Some("TEN_SECONDLY_ROLLING");
                let own = self.own_lane(request.endpoint.lane);
                let lane = own.filter(|_| !ten_secondly || request.endpoint.lane == LaneKind::Associations);
                lane.unwrap_or(&self.general).pause(at_least.clamp(RATE_LIMIT_PAUSE, TEN_SECONDS));
                passing(at_least)
            }
            477 => passing(at_least),
            408 | 500.. => {
                let hint = match status {
                    530 => "HubSpot also answers so to a malformed token. Check it.",
                    _ => "If it goes on, see status.hubspot.com.",
                };
                unclear(request, Error::transient(&summary).hint(hint), at_least)
            }
            _ => Ok(Outcome::Refused(Box::new(body.into_refusal(status, request)))),
        }
    }

    fn daily_limit_reached(&self) -> Spent {
        let now_ms = self.clock.now_ms();
        if self.account.get().is_some() {
            return self.budget.lock().refuse_today(now_ms);
        }
        // The account's zone is not known yet. Every zone's midnight falls on a quarter of an hour.
        const QUARTER_MS: i64 = 15 * 60_000;
        let error = Error::transient(crate::budget::ACCOUNT_SPENT).detail("they return at the account's midnight");
        Spent { until_ms: (now_ms / QUARTER_MS + 1) * QUARTER_MS, error }
    }

    fn own_lane(&self, lane: LaneKind) -> Option<&Lane> {
        match lane {
            LaneKind::General => None,
            LaneKind::Search => Some(&self.search),
            LaneKind::Associations => Some(&self.associations),
        }
    }

    /// Every call takes a place in the general lane, until the headers show that HubSpot does not count its kind.
    async fn enter(&self, purpose: Purpose, lane: LaneKind) -> (Permit<'_>, Option<Permit<'_>>) {
        let own = match self.own_lane(lane) {
            Some(own) => Some(own.enter(purpose, false).await),
            None => None,
        };
        (self.general.enter(purpose, own.is_some()).await, own)
    }

    fn observe(&self, reply: &Reply, lane: LaneKind, (general, _own): (Permit, Option<Permit>)) {
        self.observe_date(reply);
        let header = |name: &str| reply.number(&format!("x-hubspot-ratelimit-{name}"));
        if let (LaneKind::General, Some(max @ 1..)) = (lane, header("max")) {
            let span = header("interval-milliseconds").filter(|ms| (1..=60_000).contains(ms));
            let max = max.min(u32::MAX.into());
            self.set_limit(max as usize, span.map_or(TEN_SECONDS, Duration::from_millis));
            if let Some(remaining) = header("remaining") {
                general.report(max.saturating_sub(remaining) as usize);
            }
        }
        if let (Some(limit @ 1..), Some(remaining)) = (header("daily"), header("daily-remaining")) {
            self.budget.lock().report(lane, Counter { limit, remaining }, self.clock.now_ms());
        }
    }

    pub(super) fn observe_date(&self, reply: &Reply) {
        let leap = reply.date_ms().map(|date_ms| self.clock.observe(date_ms, reply.sent)).unwrap_or_default();
        // A smaller one may be no more than a better reading.
        if leap >= TEN_SECONDS {
            [&self.general, &self.search, &self.associations].into_iter().for_each(Lane::forget);
        }
    }

    pub(super) fn set_limit(&self, reported: usize, span: Duration) {
        let cap = self.settings.calls_per_ten_seconds.map_or(usize::MAX, |cap| cap as usize);
        self.general.set_limit(reported.min(cap), span);
        // No header gives the associations' limit. It is 100, 150 or 200 where the general one is 100, 190 or 250.
        self.associations.set_limit((reported / 19 * 15).max(reported.min(100)), span);
    }
}
