//! A table's definition in no system's words. Each system reads into it and writes from it, so no code is for a pair.

pub mod decimals;
mod objects;
pub mod translation;
mod types;

pub use self::objects::{Check, ExpressionIndex, Objects, Partitioning, PartitioningKind, Sequence, View};
pub use self::types::Type;
use crate::database::Database;
use crate::migration::Conversion;

#[derive(Clone, Debug, Default)]
pub struct TableSchema {
    /// Unquoted, as a system without schemas would have it.
    pub name: String,
    /// What `name` was, if a migration has changed it.
    pub renamed_from: Option<String>,
    /// Names the SQL in which `Column::declared` is written. A target that speaks it can keep the exact types.
    pub dialect: &'static str,
    pub columns: Vec<Column>,
    /// The names of the columns that tell its rows apart, in the key's order: the primary key, or a unique key that
    /// stands in for one. Only the latter may have a nullable column.
    pub key: Vec<String>,
    /// For a new table: the job's rows will replace those with their key. That is its unique index, if it has one.
    pub merges_rows: bool,
    /// All but the one behind `key`.
    pub indexes: Vec<Index>,
    pub foreign_keys: Vec<ForeignKey>,
    pub expression_indexes: Vec<ExpressionIndex>,
    pub checks: Vec<Check>,
    pub partitioning: Option<Partitioning>,
    pub comment: String,
}

#[derive(Clone, Debug, Default)]
pub struct Column {
    pub name: String,
    /// What `name` was, if a migration has changed it.
    pub renamed_from: Option<String>,
    /// It holds every value of the column.
    pub type_: Type,
    /// `type_` is of another kind than the source's, so its values may compare and sort otherwise.
    pub is_retyped: bool,
    /// Some of its values may arrive as others, as a zero date arrives as NULL.
    pub has_replaced_values: bool,
    /// The source's type has more decimals than `type_`, but no row had them when it was asked. A later one that does is dirty.
    pub is_cut_to_microseconds: bool,
    /// What a cast does to each value as it is read, if the target's own conversion is not enough.
    pub conversion: Option<Conversion>,
    pub is_unsigned: bool,
    /// As text, its numbers have zeros before them.
    pub is_zero_filled: bool,
    /// It holds years, and takes a number of two digits for one.
    pub is_year: bool,
    /// Its type in the table's dialect. Empty if that is not known.
    pub declared: String,
    pub is_nullable: bool,
    pub default: Option<DefaultValue>,
    /// A default that is no [`DefaultValue`], in the source's SQL.
    pub default_sql: Option<String>,
    /// It is set to the clock whenever its row changes.
    pub is_stamped_on_update: bool,
    /// If the server numbers new rows: the least number that it would give next.
    pub counter: Option<u64>,
    /// The only texts that it takes. Empty if it takes any.
    pub labels: Vec<String>,
    /// Its collation takes `a` and `A` for equal.
    pub ignores_case: bool,
    /// It compares texts by the first level of Unicode's collation algorithm, at which `a` and `á` are equal too.
    pub ignores_accents: bool,
    /// Its text is kept in another encoding than UTF-8, and so has other lengths in bytes.
    pub has_other_encoding: bool,
    /// Each text is filled up with spaces to the column's length.
    pub is_padded: bool,
    /// It compares texts without the spaces at their ends, as `char(n)` does.
    pub ignores_trailing_spaces: bool,
    /// For text or bytes in a key, if the source has looked: the characters or bytes of its longest value.
    pub longest: Option<u32>,
    /// For text in a key: some value ends in a space, or rows that are yet to be merged by the key may.
    pub has_trailing_spaces: bool,
    /// The server computes its values.
    pub is_generated: bool,
    /// How it does so, in the source's SQL.
    pub generation: Option<String>,
    /// The target of a migration between two systems does so too, and takes no values for it.
    pub is_generated_by_target: bool,
    /// `*` leaves it out.
    pub is_invisible: bool,
    pub comment: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DefaultValue {
    Boolean(bool),
    /// A number, a time or a text, as it is usually written.
    Text(String),
    Bytes(Vec<u8>),
    CurrentTimestamp,
    CurrentDate,
}

#[derive(Clone, Debug, Default)]
pub struct Index {
    /// Unique within its table. Empty if the target is to choose one.
    pub name: String,
    pub is_unique: bool,
    pub parts: Vec<IndexPart>,
}

#[derive(Clone, Debug, Default)]
pub struct IndexPart {
    pub column: String,
    /// Only so many characters or bytes of each value count.
    pub prefix: Option<u32>,
    pub is_descending: bool,
}

#[derive(Clone, Debug, Default)]
pub struct ForeignKey {
    pub name: String,
    pub columns: Vec<String>,
    /// The `name` of another table of the same migration.
    pub parent: String,
    pub parent_columns: Vec<String>,
    /// In standard SQL, with a space before it: ` ON DELETE CASCADE`.
    pub rules: String,
}

impl Column {
    pub fn source_name(&self) -> &str {
        self.renamed_from.as_ref().unwrap_or(&self.name)
    }
}

impl TableSchema {
    pub fn source_name(&self) -> &str {
        self.renamed_from.as_ref().unwrap_or(&self.name)
    }

    /// The columns of its key, and those of each unique index.
    pub fn unique_keys(&self) -> impl Iterator<Item = Vec<&String>> {
        let indexes = self.indexes.iter().filter(|index| index.is_unique);
        let indexes = indexes.map(|index| index.parts.iter().map(|part| &part.column).collect());
        (!self.key.is_empty()).then(|| self.key.iter().collect()).into_iter().chain(indexes)
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn has_primary_key(&self) -> bool {
        !self.key.is_empty() && self.key.iter().all(|part| self.column(part).is_some_and(|column| !column.is_nullable))
    }

    pub fn is_in_any_key(&self, column: &str) -> bool {
        let mut indexed = self.indexes.iter().flat_map(|index| &index.parts).map(|part| &part.column);
        self.key.iter().any(|part| part == column) || indexed.any(|part| part == column)
    }

    /// Whether these columns, in any order, are its key or a unique index on whole values.
    pub fn is_unique_on(&self, columns: &[String]) -> bool {
        let is_on =
            |parts: Vec<&String>| parts.len() == columns.len() && columns.iter().all(|one| parts.contains(&one));
        let mut unique = self.indexes.iter().filter(|index| index.is_unique);
        is_on(self.key.iter().collect())
            || unique.any(|index| {
                index.parts.iter().all(|part| part.prefix.is_none())
                    && is_on(index.parts.iter().map(|part| &part.column).collect())
            })
    }

    /// The list of a `CREATE TABLE` in standard SQL: the given definitions of its columns, its key and its unique indexes.
    pub fn with_keys(&self, database: &'static dyn Database, mut definitions: Vec<String>) -> String {
        if !self.key.is_empty() {
            let kind = if self.has_primary_key() { "PRIMARY KEY" } else { "UNIQUE" };
            definitions.push(format!("{kind} ({})", database.quote_all(&self.key)));
        }
        for index in self.indexes.iter().filter(|index| index.is_unique) {
            definitions.push(format!("UNIQUE ({})", database.quote_all(index.parts.iter().map(|part| &part.column))));
        }
        definitions.join(", ")
    }
}

impl Index {
    pub fn unique(columns: impl IntoIterator<Item = String>) -> Self {
        let parts = columns.into_iter().map(|column| IndexPart { column, ..IndexPart::default() }).collect();
        Self { name: String::new(), is_unique: true, parts }
    }
}
