//! Which tables a migration takes.

use drover_common::{Error, Params, Result};
use globset::{GlobBuilder, GlobMatcher};

/// A pattern matches a table's name with or without its schema.
#[derive(Clone)]
pub struct Patterns {
    include: Vec<GlobMatcher>,
    exclude: Vec<GlobMatcher>,
}

impl Patterns {
    pub fn read(params: &Params) -> Self {
        let read = |key| {
            let glob = |pattern: &String| GlobBuilder::new(pattern).build().map_err(|why| params.refuse(key, why)).ok();
            params.texts(key).iter().filter_map(glob).map(|glob| glob.compile_matcher()).collect()
        };
        Self { include: read("include"), exclude: read("exclude") }
    }

    pub fn is_partial(&self) -> bool {
        !self.include.is_empty() || !self.exclude.is_empty()
    }

    /// Whether a table that goes by any of these names is taken.
    pub fn take(&self, names: &[String]) -> bool {
        let any = |globs: &[GlobMatcher]| globs.iter().any(|glob| names.iter().any(|name| glob.is_match(name)));
        (self.include.is_empty() || any(&self.include)) && !any(&self.exclude)
    }

    pub fn excludes(&self, names: &[String]) -> bool {
        self.exclude.iter().any(|glob| names.iter().any(|name| glob.is_match(name)))
    }

    /// A pattern that matches none of all the names is a typing mistake, which would leave out or replace a table.
    pub fn check<'a>(&self, names: impl Iterator<Item = &'a String> + Clone) -> Result<()> {
        let idle =
            self.include.iter().chain(&self.exclude).filter(|glob| !names.clone().any(|name| glob.is_match(name)));
        Error::join(idle.map(|glob| Error::user(format!("the pattern {} matches no table of the source", glob.glob()))))
    }
}
