//! The conditions that a client meets: time, limits, tokens and faults; and the count of its calls.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::Account;
use crate::faults::Action;
use crate::world::World;
use crate::{Calls, Fault, IndexLag, Latency, Limits, Request, Switches, When};

impl Account {
    pub fn account_id(&self) -> u64 {
        self.lock().config.account_id
    }

    /// The account's clock, in epoch milliseconds. The `Date` header follows it.
    pub fn now(&self) -> i64 {
        self.lock().crm.now
    }

    /// Also slides the rate windows.
    pub fn advance(&self, by: Duration) {
        self.lock().crm.clock.advance(by);
    }

    /// Stops the clock between advances. Rate windows still slide in real time.
    pub fn freeze(&self) {
        self.lock().crm.clock.set_frozen(true);
    }

    pub fn unfreeze(&self) {
        self.lock().crm.clock.set_frozen(false);
    }

    /// Applies to changes made from now on.
    pub fn set_index_lag(&self, lag: IndexLag) {
        self.lock().crm.index_lag = lag;
    }

    /// Makes every change so far searchable.
    pub fn flush_index(&self) {
        self.lock().crm.flush_index();
    }

    pub fn switches(&self) -> Switches {
        self.lock().crm.switches
    }

    pub fn set_switches(&self, switches: Switches) {
        self.lock().crm.switches = switches;
    }

    pub fn set_latency(&self, latency: Latency) {
        self.lock().config.latency = latency;
    }

    pub fn set_limits(&self, limits: Limits) {
        self.lock().quota.limits = limits;
    }

    /// Spends calls of the day's quota, as another app would.
    pub fn spend_daily(&self, calls: u64) {
        self.lock().quota.spent.iter_mut().for_each(|spent| *spent += calls);
    }

    /// Spends calls of the 10-second window, as another process with the same token would.
    pub fn spend_window(&self, calls: u64) {
        let World { quota, crm, .. } = &mut *self.lock();
        quota.spend_window(calls, &crm.clock);
    }

    /// Every call gets a `DAILY` 429 until the account's midnight.
    pub fn exhaust_daily_quota(&self) {
        let quota = &mut self.lock().quota;
        quota.spent = [quota.limits.daily; 2];
    }

    /// When the daily quota resets, in epoch milliseconds.
    pub fn next_midnight(&self) -> i64 {
        self.lock().quota.resets_at
    }

    /// The static token.
    pub fn token(&self) -> String {
        self.lock().auth.static_token.clone()
    }

    /// Replaces the static token. The old one gets 401.
    pub fn set_token(&self, token: &str) {
        self.lock().auth.static_token = token.into();
    }

    /// Issues a refresh token for [`crate::CLIENT_ID`], as if someone had agreed to every scope.
    pub fn refresh_token(&self) -> String {
        let auth = &mut self.lock().auth;
        let token = auth.mint("refresh");
        auth.refresh_tokens.insert(token.clone(), None);
        token
    }

    /// For access tokens issued from now on. It starts at 30 minutes.
    pub fn set_token_lifetime(&self, lifetime: Duration) {
        self.lock().auth.lifetime = lifetime;
    }

    pub fn expire_access_tokens(&self) {
        let World { auth, crm, .. } = &mut *self.lock();
        auth.expire_access_tokens(crm.now);
    }

    /// Ends every OAuth token, as uninstalling the app does.
    pub fn uninstall_app(&self) {
        let auth = &mut self.lock().auth;
        auth.access_tokens.clear();
        auth.refresh_tokens.clear();
    }

    /// Leaves the tokens these scopes only. They start with all.
    pub fn set_scopes(&self, scopes: &[&str]) {
        self.lock().auth.scopes = scopes.iter().map(|&scope| scope.into()).collect();
    }

    pub fn revoke_scope(&self, scope: &str) {
        self.lock().auth.scopes.remove(scope);
    }

    pub fn grant_scope(&self, scope: &str) {
        self.lock().auth.scopes.insert(scope.into());
    }

    /// Makes every call about one object give 403, whichever others share its scope.
    #[track_caller]
    pub fn forbid(&self, object: &str) {
        self.set_subscribed(object, false);
    }

    #[track_caller]
    pub fn allow(&self, object: &str) {
        self.set_subscribed(object, true);
    }

    #[track_caller]
    fn set_subscribed(&self, object: &str, subscribed: bool) {
        self.with(object, |crm, object| {
            crm.tables[object].subscribed = subscribed;
            Ok(())
        })
    }

    /// Faults for the same calls take their turns in the order given.
    #[track_caller]
    pub fn inject(&self, fault: Fault, when: When) {
        self.add_rule(when, Action::Fault(fault));
    }

    /// Runs `hook` before a call is looked at: between two pages, for instance. It may block.
    #[track_caller]
    pub fn before(&self, when: When, hook: impl FnMut(&Account) + Send + 'static) {
        self.add_rule(when, Action::Before(Arc::new(Mutex::new(hook))));
    }

    /// Runs `hook` when a reply has been worked out but not sent, so that it can arrive stale. It may block.
    #[track_caller]
    pub fn after(&self, when: When, hook: impl FnMut(&Account) + Send + 'static) {
        self.add_rule(when, Action::After(Arc::new(Mutex::new(hook))));
    }

    #[track_caller]
    fn add_rule(&self, mut when: When, action: Action) {
        if let Some(name) = &mut when.object {
            *name = self.with(name, |crm, object| Ok(crm.tables[object].kind.name.clone()));
        }
        self.lock().faults.rules.push((when, action));
    }

    /// Removes every fault and hook.
    pub fn clear_faults(&self) {
        self.lock().faults.rules.clear();
    }

    /// How many calls have been given a fault.
    pub fn faults_injected(&self) -> u64 {
        self.lock().faults.injected
    }

    /// The calls since the start or the last reset.
    pub fn calls(&self) -> Calls {
        self.lock().calls.clone()
    }

    /// The latest requests, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.lock().requests.iter().cloned().collect()
    }

    /// Returns the counts and starts them and the requests again. Quotas are not affected.
    pub fn reset_calls(&self) -> Calls {
        let mut world = self.lock();
        world.requests.clear();
        std::mem::take(&mut world.calls)
    }
}
