//! Asks for some of the rows of a query that Drover wrote. Such a query is one `SELECT`, and starts with that word.

use super::Syntax;

impl Syntax {
    pub fn first_rows(self, query: &str, count: u64) -> String {
        match self {
            Self::SqlServer => query.replacen("SELECT", &format!("SELECT TOP {count}"), 1),
            Self::Oracle => format!("{query} FETCH FIRST {count} ROWS ONLY"),
            _ => format!("{query} LIMIT {count}"),
        }
    }

    /// The one row that follows so many others. The query ends in its `ORDER BY`.
    pub fn row_after(self, query: &str, skipped: u64) -> String {
        match self {
            Self::SqlServer | Self::Oracle => format!("{query} OFFSET {skipped} ROWS FETCH NEXT 1 ROWS ONLY"),
            _ => format!("{query} LIMIT 1 OFFSET {skipped}"),
        }
    }
}
