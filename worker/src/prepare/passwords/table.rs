//! The users of one password file, parsed from the format that `htpasswd` writes.

use std::{collections::hash_map::Entry, hint::black_box, path::Path};

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::hash::Hash;
use crate::prepare::Findings;

/// The most findings that are reported. A file of another format has an error in every line, and a few say enough.
const MAX_FINDINGS: usize = 10;
const MAX_DECOYS: usize = 8;

/// The users of one version of a password file. The default lets nobody in.
#[derive(Default)]
pub struct Passwords {
    /// The hash of each user. `None` marks a user who is locked, or whose line is invalid.
    users: HashMap<Box<[u8]>, Option<Hash>>,
    /// One hash of each cost in the file. `verify` checks them too, so that every refusal takes the same time.
    decoys: Vec<Hash>,
    version: u64,
}

impl Passwords {
    /// Parses a file's text. A faulty line locks its user out, and leaves the other users alone. No message quotes a hash,
    /// which may be a plain password.
    pub fn parse(path: &Path, text: &[u8]) -> (Self, Findings) {
        let mut passwords = Self { version: Self::version_of(text), ..Self::default() };
        let (mut findings, path) = (Findings::default(), path.display());
        let lines = (1..).zip(text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii));
        for (number, line) in lines.filter(|(_, line)| !matches!(line, [] | [b'#', ..])) {
            // What follows a second colon is a comment.
            let mut fields = line.split(|&byte| byte == b':').map(<[u8]>::trim_ascii);
            let (user, hash) = (fields.next().unwrap_or_default(), fields.next());
            let outcome = match hash.filter(|_| !user.is_empty()) {
                _ if line.contains(&b'\r') => Err("the line ends in CR alone; save the file with LF or CRLF"),
                None => Err("the line is not USER:HASH"),
                // These marks lock a user, as in shadow(5).
                Some([b'!' | b'*', ..]) => Ok(None),
                Some(hash) => Hash::parse(hash).map(Some),
            };
            let (list, remark) = match outcome.and_then(|hash| hash.map(|hash| passwords.add(user, hash)).transpose()) {
                Ok(Some(())) => continue,
                Ok(None) => (&mut findings.warnings, format!("the user \"{}\" is locked", user.escape_ascii())),
                Err(fault) => (&mut findings.errors, fault.into()),
            };
            passwords.users.insert(user.into(), None);
            if list.len() < MAX_FINDINGS {
                list.push(format!("{path}:{number}: {remark}"));
            }
        }
        if passwords.users.is_empty() {
            findings.warnings.push(format!("{path} has no users, so nobody gets in"));
        }
        (passwords, findings)
    }

    /// Returns the version of a file with this text.
    pub fn version_of(text: &[u8]) -> u64 {
        xxh3_64(text)
    }

    /// Returns a digest of the text that these users were parsed from.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Checks a password, which is slow on purpose. Every refusal computes one hash of each cost, so its time does not
    /// tell whether the user exists.
    pub(crate) fn verify(&self, user: &[u8], password: &[u8]) -> bool {
        let own = self.users.get(user).and_then(Option::as_ref);
        if own.is_some_and(|own| own.matches(password)) {
            return true;
        }
        for decoy in self.decoys.iter().filter(|decoy| own.is_none_or(|own| !own.costs_as_much_as(decoy))) {
            black_box(decoy.matches(password));
        }
        false
    }

    fn add(&mut self, user: &[u8], hash: Hash) -> Result<(), &'static str> {
        if self.decoys.len() < MAX_DECOYS && !self.decoys.iter().any(|decoy| decoy.costs_as_much_as(&hash)) {
            self.decoys.push(hash.clone());
        }
        match self.users.entry(user.into()) {
            Entry::Vacant(place) => _ = place.insert(Some(hash)),
            // A user who is locked stays locked.
            Entry::Occupied(first) if first.get().as_ref().is_none_or(|first| *first == hash) => {}
            Entry::Occupied(_) => return Err("an earlier line gives this user another password"),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn there_is_one_decoy_for_each_cost() {
        let line = |(user, cost)| format!("{user}:{}\n", bcrypt::hash(user, cost).unwrap());
        let text = [("a", 4), ("b", 5), ("c", 4)].map(line).concat() + "d:$apr1$x$tMwYqBfQwi3FYAr0aJc8M/";
        let (passwords, _) = Passwords::parse(Path::new("users"), text.as_bytes());
        assert_eq!(passwords.decoys.len(), 3);
        assert!(passwords.verify(b"c", b"c"));
        assert!(!passwords.verify(b"c", b"b") && !passwords.verify(b"nobody", b"a"), "a decoy has let someone in");
    }
}
