//! The digests of crypt(5), as text: MD5-crypt, which is what `htpasswd` writes unless it is told otherwise, and
//! SHA-crypt. The verifier of the `sha-crypt` crate refuses salts that OpenSSL writes, so only its hashing is used.

use md5::{Digest, Md5};
use sha_crypt::{Params, sha256_crypt, sha512_crypt};

const DIGITS: &[u8; 64] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/// Computes MD5-crypt. Apache's `$apr1$` differs from `$1$` only in `magic`.
pub fn md5(magic: &str, salt: &str, password: &[u8]) -> String {
    let order = [0, 6, 12, 1, 7, 13, 2, 8, 14, 3, 9, 15, 4, 10, 5, 11];
    encode(&md5_digest(magic.as_bytes(), salt.as_bytes(), password), order)
}

pub fn sha256(rounds: Params, salt: &str, password: &[u8]) -> String {
    let order = (0..10).flat_map(|group| (0..3).map(move |place| group + (place + 2 * group) % 3 * 10));
    encode(&sha256_crypt(password, salt.as_bytes(), rounds), order.chain([31, 30]))
}

pub fn sha512(rounds: Params, salt: &str, password: &[u8]) -> String {
    let order = (0..21).flat_map(|group| (0..3).map(move |place| group + (place + group) % 3 * 21));
    encode(&sha512_crypt(password, salt.as_bytes(), rounds), order.chain([63]))
}

/// Encodes a digest in the Base64 of crypt(5): takes the bytes in `order`, three at a time, and writes the least
/// significant digit first.
fn encode(digest: &[u8], order: impl IntoIterator<Item = usize>) -> String {
    let bytes: Vec<_> = order.into_iter().map(|index| usize::from(digest[index])).collect();
    let digits = |group: &[usize]| {
        let bits = group.iter().fold(0, |bits, byte| bits << 8 | byte);
        (0..=group.len()).map(move |digit| char::from(DIGITS[bits >> (6 * digit) & 63]))
    };
    bytes.chunks(3).flat_map(digits).collect()
}

fn md5_digest(magic: &[u8], salt: &[u8], password: &[u8]) -> [u8; 16] {
    let md5 = |parts: &[&[u8]]| -> [u8; 16] { parts.iter().fold(Md5::new(), Md5::chain_update).finalize().into() };
    let filler: Vec<_> = md5(&[password, salt, password]).into_iter().cycle().take(password.len()).collect();
    let length_bits = (0..usize::BITS - password.len().leading_zeros()).map(|bit| password.len() >> bit & 1);
    let spelled_length: Vec<_> = length_bits.map(|bit| if bit == 1 { 0 } else { password[0] }).collect();
    (0..1000).fold(md5(&[password, magic, salt, &filler, &spelled_length]), |digest, round| {
        let (first, last) = if round % 2 == 1 { (password, &digest[..]) } else { (&digest[..], password) };
        md5(&[first, if round % 3 == 0 { &[] } else { salt }, if round % 7 == 0 { &[] } else { password }, last])
    })
}
