//! What decoding gives, and the bounds within which it works.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

/// A few bytes can stand for any number of nulls or defaults. So a decoded message may take this
/// much memory, and this much more for each of its bytes, up to a limit.
const BASE_BYTES: usize = 256 << 10;
const GROWTH: usize = 512;
const MAX_BYTES: usize = 64 << 20;
const VALUE_BYTES: usize = 64;
const MAX_DEPTH: usize = 100;

pub(super) struct Allowance(usize);

impl Allowance {
    pub fn of(body: &[u8]) -> Self {
        Self(body.len().saturating_mul(GROWTH).saturating_add(BASE_BYTES).min(MAX_BYTES))
    }

    /// Pays for one value at `depth` that holds `bytes` of text.
    pub fn spend(&mut self, bytes: usize, depth: usize) -> Result<(), String> {
        Self::check_depth(depth)?;
        let left = self.0.checked_sub(VALUE_BYTES + bytes);
        self.0 = left.ok_or("it would grow too large")?;
        Ok(())
    }

    pub fn check_depth(depth: usize) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err(format!("it is nested more than {MAX_DEPTH} deep"));
        }
        Ok(())
    }
}

/// The unread part of a message.
pub(super) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn take(&mut self, count: u64) -> Result<&'a [u8], String> {
        let parts = usize::try_from(count).ok().and_then(|count| self.0.split_at_checked(count));
        let (taken, rest) = parts.ok_or("it ends too early")?;
        self.0 = rest;
        Ok(taken)
    }

    /// A little-endian number of `count` bytes.
    pub fn fixed(&mut self, count: u64) -> Result<u64, String> {
        Ok(self.take(count)?.iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
    }

    pub fn varint(&mut self) -> Result<u64, String> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.fixed(1)?;
            number |= (byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err("a number has more than 64 bits".to_owned())
    }

    pub fn signed(&mut self) -> Result<i64, String> {
        self.varint().map(unzigzag)
    }
}

pub(super) fn unzigzag(number: u64) -> i64 {
    (number >> 1).cast_signed() ^ -(number & 1).cast_signed()
}

pub(super) fn text(bytes: &[u8]) -> Result<&str, String> {
    str::from_utf8(bytes).map_err(|_| "a string is not UTF-8".to_owned())
}

pub(super) fn base64(bytes: &[u8]) -> Value {
    BASE64_STANDARD.encode(bytes).into()
}

pub(super) fn double(number: f64) -> Value {
    match number {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if number.is_nan() => "NaN".into(),
        _ => number.into(),
    }
}

/// By way of its digits, or 0.1 would be spelled 0.10000000149011612.
pub(super) fn float(number: f32) -> Value {
    double(number.to_string().parse().unwrap_or(f64::NAN))
}
