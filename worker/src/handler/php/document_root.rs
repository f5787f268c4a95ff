//! Finds the path under which php-fpm sees the route's `root`.

use std::{
    path::{Path, PathBuf},
    rc::Rc,
};

use conf::{Level, PhpRoot, Route};

use crate::{
    context::Worker,
    fs::Root,
    handler::files,
    message::{RequestError, Status},
};

/// Returns `php_root`, or else the script's directory `dir` with its symbolic links resolved.
///
/// OPcache and PHP's realpath cache go by the script's path, so each deployed release must have a new path. php-fpm
/// also refuses a path with `..` in it.
pub async fn document_root(
    worker: &'static Worker,
    route: &'static Route,
    dir: &'static Path,
) -> Result<Rc<Path>, RequestError> {
    let real_path = async |dir: &'static Path| {
        let root = Root { dir, settings: &route.settings };
        worker.real_paths.get(dir).await.map_err(|error| files::failure(root, b"", &error))
    };
    match &route.settings.php_root {
        None => real_path(dir).await,
        Some(PhpRoot::Fixed(path)) => Ok(path.as_ref().into()),
        Some(PhpRoot::Mapped { from, to }) => {
            let (root, from) = (real_path(dir).await?, real_path(from).await?);
            let Ok(rest) = root.strip_prefix(&from) else {
                let cause =
                    format!("the root {} is not under php_root.from, which is {}", root.display(), from.display());
                return Err(RequestError::failed(Status::INTERNAL_SERVER_ERROR, Level::Error, cause));
            };
            Ok(to.components().chain(rest.components()).collect::<PathBuf>().into())
        }
    }
}
