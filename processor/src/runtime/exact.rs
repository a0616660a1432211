//! Numbers inside a query. They keep 20 decimal places, so that `amount / 3 * 3` rounds back to `amount` at the
//! nine places of a column.

use ethnum::I256;
use rusqlite::types::{Value as Cell, ValueRef};
use spoke_proto::Decimal;

use super::{Outcome, failure};

const PLACES: u32 = 20;
const ONE: I256 = I256::new(10i128.pow(PLACES));
const PER_COLUMN_UNIT: I256 = I256::new(10i128.pow(PLACES - Decimal::SCALE));

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Exact(I256);

#[derive(Clone, Copy)]
pub enum Rounding {
    /// Halves go away from zero.
    Nearest,
    TowardZero,
    Down,
    Up,
}

fn too_large() -> rusqlite::Error {
    failure("a number is too large")
}

fn divide(top: I256, bottom: I256, rounding: Rounding) -> I256 {
    let (quotient, rest) = top.div_rem(bottom);
    let sign = rest.signum() * bottom.signum();
    let goes_away = match rounding {
        Rounding::Nearest => rest.abs() >= bottom.abs() - rest.abs(),
        Rounding::TowardZero => false,
        Rounding::Down => sign < 0,
        Rounding::Up => sign > 0,
    };
    if goes_away { quotient + sign } else { quotient }
}

impl Exact {
    /// Reads plain or scientific notation, rounding after the 20th place.
    pub fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        fraction.bytes().all(|byte| byte.is_ascii_digit()).then_some(())?;
        let digits = I256::from_str_radix(&format!("{whole}{fraction}"), 10).ok()?;
        let shift = i64::from(exponent.parse::<i32>().ok()?) + i64::from(PLACES) - fraction.len() as i64;
        let scale = u32::try_from(shift.abs()).ok().and_then(|shift| I256::new(10).checked_pow(shift));
        match scale {
            _ if shift >= 0 => Self::checked(digits.checked_mul(scale?)).ok(),
            Some(scale) => Self::checked(Some(divide(digits, scale, Rounding::Nearest))).ok(),
            None => Some(Self::default()),
        }
    }

    /// Keeps well clear of the type's limits, so that no total of such numbers can reach them.
    fn checked(units: Option<I256>) -> Outcome<Self> {
        units.filter(|units| units.unsigned_abs().leading_zeros() >= 64).map(Self).ok_or_else(too_large)
    }

    /// Big-endian with the sign bit flipped, so that bytes compare as the numbers do.
    pub fn to_blob(self) -> [u8; 32] {
        (self.0 ^ I256::MIN).to_be_bytes()
    }

    pub fn from_blob(blob: [u8; 32]) -> Self {
        Self(I256::from_be_bytes(blob) ^ I256::MIN)
    }

    pub fn from_cell(cell: ValueRef) -> Outcome<Self> {
        cell.as_blob()?.try_into().map(Self::from_blob).map_err(|_| failure("a value is not a number"))
    }

    pub fn to_decimal(self) -> Outcome<Decimal> {
        let units = i128::try_from(divide(self.0, PER_COLUMN_UNIT, Rounding::Nearest)).ok();
        units.and_then(Decimal::from_units).ok_or_else(too_large)
    }

    pub fn to_integer(self) -> Outcome<i64> {
        i64::try_from(divide(self.0, ONE, Rounding::Nearest)).map_err(|_| too_large())
    }

    pub fn from_float(float: f64) -> Option<Self> {
        Self::parse(&format!("{float:e}"))
    }

    pub fn to_float(self) -> f64 {
        format!("{}e-{PLACES}", self.0).parse().unwrap_or(f64::NAN)
    }

    pub fn sign(self) -> i64 {
        self.0.signum128() as i64
    }

    pub fn abs(self) -> Self {
        Self(self.0.abs())
    }

    /// Adds `other` so many times, which may be minus once.
    pub fn plus_times(self, other: Self, times: i64) -> Self {
        Self(self.0.wrapping_add(other.0.wrapping_mul(times.into())))
    }

    /// `None` when dividing by zero.
    pub fn apply(self, op: &str, other: Self) -> Outcome<Option<Self>> {
        let (left, right) = (self.0, other.0);
        let units = match op {
            "+" => left.checked_add(right),
            "-" => left.checked_sub(right),
            "*" => left.checked_mul(right).map(|product| divide(product, ONE, Rounding::Nearest)),
            _ if right == 0 => return Ok(None),
            "/" => left.checked_mul(ONE).map(|scaled| divide(scaled, right, Rounding::Nearest)),
            _ => left.checked_rem(right),
        };
        Self::checked(units).map(Some)
    }

    pub fn round(self, places: i64, rounding: Rounding) -> Self {
        let dropped = i64::from(PLACES).saturating_sub(places).clamp(0, 70);
        let step = I256::new(10).pow(dropped as u32);
        Self(divide(self.0, step, rounding) * step)
    }
}

impl From<i64> for Exact {
    fn from(whole: i64) -> Self {
        Self(I256::from(whole) * ONE)
    }
}

impl From<Decimal> for Exact {
    fn from(number: Decimal) -> Self {
        Self(I256::new(number.units()) * PER_COLUMN_UNIT)
    }
}

impl From<Exact> for Cell {
    fn from(number: Exact) -> Self {
        Self::Blob(number.to_blob().into())
    }
}
