//! One user's password hash, in any of the schemes of `htpasswd` that are fit for use.

use aws_lc_rs::{
    constant_time::verify_slices_are_equal,
    digest::{SHA1_FOR_LEGACY_USE_ONLY as SHA1, digest},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use sha_crypt::Params;
use yescrypt::{PasswordVerifier, Yescrypt};

use super::crypt;

/// The highest cost that `htpasswd -C` accepts. One check then takes seconds.
const MAX_BCRYPT_COST: u32 = 17;
const MAX_SHA_ROUNDS: u32 = 10_000_000;
/// The memory of one check, which is 16 MiB at libxcrypt's default cost and 128 MiB at cost 8.
const MAX_YESCRYPT_BYTES: u128 = 128 << 20;
const SHA256_DIGITS: usize = 43;
const SHA512_DIGITS: usize = 86;

const DAMAGED: &str = "the hash is damaged";

/// One user's parsed password hash.
#[derive(Clone, PartialEq, Eq)]
pub struct Hash {
    scheme: Scheme,
    text: Box<str>,
}

/// A hash algorithm, with all parameters that the time of a check depends on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scheme {
    Bcrypt {
        cost: u32,
    },
    Md5Crypt {
        magic: &'static str,
        salt_length: usize,
    },
    ShaCrypt {
        digits: usize,
        rounds: Params,
        salt_length: usize,
    },
    Yescrypt(yescrypt::Params),
    /// `{SHA}`, or `{SSHA}`, which has a salt after the digest.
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
            ["", "5", ref rest @ ..] => sha_scheme(SHA256_DIGITS, rest)?,
            ["", "6", ref rest @ ..] => sha_scheme(SHA512_DIGITS, rest)?,
            ["", "y", ref rest @ ..] => yescrypt_scheme(rest)?,
            _ if text.starts_with("{SHA}") || text.starts_with("{SSHA}") => {
                sha1_parts(text).map(|_| Scheme::Sha1).ok_or(DAMAGED)?
            }
            _ => return Err("the password is not hashed with bcrypt, yescrypt, apr1, SHA-256, SHA-512 or SHA-1"),
        };
        Ok(Self { scheme, text: text.into() })
    }

    pub fn costs_as_much_as(&self, other: &Self) -> bool {
        self.scheme == other.scheme
    }

    pub fn matches(&self, password: &[u8]) -> bool {
        let salt = || self.text.rsplit('$').nth(1).unwrap_or_default();
        let ending = match self.scheme {
            Scheme::Bcrypt { .. } => return bcrypt::verify(password, &self.text).unwrap_or(false),
            Scheme::Md5Crypt { magic, .. } => crypt::md5(magic, salt(), password),
            Scheme::ShaCrypt { digits: SHA256_DIGITS, rounds, .. } => crypt::sha256(rounds, salt(), password),
            Scheme::ShaCrypt { rounds, .. } => crypt::sha512(rounds, salt(), password),
            Scheme::Yescrypt(_) => return Yescrypt::default().verify_password(password, &*self.text).is_ok(),
            Scheme::Sha1 => {
                return sha1_parts(&self.text).is_some_and(|(own, salt)| {
                    verify_slices_are_equal(&own, digest(&SHA1, &[password, &salt].concat()).as_ref()).is_ok()
                });
            }
        };
        let own = &self.text.as_bytes()[self.text.len().saturating_sub(ending.len())..];
        verify_slices_are_equal(own, ending.as_bytes()).is_ok()
    }
}

/// Splits a SHA-1 hash into its digest and its salt.
fn sha1_parts(text: &str) -> Option<(Vec<u8>, Vec<u8>)> {
    let (scheme, encoded) = text.split_once('}')?;
    let mut digest = BASE64_STANDARD.decode(encoded).ok().filter(|bytes| bytes.len() >= SHA1.output_len())?;
    let salt = digest.split_off(SHA1.output_len());
    (scheme == "{SSHA" || salt.is_empty()).then_some((digest, salt))
}

fn yescrypt_scheme(fields: &[&str]) -> Result<Scheme, &'static str> {
    let [params, salt, digest] = fields else { return Err(DAMAGED) };
    // A fourth character would set the time cost or the parallelism, which no tool writes and which have no bound.
    if params.len() != 3 || !is_digest(salt, salt.len()) || !is_digest(digest, SHA256_DIGITS) {
        return Err(DAMAGED);
    }
    let params: yescrypt::Params = params.parse().map_err(|_| DAMAGED)?;
    if 128 * u128::from(params.n()) * u128::from(params.r()) > MAX_YESCRYPT_BYTES {
        return Err("the cost of yescrypt is above 8, which takes 128 MiB for each check");
    }
    Ok(Scheme::Yescrypt(params))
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
    let rounds = rounds.filter(|_| (1..=16).contains(&salt.len()) && is_digest(digest, digits)).ok_or(DAMAGED)?;
    match Params::new(rounds) {
        Ok(params) if rounds <= MAX_SHA_ROUNDS => {
            Ok(Scheme::ShaCrypt { digits, rounds: params, salt_length: salt.len() })
        }
        _ => Err("the rounds are not from 1,000 to 10,000,000"),
    }
}

fn is_digest(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"./".contains(&byte))
}
