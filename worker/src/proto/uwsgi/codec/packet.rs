//! The packet that starts a request: a header of four bytes, and a block of variables. Sizes are 16 bits, little-endian.

use crate::proto::cgi::Params;

/// The two modifiers that select uWSGI's handler for a WSGI request.
const WSGI: [u8; 2] = [0, 0];

/// Returns the size of the block of variables, or `None` if the packet's header cannot express it.
pub fn block_size(params: &Params) -> Option<u16> {
    params.iter().map(|(name, value)| 2 + name.len() + 2 + value.len()).sum::<usize>().try_into().ok()
}

/// Writes the packet, and returns the size of its block. Writes nothing, and returns `None`, if that is too large.
pub fn write_request(out: &mut Vec<u8>, params: &Params) -> Option<u16> {
    let size = block_size(params)?;
    let [low, high] = size.to_le_bytes();
    out.extend([WSGI[0], low, high, WSGI[1]]);
    for text in params.iter().flat_map(|(name, value)| [name, value]) {
        out.extend((text.len() as u16).to_le_bytes());
        out.extend_from_slice(text);
    }
    Some(size)
}
