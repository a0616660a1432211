//! What a command that only looks on needs to know of the reader.

use spoke_hubspot::{Account, Client, ObjectType};
use spoke_log::Log;
use spoke_proto::{Result, stored};

use crate::ReaderSettings;
use crate::listing::Selected;
use crate::select::Selection;
use crate::state::{STAGE, keys};

/// Refuses an account other than the one that the log was filled from. Fences nobody, and blocks.
pub fn check_account(log: &dyn Log, account: &Account) -> Result<()> {
    let owner = log.peek_state(STAGE)?.get(keys::ACCOUNT)?;
    owner.map_or(Ok(()), |owner| account.must_be(stored::from_bytes(&owner)?))
}

/// The objects, links and listings that the settings select, and the objects that those listings cover.
pub async fn selected(client: &Client, settings: &ReaderSettings) -> Result<(Vec<Selected>, Vec<ObjectType>)> {
    let selection = Selection::discover(client, settings).await?;
    let listings = selection.listing_plan(settings);
    let objects = selection.objects.iter().map(|object| (object.name().to_owned(), object.named));
    let links = selection.links.iter().map(|link| (link.name(), link.named));
    let unreachable = selection.unreachable.iter().map(|(name, _)| (name.clone(), true));
    let streams = objects.chain(links).chain(unreachable).map(|(name, explicit)| Selected { name, explicit });
    let streams = streams.chain(listings.streams);
    Ok((streams.collect(), listings.objects))
}
