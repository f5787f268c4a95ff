//! Finds the first byte of a class, 16 bytes at a time. Parsing a head is mostly this.

use wide::u8x16;

/// How many bytes one step looks at.
pub const STEP: usize = 16;

/// Sixteen bytes. A test on them returns a mask: all ones in each lane for which it holds.
pub type Lanes = u8x16;

/// Returns the position of the first byte from `start` on for which `stops` holds, or else the length of `bytes`.
#[inline(always)]
pub fn find(bytes: &[u8], start: usize, stops: impl Fn(Lanes) -> Lanes) -> usize {
    let mask = |step: &[u8; STEP]| stops(Lanes::from(*step)).to_bitmask();
    let mut position = start;
    while let Some(step) = bytes.get(position..).and_then(<[u8]>::first_chunk) {
        match mask(step) {
            0 => position += STEP,
            found => return position + found.trailing_zeros() as usize,
        }
    }
    // The last step overlaps the bytes before it, so their lanes are shifted out.
    let left = bytes.len().saturating_sub(position);
    let found = match bytes.last_chunk() {
        Some(last) => mask(last) >> (STEP - left),
        None => mask(&padded(&bytes[bytes.len() - left..])),
    };
    bytes.len() - left + (found | 1 << left).trailing_zeros() as usize
}

#[inline(never)]
fn padded(short: &[u8]) -> [u8; STEP] {
    let mut step = [0; STEP];
    step[..short.len()].copy_from_slice(short);
    step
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
            let start = random.usize(..=bytes.len());
            let by_loop = |stops: &dyn Fn(u8) -> bool| (start..bytes.len()).find(|&index| stops(bytes[index]));
            let control = by_loop(&|byte| byte.is_ascii_control());
            assert_eq!(find(bytes, start, is_control), control.unwrap_or(bytes.len()));
            let odd = by_loop(&|byte| !byte.is_ascii_alphanumeric() && byte != b'-');
            assert_eq!(find(bytes, start, ends_plain_name), odd.unwrap_or(bytes.len()));
        }
    }
}
