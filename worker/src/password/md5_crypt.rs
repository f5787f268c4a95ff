//! MD5-crypt, which is what `htpasswd` writes unless it is told otherwise. Apache's `$apr1$` differs from the `$1$`
//! of crypt(5) in that prefix alone.

use md5::{Digest, Md5};

const DIGITS: &[u8; 64] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
/// The digest's bytes in the groups in which they are written, the most significant first.
const GROUPS: [&[usize]; 6] = [&[0, 6, 12], &[1, 7, 13], &[2, 8, 14], &[3, 9, 15], &[4, 10, 5], &[11]];

/// The whole hash, with its prefix and salt.
pub fn md5_crypt(magic: &str, salt: &str, password: &[u8]) -> String {
    let mut text = format!("{magic}{salt}$");
    let digest = digest(magic.as_bytes(), salt.as_bytes(), password);
    for group in GROUPS {
        let bits = group.iter().fold(0, |bits, &index| bits << 8 | usize::from(digest[index]));
        text.extend((0..=group.len()).map(|digit| char::from(DIGITS[bits >> (6 * digit) & 63])));
    }
    text
}

fn digest(magic: &[u8], salt: &[u8], password: &[u8]) -> [u8; 16] {
    let md5 = |parts: &[&[u8]]| -> [u8; 16] { parts.iter().fold(Md5::new(), Md5::chain_update).finalize().into() };
    let filler: Vec<_> = md5(&[password, salt, password]).into_iter().cycle().take(password.len()).collect();
    let length_bits = (0..usize::BITS - password.len().leading_zeros()).map(|bit| password.len() >> bit & 1);
    let spelled_length: Vec<_> = length_bits.map(|bit| if bit == 1 { 0 } else { password[0] }).collect();
    (0..1000).fold(md5(&[password, magic, salt, &filler, &spelled_length]), |digest, round| {
        let (first, last) = if round % 2 == 1 { (password, &digest[..]) } else { (&digest[..], password) };
        md5(&[first, if round % 3 == 0 { &[] } else { salt }, if round % 7 == 0 { &[] } else { password }, last])
    })
}
