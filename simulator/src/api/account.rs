//! Account details and usage.

use serde_json::json;

use super::{Call, Reply};
use crate::clock;
use crate::refusal::Result;
use crate::world::World;

pub(super) fn details(world: &mut World, _: &Call) -> Result<Reply> {
    let offset = world.quota.zone.to_offset(clock::timestamp(world.crm.now)).seconds();
    let (sign, minutes) = (if offset < 0 { '-' } else { '+' }, offset.abs() / 60);
    Ok(Reply::json(&json!({
        "portalId": world.config.account_id,
        "accountType": "STANDARD",
        "timeZone": world.config.time_zone,
        "utcOffset": format!("{sign}{:02}:{:02}", minutes / 60, minutes % 60),
        "utcOffsetMilliseconds": offset * 1000,
        "companyCurrency": "USD",
        "additionalCurrencies": [],
        "uiDomain": "app.example.com",
        "dataHostingLocation": "na1",
    })))
}

pub(super) fn usage(world: &mut World, _: &Call) -> Result<Reply> {
    Ok(Reply::json(&json!({ "results": [{
        "name": "private-apps-api-calls-daily",
        "usageLimit": world.quota.limits.daily,
        "currentUsage": world.quota.spent[0],
        "collectedAt": clock::iso(world.crm.now),
        "fetchStatus": "SUCCESS",
        "resetsAt": clock::iso(world.quota.resets_at),
    }] })))
}
