//! Which tables a migration takes.

use drover_common::{Error, Params, Result};
use globset::{GlobBuilder, GlobMatcher};

/// How the name starts of the table that a follower keeps in its target. No migration takes one.
pub const FOLLOWER_TABLE_PREFIX: &str = "drover_follower_";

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
        (self.include.is_empty() || any_matches(&self.include, names)) && !self.excludes(names)
    }

    /// The same for a table that goes by its own name, with or without its schema's.
    pub fn take_table(&self, schema: &str, name: &str) -> bool {
        self.take(&[name.to_owned(), format!("{schema}.{name}")])
    }

    pub fn excludes(&self, names: &[String]) -> bool {
        any_matches(&self.exclude, names) || names.iter().any(|name| name.starts_with(FOLLOWER_TABLE_PREFIX))
    }

    /// A pattern that matches none of all the names is a typing mistake, which would leave out or replace a table.
    pub fn check<'a>(&self, names: impl Iterator<Item = &'a String> + Clone) -> Result<()> {
        let idle =
            self.include.iter().chain(&self.exclude).filter(|glob| !names.clone().any(|name| glob.is_match(name)));
        Error::join(idle.map(|glob| Error::user(format!("the pattern {} matches no table of the source", glob.glob()))))
    }
}

fn any_matches(globs: &[GlobMatcher], names: &[String]) -> bool {
    globs.iter().any(|glob| names.iter().any(|name| glob.is_match(name)))
}
