//! The layout of the reader's state: a tag, the stream's name, a zero, then numbers that sort as they count.

pub const ACCOUNT: &[u8] = b"Account";
pub const LAGGING: &[u8] = b"Lagging";
pub const SESSION: &[u8] = b"Session";

#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub enum Table {
    /// Record id: what is held of it.
    Records = b'r',
    /// Record id: it is in the recycle bin.
    Bin = b'b',
    /// Created time and id: a live record too young for the count audit.
    Young = b'y',
    /// Record id: search may not show it as it is.
    Doubts = b'd',
    /// From and to id: a hash of the link's types.
    Pairs = b'p',
    /// To and from id: the same links, from their other end.
    ReversePairs = b'v',
    /// Record id: its links or its history must be read again.
    Queue = b'q',
    /// Record id: the rows of its history that were sent.
    History = b'h',
    /// A [`Note`].
    Notes = b'n',
}

/// The single values that each stream keeps.
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub enum Note {
    Summary = b's',
    Definitions = b'd',
    Poll = b'p',
    Checks = b'c',
    Pass = b'a',
    Requested = b'r',
    Unannounced = b'u',
    LiveWalk = b'l',
    BinWalk = b'b',
    /// During an object's first load, the ranges of ids that it has yet to list.
    Unlisted = b'i',
}

impl Table {
    pub fn key(self, stream: &str, numbers: &[u64]) -> Vec<u8> {
        let mut key = Vec::with_capacity(stream.len() + 3 + 8 * numbers.len());
        key.push(self as u8);
        key.extend(stream.as_bytes());
        key.push(0);
        key.extend(numbers.iter().flat_map(|number| number.to_be_bytes()));
        key
    }
}

impl Note {
    pub fn key(self, stream: &str) -> Vec<u8> {
        let mut key = Table::Notes.key(stream, &[]);
        key.push(self as u8);
        key
    }
}

/// The numbers that end a key.
pub fn numbers<const N: usize>(key: &[u8]) -> [u64; N] {
    let (_, chunks) = key.as_rchunks::<8>();
    let mut numbers = [0; N];
    for (number, chunk) in numbers.iter_mut().rev().zip(chunks.iter().rev()) {
        *number = u64::from_be_bytes(*chunk);
    }
    numbers
}
