//! Finds out what is at a path and why it would be hidden, for `explain`.

use std::path::Path;

use conf::Settings;

use super::{FileRequest, FileRole, Worker, failure, hidden};
use crate::{
    fs::{FileKind, HideReason, Root, hide_reason, on_disk},
    message::{Request, RequestError},
    runtime::JobError,
};

/// What the file handler would find at a path.
pub enum PathStatus {
    /// The path of the file, or of the directory's index.
    File(Vec<u8>),
    Listing,
    NoIndex,
    Dotfile,
    Withheld(HideReason),
    Missing,
}

pub async fn inspect(
    worker: &'static Worker,
    root: &'static Path,
    path: &[u8],
    request: &Request,
    settings: &'static Settings,
) -> Result<PathStatus, RequestError> {
    let file_request =
        FileRequest { worker, root: Root { dir: root, settings }, path, request, role: FileRole::Named, recall: None };
    Ok(match super::kind(worker, root, path, settings).await? {
        _ if hidden::is_dotfile(path, settings) => PathStatus::Dotfile,
        _ if hidden::matches_pattern(path, settings) => PathStatus::Withheld(HideReason::Pattern),
        FileKind::Missing => PathStatus::Missing,
        FileKind::File => match reason_to_withhold(worker, file_request.root, path).await {
            Ok(reason) => reason.map_or_else(|| PathStatus::File(path.into()), PathStatus::Withheld),
            Err(error) => return Err(failure(file_request.root, path, &error)),
        },
        FileKind::Directory => {
            match file_request.index(&[path.strip_suffix(b"/").unwrap_or(path), b"/"].concat()).await? {
                Some((index, _)) => PathStatus::File(index),
                None if settings.listing => PathStatus::Listing,
                None => PathStatus::NoIndex,
            }
        }
    })
}

async fn reason_to_withhold(worker: &'static Worker, root: Root, path: &[u8]) -> Result<Option<HideReason>, JobError> {
    let (meta, path, private) = (root.stat(path).await?, path.to_vec(), &worker.prepared.private_files);
    on_disk(move || Ok(hide_reason(root, &path, &meta, private))).await
}
