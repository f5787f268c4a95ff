//! What is at a path, for `explain`.

use std::path::Path;

use conf::Settings;

use super::{FileRequest, Role, Worker, failure, hidden};
use crate::{
    fs::{Kind, Reason, Root, on_disk, withheld},
    message::{Request, RequestError},
    runtime::JobError,
};

pub enum Survey {
    /// The path of the file, or of the directory's index.
    File(Vec<u8>),
    Listing,
    NoIndex,
    Dotfile,
    Withheld(Reason),
    Missing,
}

pub async fn survey(
    worker: &'static Worker,
    root: &'static Path,
    path: &[u8],
    request: &Request,
    settings: &'static Settings,
) -> Result<Survey, RequestError> {
    let ask = FileRequest { worker, root: Root { dir: root, settings }, path, request, role: Role::Named };
    Ok(match super::kind(worker, root, path, settings).await? {
        _ if hidden::is_dotfile(path, settings) => Survey::Dotfile,
        _ if hidden::matches_pattern(path, settings) => Survey::Withheld(Reason::Pattern),
        Kind::Missing => Survey::Missing,
        Kind::File => match reason_to_withhold(worker, ask.root, path).await {
            Ok(reason) => reason.map_or_else(|| Survey::File(path.into()), Survey::Withheld),
            Err(error) => return Err(failure(ask.root, path, &error)),
        },
        Kind::Directory => match ask.index(&[path.strip_suffix(b"/").unwrap_or(path), b"/"].concat()).await? {
            Some((index, _)) => Survey::File(index),
            None if settings.listing => Survey::Listing,
            None => Survey::NoIndex,
        },
    })
}

async fn reason_to_withhold(worker: &'static Worker, root: Root, path: &[u8]) -> Result<Option<Reason>, JobError> {
    let (meta, path, private) = (root.look(path).await?, path.to_vec(), &worker.prepared.private_files);
    on_disk(move || Ok(withheld(root, &path, &meta, private))).await
}
