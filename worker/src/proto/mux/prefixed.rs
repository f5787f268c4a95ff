//! The prefixed integers and string literals of HPACK (RFC 7541 section 5), which QPACK uses too.

use super::huffman;

/// Huffman coding saves about a quarter. For shorter strings that is not worth its time.
const MIN_HUFFMAN_LEN: usize = 256;

/// Reads a prefixed integer. Four bytes after the prefix are enough for any valid length or index.
#[inline]
pub fn read_integer(block: &mut &[u8], prefix_bits: u32) -> Option<usize> {
    let mask = (1 << prefix_bits) - 1;
    let mut value = usize::from(*block.split_off_first()?) & mask;
    if value < mask {
        return Some(value);
    }
    for shift in [0, 7, 14, 21] {
        let byte = *block.split_off_first()?;
        value += usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// Reads a string literal. If the bit above its length's prefix is set, it is Huffman-coded, and is decoded into
/// `scratch`.
#[inline]
pub fn read_string<'a, 'b: 'a>(block: &mut &'b [u8], prefix_bits: u32, scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    let is_huffman = block.first()? & 1 << prefix_bits != 0;
    let length = read_integer(block, prefix_bits)?;
    let text = block.split_off(..length)?;
    if !is_huffman {
        return Some(text);
    }
    scratch.clear();
    huffman::decode(text, scratch)?;
    Some(scratch)
}

/// Writes a prefixed integer. `pattern` is the bits above the prefix.
#[inline]
pub fn write_integer(out: &mut Vec<u8>, pattern: u8, prefix_bits: u32, value: usize) {
    let mask = (1 << prefix_bits) - 1;
    out.push(pattern | value.min(mask) as u8);
    if let Some(mut rest) = value.checked_sub(mask) {
        while rest >= 0x80 {
            out.push(0x80 | rest as u8);
            rest >>= 7;
        }
        out.push(rest as u8);
    }
}

/// Writes a string literal that begins a byte of its own.
pub fn write_string(out: &mut Vec<u8>, text: &[u8]) {
    if text.len() >= MIN_HUFFMAN_LEN
        && let length = huffman::encoded_len(text)
        && length < text.len()
    {
        write_integer(out, 0x80, 7, length);
        return huffman::encode(text, out);
    }
    write_integer(out, 0x00, 7, text.len());
    out.extend_from_slice(text);
}
