//! The Huffman code of RFC 7541 appendix B. The code is canonical, so all tables follow from its lengths.

/// The length in bits of each symbol's code. The last symbol is EOS.
const LENGTHS: [u8; 257] = [
    13, 23, 28, 28, 28, 28, 28, 28, 28, 24, 30, 28, 28, 30, 28, 28, 28, 28, 28, 28, 28, 28, 30, 28, 28, 28, 28, 28, 28,
    28, 28, 28, 6, 10, 10, 12, 13, 6, 8, 11, 10, 10, 8, 11, 8, 6, 6, 6, 5, 5, 5, 6, 6, 6, 6, 6, 6, 6, 7, 8, 15, 6, 12,
    10, 13, 6, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 8, 7, 8, 13, 19, 13, 14, 6, 15, 5, 6,
    5, 6, 5, 6, 6, 6, 5, 7, 7, 6, 6, 6, 5, 6, 7, 6, 5, 5, 6, 7, 7, 7, 7, 7, 15, 11, 14, 13, 28, 20, 22, 20, 20, 22, 22,
    22, 23, 22, 23, 23, 23, 23, 23, 24, 23, 24, 24, 22, 23, 24, 23, 23, 23, 23, 21, 22, 23, 22, 23, 23, 24, 22, 21, 20,
    22, 22, 23, 23, 21, 23, 22, 22, 24, 21, 22, 23, 23, 21, 21, 22, 21, 23, 22, 23, 23, 20, 22, 22, 22, 23, 22, 22, 23,
    26, 26, 20, 19, 22, 23, 22, 25, 26, 26, 26, 27, 27, 26, 24, 25, 19, 21, 26, 27, 27, 26, 27, 24, 21, 21, 26, 26, 28,
    27, 27, 27, 20, 24, 20, 21, 22, 21, 21, 23, 22, 22, 25, 25, 24, 24, 26, 23, 26, 27, 26, 26, 27, 27, 27, 27, 27, 28,
    27, 27, 27, 27, 27, 26, 30,
];
const MAX_LENGTH: usize = 30;
/// Codes of up to this many bits are decoded with one look-up.
const SHORT_BITS: usize = 10;

/// The lookup tables for encoding and decoding, derived from `LENGTHS`.
struct Tables {
    /// The code of each symbol.
    codes: [u32; 257],
    /// The symbols in the order of their codes.
    sorted: [u16; 257],
    /// For each code length: the first code that is too large for it, and what to subtract from a code to index
    /// `sorted`.
    end_code: [u32; MAX_LENGTH + 1],
    bias: [u32; MAX_LENGTH + 1],
    /// The symbol and its code length, indexed by the next `SHORT_BITS` bits. The length is zero for a longer code.
    short: [(u8, u8); 1 << SHORT_BITS],
}

static TABLES: Tables = {
    let mut tables = Tables { codes: [0; _], sorted: [0; _], end_code: [0; _], bias: [0; _], short: [(0, 0); _] };
    let (mut code, mut rank, mut length) = (0, 0, 1);
    while length <= MAX_LENGTH {
        tables.bias[length] = code - rank;
        let mut symbol = 0;
        while symbol < LENGTHS.len() {
            if LENGTHS[symbol] as usize == length {
                tables.codes[symbol] = code;
                tables.sorted[rank as usize] = symbol as u16;
                let mut suffix = 0;
                while length <= SHORT_BITS && suffix < 1 << (SHORT_BITS - length) {
                    tables.short[(code as usize) << (SHORT_BITS - length) | suffix] = (symbol as u8, length as u8);
                    suffix += 1;
                }
                (code, rank) = (code + 1, rank + 1);
            }
            symbol += 1;
        }
        tables.end_code[length] = code;
        (code, length) = (code << 1, length + 1);
    }
    tables
};

/// Returns how many bytes `encode` appends for this text.
pub fn encoded_len(text: &[u8]) -> usize {
    text.iter().map(|&byte| usize::from(LENGTHS[usize::from(byte)])).sum::<usize>().div_ceil(8)
}

pub fn encode(text: &[u8], out: &mut Vec<u8>) {
    let (mut bits, mut count) = (0_u64, 0);
    for symbol in text.iter().map(|&byte| usize::from(byte)) {
        bits = bits << LENGTHS[symbol] | u64::from(TABLES.codes[symbol]);
        count += LENGTHS[symbol];
        while count >= 8 {
            count -= 8;
            out.push((bits >> count) as u8);
        }
    }
    if count > 0 {
        out.push((bits << (8 - count)) as u8 | 0xff >> count);
    }
}

/// Appends the decoded text. Returns `None` if the input holds EOS or its padding is wrong (section 5.2).
pub fn decode(mut input: &[u8], out: &mut Vec<u8>) -> Option<()> {
    out.reserve(input.len() * 8 / 5);
    // The unread bits are the most significant ones of `bits`.
    let (mut bits, mut count) = (0_u64, 0);
    loop {
        while count <= 56
            && let Some(&byte) = input.split_off_first()
        {
            bits |= u64::from(byte) << (56 - count);
            count += 8;
        }
        let (symbol, length) = match TABLES.short[(bits >> (64 - SHORT_BITS)) as usize] {
            (_, 0) => long_symbol(bits)?,
            (symbol, length) => (symbol.into(), length.into()),
        };
        if length > count {
            return (count < 8 && bits.leading_ones() as usize == count).then_some(());
        }
        out.push(u8::try_from(symbol).ok()?);
        (bits, count) = (bits << length, count - length);
    }
}

fn long_symbol(bits: u64) -> Option<(u16, usize)> {
    (SHORT_BITS + 1..=MAX_LENGTH).find_map(|length| {
        let code = (bits >> (64 - length)) as u32;
        (code < TABLES.end_code[length]).then(|| (TABLES.sorted[(code - TABLES.bias[length]) as usize], length))
    })
}
