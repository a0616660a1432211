//! Randomness that can be looked up by position, so that a record's values need not be stored.

/// The `n`th output of SplitMix64 started at `seed`.
pub(crate) fn mix(seed: u64, n: u64) -> u64 {
    let mut z = seed.wrapping_add(n.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

pub(crate) fn hash(text: &str) -> u64 {
    text.bytes().fold(0, |state, byte| mix(state, byte.into()))
}

/// A seeded sequence.
pub(crate) struct Dice {
    seed: u64,
    rolls: u64,
}

impl Dice {
    /// Each `purpose` gets a sequence of its own, so that one use does not shift another.
    pub fn new(seed: u64, purpose: &str) -> Self {
        Self { seed: mix(seed, hash(purpose)), rolls: 0 }
    }

    pub fn roll(&mut self) -> u64 {
        self.rolls += 1;
        mix(self.seed, self.rolls)
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        self.roll() % bound.max(1)
    }

    pub fn chance(&mut self, share: f64) -> bool {
        (self.roll() as f64) < share * u64::MAX as f64
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> Option<&'a T> {
        items.get(self.below(items.len() as u64) as usize)
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last as u64 + 1) as usize);
        }
    }

    pub fn uuid(&mut self) -> String {
        let hex = format!("{:016x}{:016x}", self.roll(), self.roll());
        format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
    }
}
