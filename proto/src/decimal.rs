//! decimal(38,9). HubSpot sends up to 54 places, more than the usual decimal crates read.

use std::fmt;

use serde::{Deserialize, Serialize};

/// An exact number with 29 digits before the point and 9 after.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Decimal(i128);

impl Decimal {
    pub const PRECISION: u32 = 38;
    pub const SCALE: u32 = 9;
    /// The number of units in 1.
    pub const ONE: i128 = 10i128.pow(Self::SCALE);

    /// From billionths. `None` past 38 digits.
    pub fn from_units(units: i128) -> Option<Self> {
        (units.unsigned_abs() < 10u128.pow(Self::PRECISION)).then_some(Self(units))
    }

    pub fn units(self) -> i128 {
        self.0
    }

    /// Reads plain or scientific notation, with or without thousands commas, rounding half away from zero.
    /// `None` for anything else, for a number too large, and for one that would round to zero.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        if let Ok(whole) = text.parse::<i64>() {
            return Some(whole.into());
        }
        let (negative, text) = match text.strip_prefix('-') {
            Some(rest) => (true, rest),
            None => (false, text.strip_prefix('+').unwrap_or(text)),
        };
        let (mantissa, exponent) = match text.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, i64::from(exponent.parse::<i32>().ok()?)),
            None => (text, 0),
        };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        if (whole.is_empty() && fraction.is_empty()) || (whole.contains(',') && !groups_thousands(whole)) {
            return None;
        }
        let whole_digits = whole.bytes().filter(|&byte| byte != b',');
        let kept = whole_digits.clone().count() as i64 + exponent + i64::from(Self::SCALE);
        let (mut units, mut seen, mut nonzero) = (0i128, 0i64, false);
        for byte in whole_digits.chain(fraction.bytes()) {
            let digit = i128::from(char::from(byte).to_digit(10)?);
            nonzero |= digit != 0;
            if seen < kept {
                units = units.checked_mul(10)?.checked_add(digit)?;
            } else if seen == kept && digit >= 5 {
                units = units.checked_add(1)?;
            }
            seen += 1;
        }
        if units == 0 {
            return (!nonzero).then_some(Self(0));
        }
        let units = units.checked_mul(10i128.checked_pow(u32::try_from((kept - seen).max(0)).ok()?)?)?;
        Self::from_units(if negative { -units } else { units })
    }

    /// The shortest decimal that reads back as this float, rounded like any other text.
    pub fn from_f64(float: f64) -> Option<Self> {
        Self::parse(&format!("{float:e}"))
    }

    /// The number as an integer, if it is whole and fits.
    pub fn to_i64(self) -> Option<i64> {
        if self.0 % Self::ONE == 0 { i64::try_from(self.0 / Self::ONE).ok() } else { None }
    }

    /// The nearest float.
    pub fn to_f64(self) -> f64 {
        // Both operands are exact below 2^53, so the quotient is correctly rounded.
        if self.0.unsigned_abs() < 1 << f64::MANTISSA_DIGITS {
            return self.0 as i64 as f64 / Self::ONE as f64;
        }
        self.to_string().parse().unwrap_or(f64::NAN)
    }

    /// The number as a float, if that float gives the same digits back.
    pub fn to_exact_f64(self) -> Option<f64> {
        let float = self.to_f64();
        (self.0.unsigned_abs() < 10u128.pow(f64::DIGITS) || Self::from_f64(float) == Some(self)).then_some(float)
    }
}

/// `1,234` is a thousand and more; `1,5` and `0,125` are somebody's decimal comma, so not ours to guess.
fn groups_thousands(whole: &str) -> bool {
    let mut groups = whole.split(',');
    groups.next().is_some_and(|first| (1..=3).contains(&first.len()) && !first.starts_with('0'))
        && groups.all(|group| group.len() == 3)
}

impl From<i64> for Decimal {
    fn from(whole: i64) -> Self {
        Self(i128::from(whole) * Self::ONE)
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.0 < 0 { "-" } else { "" };
        let (whole, mut fraction) = ((self.0 / Self::ONE).unsigned_abs(), (self.0 % Self::ONE).unsigned_abs() as u32);
        if fraction == 0 {
            return write!(f, "{sign}{whole}");
        }
        let mut places = Self::SCALE as usize;
        while fraction % 10 == 0 {
            fraction /= 10;
            places -= 1;
        }
        write!(f, "{sign}{whole}.{fraction:0places$}")
    }
}

impl fmt::Debug for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
