//! Faults and hooks, and the choice of calls that get them.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::dice::Dice;
use crate::{Account, Endpoint, Lane};

/// Something that goes wrong with a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The call is refused with HubSpot's usual body: HTML for 5xx, and for 477 a `Retry-After` of one second.
    Status(u16),
    /// The same, with this many seconds in `Retry-After`.
    RetryAfter(u16, u64),
    /// A 429 with the `DAILY` policy. [`Account::exhaust_daily_quota`] makes that last until midnight.
    DailyLimit,
    /// The call has no effect and is never answered.
    Hang,
    /// The call has no effect and the connection is closed.
    Disconnect,
    /// The call takes effect, and its reply is held for this long.
    Delay(Duration),
    /// The call takes effect, and the connection is closed halfway through the reply.
    HalfBody,
    /// The call takes effect, and the connection is closed with no reply.
    LostReply,
    /// The call takes effect, and is answered with this status all the same.
    StatusAfterEffect(u16),
    /// Every OAuth access token expires just before the call.
    ExpireToken,
}

/// Which calls a fault or a hook applies to.
#[derive(Clone, Debug)]
pub struct When {
    endpoint: Option<Endpoint>,
    lane: Option<Lane>,
    pub(crate) object: Option<String>,
    writes: bool,
    skip: u64,
    times: u64,
    rate: f64,
}

impl When {
    /// The next `times` matching calls.
    pub fn next(times: u64) -> Self {
        Self { endpoint: None, lane: None, object: None, writes: false, skip: 0, times, rate: 1.0 }
    }

    pub fn always() -> Self {
        Self::next(u64::MAX)
    }

    /// This share of matching calls, drawn from the account's seed.
    pub fn rate(rate: f64) -> Self {
        Self { rate, ..Self::always() }
    }

    /// Lets this many matching calls pass first.
    pub fn after(self, skip: u64) -> Self {
        Self { skip, ..self }
    }

    pub fn endpoint(self, endpoint: Endpoint) -> Self {
        Self { endpoint: Some(endpoint), ..self }
    }

    pub fn lane(self, lane: Lane) -> Self {
        Self { lane: Some(lane), ..self }
    }

    pub fn object(self, object: &str) -> Self {
        Self { object: Some(object.into()), ..self }
    }

    /// Only calls that change the account.
    pub fn writes(self) -> Self {
        Self { writes: true, ..self }
    }

    fn fires(&mut self, endpoint: Endpoint, object: Option<&str>, dice: &mut Dice) -> bool {
        let matches = self.endpoint.is_none_or(|wanted| wanted == endpoint)
            && self.lane.is_none_or(|wanted| wanted == endpoint.lane())
            && self.object.as_deref().is_none_or(|wanted| Some(wanted) == object)
            && (!self.writes || endpoint.writes());
        if matches && self.skip > 0 {
            self.skip -= 1;
            return false;
        }
        let fires = matches && self.times > 0 && dice.chance(self.rate);
        self.times -= u64::from(fires);
        fires
    }
}

pub(crate) type Hook = Arc<Mutex<dyn FnMut(&Account) + Send>>;

pub(crate) enum Action {
    Fault(Fault),
    Before(Hook),
    After(Hook),
}

/// What happens to one call.
#[derive(Default)]
pub(crate) struct Plan {
    pub fault: Option<Fault>,
    pub before: Vec<Hook>,
    pub after: Vec<Hook>,
}

pub(crate) struct Faults {
    pub rules: Vec<(When, Action)>,
    pub injected: u64,
    dice: Dice,
}

impl Faults {
    pub fn new(seed: u64) -> Self {
        Self { rules: Vec::new(), injected: 0, dice: Dice::new(seed, "faults") }
    }

    /// A call gets one fault at most, so faults for the same calls take their turns in the order given.
    pub fn plan(&mut self, endpoint: Endpoint, object: Option<&str>) -> Plan {
        let mut plan = Plan::default();
        for (when, action) in &mut self.rules {
            let waiting = plan.fault.is_some() && matches!(action, Action::Fault(_));
            if !waiting && when.fires(endpoint, object, &mut self.dice) {
                match action {
                    Action::Fault(fault) => plan.fault = Some(*fault),
                    Action::Before(hook) => plan.before.push(hook.clone()),
                    Action::After(hook) => plan.after.push(hook.clone()),
                }
            }
        }
        self.rules.retain(|(when, _)| when.times > 0);
        self.injected += u64::from(plan.fault.is_some());
        plan
    }
}
