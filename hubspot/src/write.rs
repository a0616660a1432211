//! Writing to HubSpot, and the reads that only writing needs.
//!
//! A batch call returns one [`Verdict`] for each input, in the inputs' order, however HubSpot answered: a refused
//! batch is taken apart until the inputs at fault are known.

mod events;
mod links;
mod lists;
mod properties;
mod records;
mod rejection;

use std::sync::atomic::{AtomicU64, Ordering};

pub use events::{EventChannel, EventDefinition, EventInput, Subject};
pub use links::{LinkChange, LinkInput};
pub use lists::List;
pub use properties::NewProperty;
pub use records::{Found, RecordInput, RecordKey, RecordWrite};
pub use rejection::Rejection;
use serde::de::DeserializeOwned;
use spoke_proto::Result;

use crate::{Client, Outcome, Purpose, Request};

/// What became of one input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict<T> {
    Done(T),
    Refused(Rejection),
    /// The reply was lost, or does not mention the input. Read back to find out.
    Unknown,
}

impl<T> Verdict<T> {
    pub fn without_value(self) -> Verdict<()> {
        match self {
            Self::Done(_) => Verdict::Done(()),
            Self::Refused(rejection) => Verdict::Refused(rejection),
            Self::Unknown => Verdict::Unknown,
        }
    }
}

/// Makes a sync's calls, and counts them.
pub struct Writer {
    client: Client,
    purpose: Purpose,
    calls: AtomicU64,
}

/// What one call says about its inputs.
struct Reply<T> {
    verdicts: Vec<Verdict<T>>,
    /// An error that names no input. It is about some of those that have no verdict yet.
    unexplained: Option<Rejection>,
}

impl<T: Clone> Reply<T> {
    fn unknown(inputs: usize, unexplained: Option<Rejection>) -> Self {
        Self { verdicts: vec![Verdict::Unknown; inputs], unexplained }
    }

    fn all_done(inputs: usize, value: T) -> Self {
        Self { verdicts: vec![Verdict::Done(value); inputs], unexplained: None }
    }
}

impl Writer {
    pub fn new(client: Client, purpose: Purpose) -> Self {
        Self { client, purpose, calls: AtomicU64::new(0) }
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn purpose(&self) -> Purpose {
        self.purpose
    }

    /// For calls made through [`Self::client`].
    pub fn count_calls(&self, calls: usize) {
        self.calls.fetch_add(calls as u64, Ordering::Relaxed);
    }

    /// The calls since this was last asked.
    pub fn take_calls(&self) -> u64 {
        self.calls.swap(0, Ordering::Relaxed)
    }

    async fn call<T: DeserializeOwned>(&self, request: &Request) -> Result<Outcome<T>> {
        self.count_calls(1);
        self.client.call(self.purpose, request).await
    }

    async fn fetch<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        self.call(request).await?.into_result()
    }

    /// Sends the inputs, then those that an unexplained error may be about in smaller and smaller parts.
    async fn send_all<I, B: DeserializeOwned, T: Clone>(
        &self,
        inputs: &[I],
        request: impl Fn(&[&I]) -> Request,
        read: impl Fn(&[&I], B) -> Reply<T>,
        blame: impl Fn(&Rejection, &I) -> Blame,
    ) -> Result<Vec<Verdict<T>>> {
        let mut verdicts = vec![Verdict::Unknown; inputs.len()];
        let mut parts = vec![Vec::from_iter(0..inputs.len())];
        while let Some(part) = parts.pop() {
            if part.is_empty() {
                continue;
            }
            let sent: Vec<&I> = part.iter().map(|&at| &inputs[at]).collect();
            let reply = match self.call(&request(&sent)).await? {
                Outcome::Done(body) => read(&sent, body),
                // The object, list or event is gone, which is no row's fault.
                Outcome::Refused(refusal) if refusal.status == 404 && refusal.body.values("ids").is_empty() => {
                    return Err(refusal.error);
                }
                Outcome::Refused(refusal) => Reply::unknown(sent.len(), Some(Rejection::of_call(&refusal))),
                Outcome::Unclear(_) => Reply::unknown(sent.len(), None),
            };
            part.iter().zip(reply.verdicts).for_each(|(&at, verdict)| verdicts[at] = verdict);
            let Some(rejection) = reply.unexplained else { continue };
            let open: Vec<usize> = part.into_iter().filter(|&at| matches!(verdicts[at], Verdict::Unknown)).collect();
            let blame_of = |at: usize| if open.len() == 1 { Blame::Certain } else { blame(&rejection, &inputs[at]) };
            let [certain, mut likely, mut rest] = [Blame::Certain, Blame::Likely, Blame::Unknown]
                .map(|degree| open.iter().copied().filter(|&at| blame_of(at) == degree).collect::<Vec<_>>());
            if certain.is_empty() && (likely.is_empty() || rest.is_empty()) {
                rest.append(&mut likely);
                likely = rest.split_off(rest.len() / 2);
            }
            certain.into_iter().for_each(|at| verdicts[at] = Verdict::Refused(rejection.clone()));
            parts.extend([likely, rest]);
        }
        Ok(verdicts)
    }
}

/// Whether an error that names no input is about this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Blame {
    Certain,
    /// The message quotes one of its values. That only decides how the batch is split.
    Likely,
    Unknown,
}
