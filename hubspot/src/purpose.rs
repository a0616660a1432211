//! Why a call is made. It decides the call's place in the queue and its line in the budget.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    /// The account's details, and definitions of objects, properties and labels.
    Metadata,
    Poll,
    Audit,
    Load,
    /// A full sweep.
    Sweep,
    /// A link sweep.
    Links,
    /// Owners, forms and the other streams that are not objects.
    Listing,
    /// A sync's writes, and the reads that they need.
    Write,
    /// `spoke verify` and `spoke check`.
    Verify,
}

impl Purpose {
    pub(crate) const COUNT: usize = Self::Verify as usize + 1;

    pub fn name(self) -> &'static str {
        match self {
            Self::Metadata => "metadata",
            Self::Poll => "poll",
            Self::Audit => "audit",
            Self::Load => "load",
            Self::Sweep => "sweep",
            Self::Links => "links",
            Self::Listing => "listing",
            Self::Write => "write",
            Self::Verify => "verify",
        }
    }

    /// Urgent calls go ahead of the others, which also leave them part of each limit.
    pub(crate) fn is_urgent(self) -> bool {
        matches!(self, Self::Metadata | Self::Poll | Self::Audit)
    }
}
