//! Password files as `htpasswd` writes them.

mod crypt;
mod hash;

use std::{
    collections::hash_map::Entry,
    hint::black_box,
    path::{Path, PathBuf},
};

use conf::{Config, FileRef, Report};
use foldhash::HashMap;

use self::hash::Hash;
use crate::preload;

const MAX_MEBIBYTES: u64 = 64;
/// A file that is no password file has a fault in each line, and a few of them say enough.
const MAX_FAULTS: usize = 10;
const MAX_DECOYS: usize = 8;

/// Every file that some `basic_auth` names.
#[derive(Default)]
pub struct PasswordFiles(HashMap<PathBuf, Passwords>);

impl PasswordFiles {
    pub fn read(config: &Config, report: &mut Report) -> Self {
        let mut files = Self::default();
        for auth in config.all_settings().filter_map(|settings| settings.basic_auth.as_ref()) {
            if !files.0.contains_key(&auth.file.path) {
                files.0.insert(auth.file.path.clone(), Passwords::read(&auth.file, config, report));
            }
        }
        files
    }

    /// `path` comes from the config that these were read for.
    pub fn get(&self, path: &Path) -> &Passwords {
        &self.0[path]
    }
}

/// The users of one file.
#[derive(Default)]
pub struct Passwords {
    users: HashMap<Box<[u8]>, Hash>,
    /// One hash of each cost that the file has.
    decoys: Vec<Hash>,
}

impl Passwords {
    /// Takes long. Every refusal works through one hash of each cost, so its time tells nothing about the user.
    pub fn verify(&self, user: &[u8], password: &[u8]) -> bool {
        let own = self.users.get(user);
        if own.is_some_and(|own| own.matches(password)) {
            return true;
        }
        for decoy in self.decoys.iter().filter(|decoy| own.is_none_or(|own| !own.costs_as_much_as(decoy))) {
            black_box(decoy.matches(password));
        }
        false
    }

    fn read(file: &FileRef, config: &Config, report: &mut Report) -> Self {
        let path = file.path.display();
        let mut passwords = Self::default();
        let text = match preload::text(&file.path, MAX_MEBIBYTES) {
            Ok(text) => text,
            Err(cause) => {
                report.push(config.error(file.origin, format!("cannot read the password file {path}: {cause}")));
                return passwords;
            }
        };
        let lines = text.split(|&byte| byte == b'\n');
        let entries = (1..).zip(lines.map(<[u8]>::trim_ascii)).filter(|(_, line)| !matches!(line, [] | [b'#', ..]));
        let faults = entries.filter_map(|(number, line)| Some((number, passwords.add(line).err()?)));
        let faults: Vec<_> = faults.collect();
        if faults.is_empty() && passwords.users.is_empty() {
            report.push(config.warning(file.origin, format!("{path} has no users, so nobody gets in")));
        }
        let hint = format!("`htpasswd -B {path} USER` sets a password");
        report.extend(
            (faults.into_iter().take(MAX_FAULTS))
                .map(|(number, fault)| config.error(file.origin, format!("{path}:{number}: {fault}")).hint(&hint)),
        );
        passwords
    }

    /// A fault never quotes the line, which may hold a password.
    fn add(&mut self, line: &[u8]) -> Result<(), &'static str> {
        if line.contains(&b'\r') {
            return Err("the line ends in CR alone; save the file with LF or CRLF");
        }
        // What follows a second colon is a comment.
        let mut fields = line.split(|&byte| byte == b':').map(<[u8]>::trim_ascii);
        let (Some(user @ [_, ..]), Some(hash)) = (fields.next(), fields.next()) else {
            return Err("the line is not USER:HASH");
        };
        let hash = Hash::parse(hash)?;
        if self.decoys.len() < MAX_DECOYS && !self.decoys.iter().any(|decoy| decoy.costs_as_much_as(&hash)) {
            self.decoys.push(hash.clone());
        }
        match self.users.entry(user.into()) {
            Entry::Vacant(place) => _ = place.insert(hash),
            Entry::Occupied(first) if *first.get() == hash => {}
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
        let mut passwords = Passwords::default();
        for (user, cost) in [("a", 4), ("b", 5), ("c", 4)] {
            passwords.add(format!("{user}:{}", bcrypt::hash(user, cost).unwrap()).as_bytes()).unwrap();
        }
        passwords.add(b"d:$apr1$x$tMwYqBfQwi3FYAr0aJc8M/").unwrap();
        assert_eq!(passwords.decoys.len(), 3);
        assert!(passwords.verify(b"c", b"c"));
        assert!(!passwords.verify(b"c", b"b") && !passwords.verify(b"nobody", b"a"), "a decoy has let someone in");
    }
}
