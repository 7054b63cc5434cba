//! Which of a server's tables are followed.

use drover_connector_api::migration::Patterns;

pub struct Scope {
    pub database: String,
    pub patterns: Patterns,
    /// The server's `lower_case_table_names` is set.
    pub ignores_case: bool,
}

impl Scope {
    pub fn is_same_name(&self, one: &str, other: &str) -> bool {
        one == other || self.ignores_case && one.to_lowercase() == other.to_lowercase()
    }

    pub fn is_database(&self, name: &str) -> bool {
        self.is_same_name(name, &self.database)
    }

    /// Whether the migration takes a table or another object of this name, be it there now or made later.
    pub fn takes(&self, name: &str) -> bool {
        self.patterns.take_table(&self.database, name)
    }

    #[inline]
    pub fn has_table(&self, database: &[u8], table: &[u8]) -> bool {
        self.is_database(&String::from_utf8_lossy(database))
            && (!self.patterns.is_partial() || self.takes(&String::from_utf8_lossy(table)))
    }
}
