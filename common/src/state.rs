//! The folder for what Drover keeps on this machine.

use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::{env, fs};

use crate::{Error, Result};

/// `$XDG_STATE_HOME/drover/{name}`, created for its owner alone, since dirty rows are users' data.
pub fn folder(name: &str) -> Result<PathBuf> {
    let given = env::var_os("XDG_STATE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    let base = given.or_else(|| Some(env::home_dir()?.join(".local/state")));
    let folder =
        base.ok_or_else(|| Error::user("there is no home folder: set XDG_STATE_HOME"))?.join("drover").join(name);
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(|error| {
        Error::system(format!(
            "cannot create {}: {error}. Set XDG_STATE_HOME to a folder you can write",
            folder.display()
        ))
    })?;
    Ok(folder)
}
