//! One user's password hash, in any of the schemes of `htpasswd` that are fit for use.

use base64::{Engine, prelude::BASE64_STANDARD};
use sha_crypt::{PasswordVerifier, ShaCrypt};
use sha1::{Digest, Sha1};
use subtle::ConstantTimeEq;

use super::md5_crypt::md5_crypt;

/// The most that `htpasswd -C` takes. One check then lasts seconds.
const MAX_BCRYPT_COST: u32 = 17;
const MAX_SHA_ROUNDS: u32 = 10_000_000;

const DAMAGED: &str = "the hash is damaged";

#[derive(Clone, PartialEq, Eq)]
pub struct Hash {
    scheme: Scheme,
    text: Box<str>,
}

/// With all that the time of a check depends on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scheme {
    Bcrypt { cost: u32 },
    Md5Crypt { magic: &'static str, salt_length: usize },
    ShaCrypt { digits: usize, rounds: u32, salt_length: usize },
    Sha1,
}

impl Hash {
    pub fn parse(text: &[u8]) -> Result<Self, &'static str> {
        let text = str::from_utf8(text).unwrap_or_default();
        let scheme = match text.split('$').collect::<Vec<_>>()[..] {
            ["", "2a" | "2b" | "2y", ..] => match text.parse::<bcrypt::HashParts>().map_err(|_| DAMAGED)?.get_cost() {
                cost @ 4..=MAX_BCRYPT_COST => Scheme::Bcrypt { cost },
                _ => return Err("the cost of bcrypt is not from 4 to 17"),
            },
            ["", "apr1", ref rest @ ..] => md5_scheme("$apr1$", rest).ok_or(DAMAGED)?,
            ["", "1", ref rest @ ..] => md5_scheme("$1$", rest).ok_or(DAMAGED)?,
            ["", "5", ref rest @ ..] => sha_scheme(43, rest)?,
            ["", "6", ref rest @ ..] => sha_scheme(86, rest)?,
            _ => match text.strip_prefix("{SHA}").map(|digest| BASE64_STANDARD.decode(digest)) {
                Some(Ok(digest)) if digest.len() == Sha1::output_size() => Scheme::Sha1,
                Some(_) => return Err(DAMAGED),
                None => return Err("the password is not hashed with bcrypt, apr1, SHA-256, SHA-512 or SHA-1"),
            },
        };
        Ok(Self { scheme, text: text.into() })
    }

    pub fn costs_as_much_as(&self, other: &Self) -> bool {
        self.scheme == other.scheme
    }

    pub fn matches(&self, password: &[u8]) -> bool {
        let is_own = |text: String| text.as_bytes().ct_eq(self.text.as_bytes()).into();
        match self.scheme {
            Scheme::Bcrypt { .. } => bcrypt::verify(password, &self.text).unwrap_or(false),
            Scheme::ShaCrypt { .. } => ShaCrypt::default().verify_password(password, &*self.text).is_ok(),
            Scheme::Md5Crypt { magic, salt_length } => {
                is_own(md5_crypt(magic, &self.text[magic.len()..][..salt_length], password))
            }
            Scheme::Sha1 => is_own(format!("{{SHA}}{}", BASE64_STANDARD.encode(Sha1::digest(password)))),
        }
    }
}

fn md5_scheme(magic: &'static str, fields: &[&str]) -> Option<Scheme> {
    let [salt, digest] = fields else { return None };
    (salt.len() <= 8 && is_digest(digest, 22)).then_some(Scheme::Md5Crypt { magic, salt_length: salt.len() })
}

fn sha_scheme(digits: usize, fields: &[&str]) -> Result<Scheme, &'static str> {
    let (rounds, salt, digest) = match fields {
        [salt, digest] => (Some(5000), salt, digest),
        [rounds, salt, digest] => (rounds.strip_prefix("rounds=").and_then(|count| count.parse().ok()), salt, digest),
        _ => return Err(DAMAGED),
    };
    match rounds.filter(|_| (1..=16).contains(&salt.len()) && is_digest(digest, digits)).ok_or(DAMAGED)? {
        rounds @ 1000..=MAX_SHA_ROUNDS => Ok(Scheme::ShaCrypt { digits, rounds, salt_length: salt.len() }),
        _ => Err("the rounds are not from 1,000 to 10,000,000"),
    }
}

fn is_digest(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"./".contains(&byte))
}
