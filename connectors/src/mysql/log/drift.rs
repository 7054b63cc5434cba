//! In another system, later tables and columns get less than those of the first copy. A cutover names what they lack.

use drover_common::Result;

use super::Origin;
use super::definitions::Definitions;

/// Each row is a table, a column if only that counts, and what people call the thing.
const OBJECTS: [&str; 3] = [
    "SELECT DISTINCT TABLE_NAME, NULL, CONCAT('the index ', INDEX_NAME) FROM information_schema.STATISTICS \
     WHERE TABLE_SCHEMA = DATABASE() AND NON_UNIQUE = 1",
    "SELECT TABLE_NAME, NULL, CONCAT('the constraint ', CONSTRAINT_NAME) FROM information_schema.TABLE_CONSTRAINTS \
     WHERE TABLE_SCHEMA = DATABASE() AND CONSTRAINT_TYPE IN ('FOREIGN KEY', 'CHECK')",
    "SELECT TABLE_NAME, COLUMN_NAME, CONCAT('the ON UPDATE of the column ', COLUMN_NAME) FROM information_schema.COLUMNS \
     WHERE TABLE_SCHEMA = DATABASE() AND LOWER(EXTRA) LIKE '%on update%'",
];

pub async fn since(start: &Definitions, origin: &mut Origin) -> Result<Vec<String>> {
    let mut drift = Vec::new();
    for sql in OBJECTS {
        for row in origin.connection.client.query(sql).await?.rows {
            let [Some(table), column, Some(object)] = &row[..] else { continue };
            let was_copied = start
                .find(table, &origin.scope)
                .is_some_and(|(_, copied)| column.as_ref().is_none_or(|column| copied.column(column).is_some()));
            if origin.scope.takes(table) && !was_copied {
                drift.push(format!("{object} of {table} is new"));
            }
        }
    }
    Ok(drift)
}
