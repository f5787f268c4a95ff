//! Finds the first byte of a class, 16 bytes at a time. Parsing a head is mostly this.

use wide::u8x16;

/// How many bytes one step looks at.
pub const STEP: usize = 16;

/// Sixteen bytes. A test on them returns a mask: all ones in each lane for which it holds.
pub type Lanes = u8x16;

/// Splits `bytes` before the first byte for which `stops` holds, or else at its end.
#[inline(always)]
pub fn split(bytes: &[u8], stops: impl Fn(Lanes) -> Lanes) -> (&[u8], &[u8]) {
    let mut rest = bytes;
    let rest = loop {
        let Some((step, after)) = rest.split_first_chunk::<STEP>() else {
            let found = stops(Lanes::from(padded(rest))).to_bitmask().trailing_zeros() as usize;
            break &rest[found.min(rest.len())..];
        };
        match stops(Lanes::from(*step)).to_bitmask() as u16 {
            0 => rest = after,
            found => break &rest[found.trailing_zeros() as usize..],
        }
    };
    (&bytes[..bytes.len() - rest.len()], rest)
}

/// Whether `stops` holds for any byte.
#[inline(always)]
pub fn any(bytes: &[u8], stops: impl Fn(Lanes) -> Lanes) -> bool {
    !split(bytes, stops).1.is_empty()
}

/// Pads less than a step with zeros. Two loads that overlap cover all of it, which is cheaper than a call of `memcpy`.
#[inline(always)]
fn padded(short: &[u8]) -> [u8; STEP] {
    let halves = if let (Some(first), Some(last)) = (short.first_chunk(), short.last_chunk()) {
        [u64::from_le_bytes(*first), u64::from_le_bytes(*last) >> 8 >> (8 * (15 - short.len()))]
    } else if let (Some(first), Some(last)) = (short.first_chunk(), short.last_chunk()) {
        [u64::from(u32::from_le_bytes(*first)) | u64::from(u32::from_le_bytes(*last)) << (8 * (short.len() - 4)), 0]
    } else {
        [short.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)), 0]
    };
    (u128::from(halves[1]) << 64 | u128::from(halves[0])).to_le_bytes()
}

#[inline(always)]
pub fn is(lanes: Lanes, byte: u8) -> Lanes {
    lanes.simd_eq(Lanes::splat(byte))
}

/// Tests for the bytes from `first` to `last`. Subtracting `first` wraps those below it around to the top.
#[inline(always)]
pub fn is_between(lanes: Lanes, first: u8, last: u8) -> Lanes {
    let offset = lanes - Lanes::splat(first);
    offset.min(Lanes::splat(last - first)).simd_eq(offset)
}

/// Tests for the ASCII control characters, which include tab, CR and LF.
#[inline(always)]
pub fn is_control(lanes: Lanes) -> Lanes {
    is_between(lanes, 0, 0x1f) | is(lanes, 0x7f)
}

/// Tests for anything but a letter, a digit or a dash. Nearly every field name consists of those.
#[inline(always)]
pub fn ends_plain_name(lanes: Lanes) -> Lanes {
    !(is_between(lanes | Lanes::splat(0x20), b'a', b'z') | is_between(lanes, b'0', b'9') | is(lanes, b'-'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_class_is_found_where_a_loop_over_the_bytes_finds_it() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..20_000 {
            let mut byte = || if random.u8(..24) == 0 { random.u8(..) } else { random.alphanumeric() as u8 };
            let bytes: Vec<_> = (0..70).map(|_| byte()).collect();
            let bytes = &bytes[..random.usize(..70)];
            let by_loop = |stops: fn(&u8) -> bool| bytes.split_at(bytes.iter().position(stops).unwrap_or(bytes.len()));
            assert_eq!(split(bytes, is_control), by_loop(u8::is_ascii_control));
            assert_eq!(split(bytes, ends_plain_name), by_loop(|&byte| !byte.is_ascii_alphanumeric() && byte != b'-'));
        }
    }
}
