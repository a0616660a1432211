//! HubSpot's HTTP API over the account, free of I/O.

mod account;
mod associations;
mod call;
pub(crate) mod control;
mod events;
mod filter;
mod lists;
mod oauth;
mod properties;
mod read;
mod render;
mod reply;
mod routes;
mod search;
mod streams;
mod validate;
mod write;

pub(crate) use call::Call;
pub(crate) use reply::Reply;

use crate::quota::too_many;
use crate::refusal::Refusal;
use crate::world::World;
use crate::{Fault, Lane};

/// The length of `https://api.hubapi.com`, which counts towards the limit on a URL.
const ORIGIN_LENGTH: usize = 22;

/// The reply to a call, or `None` if a fault takes it away.
pub(crate) fn answer(world: &mut World, call: &mut Call, fault: Option<Fault>) -> Option<Reply> {
    let correlation = world.dice.uuid();
    let lane = call.route.endpoint.lane();
    let refuse = |refusal| Reply::refusal(refusal, &correlation);
    if fault == Some(Fault::ExpireToken) {
        world.auth.expire_access_tokens(world.crm.now);
    }
    let reply = match fault {
        Some(Fault::Hang | Fault::Disconnect) => return None,
        Some(Fault::Status(477)) => refuse(injected(477, lane)).header("retry-after", 1),
        Some(Fault::Status(status)) => refuse(injected(status, lane)),
        Some(Fault::RetryAfter(status, seconds)) => refuse(injected(status, lane)).header("retry-after", seconds),
        Some(Fault::DailyLimit) => refuse(too_many("DAILY")),
        _ => admit_and_handle(world, call, refuse),
    };
    let reply = match fault {
        Some(Fault::LostReply) => return None,
        Some(Fault::StatusAfterEffect(status)) => refuse(injected(status, lane)),
        _ => reply,
    };
    Some(reply.header("x-hubspot-correlation-id", &correlation))
}

fn injected(status: u16, lane: Lane) -> Refusal {
    match status {
        401 => Refusal::new(401, "INVALID_AUTHENTICATION", "Authentication credentials not found."),
        423 => Refusal::new(423, "LOCKED", "The records are locked. Wait two seconds."),
        429 => too_many(if lane == Lane::Search { "SECONDLY" } else { "TEN_SECONDLY_ROLLING" }),
        477 => Refusal::bare(477, "The account is being moved to another data centre."),
        404 | 414 | 500.. => Refusal::html(status),
        _ => Refusal::bare(status, "The request was refused."),
    }
}

fn admit_and_handle(world: &mut World, call: &mut Call, refuse: impl Fn(Refusal) -> Reply) -> Reply {
    let (switches, lane) = (world.crm.switches, call.route.endpoint.lane());
    if ORIGIN_LENGTH + call.url_length > if switches.short_url_limit { 8000 } else { 16_200 } {
        return refuse(Refusal::html(414));
    }
    let Some(handler) = call.route.handler.filter(|_| !(call.route.superseded && switches.numbered_paths_retired))
    else {
        return refuse(Refusal::html(if call.route.wrong_method { 405 } else { 404 }));
    };
    if lane == Lane::OAuth {
        return handler(world, call).unwrap_or_else(refuse);
    }
    match world.auth.identify(call.authorization, world.crm.now) {
        Ok(caller) => call.caller = caller,
        Err(refusal) => return refuse(refusal).header("x-hubspot-auth-failure", "401 Unauthorized"),
    }
    let mut reply = match world.quota.admit(lane, &world.crm.clock, switches.lanes_share_limits) {
        Ok(()) => handler(world, call).unwrap_or_else(refuse),
        Err((refusal, wait)) if switches.retry_after_on_429 => {
            refuse(refusal).header("retry-after", wait.as_secs() + 1)
        }
        Err((refusal, _)) => refuse(refusal),
    };
    reply.headers.extend(world.quota.headers(lane, switches.lanes_share_limits, call.caller.oauth));
    reply
}
