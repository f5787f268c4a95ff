//! What is at a path, for `explain`.

use std::path::Path;

use conf::Settings;

use super::{Ask, Failure, Role, Services, hidden};
use crate::{
    fs::{Kind, Root},
    http::Request,
};

pub enum Survey {
    /// The path of the file, or of the directory's index.
    File(Vec<u8>),
    Listing,
    NoIndex,
    Dotfile,
    PhpSource,
    Missing,
}

pub async fn survey(
    services: &'static Services,
    root: &'static Path,
    path: &[u8],
    request: &Request,
    settings: &'static Settings,
) -> Result<Survey, Failure> {
    let ask = Ask { services, root: Root { dir: root, settings }, path, request, role: Role::Named };
    Ok(match super::kind(services, root, path, settings).await? {
        _ if hidden::is_dotfile(path, settings) => Survey::Dotfile,
        Kind::Missing => Survey::Missing,
        _ if hidden::is_php_source(path, settings) => Survey::PhpSource,
        Kind::File => Survey::File(path.into()),
        Kind::Directory => match ask.index(&[path.strip_suffix(b"/").unwrap_or(path), b"/"].concat()).await? {
            Some((index, _)) => Survey::File(index),
            None if settings.listing => Survey::Listing,
            None => Survey::NoIndex,
        },
    })
}
