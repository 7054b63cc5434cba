//! What the target's users have added to the tables that are replaced.

use std::collections::HashSet;

use drover_common::Result;
use drover_connector_api::migration::notes_on;
use drover_connector_api::sql::{Syntax, unquote};

use super::dependents::dropped_relations;
use crate::postgres::database::target::{column, text_array};
use crate::postgres::net::Connection;

fn old_tables(drops: &[String]) -> String {
    format!(
        "WITH old AS (SELECT c.oid AS id, format('%I.%I', nspname, relname) AS name, relacl, relowner, relrowsecurity \
         FROM unnest({}) dropped JOIN pg_class c ON c.oid = to_regclass(dropped) JOIN pg_namespace n ON n.oid = relnamespace \
         WHERE relkind IN ('r', 'p'))",
        text_array(dropped_relations(drops).into_iter())
    )
}

/// Statements that give the new tables the old ones' grants. Without its policies, a table's would show more rows.
pub async fn grants(target: &mut Connection, drops: &[String]) -> Result<Vec<String>> {
    let sql = format!(
        "{} SELECT format('GRANT %s ON %s TO %s%s', string_agg(privilege_type, ', '), name, \
           CASE grantee WHEN 0 THEN 'PUBLIC' ELSE quote_ident(pg_get_userbyid(grantee)) END, \
           CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END) \
         FROM old, aclexplode(relacl) WHERE grantee <> relowner AND NOT relrowsecurity GROUP BY name, grantee, is_grantable",
        old_tables(drops)
    );
    column(target, &sql).await
}

/// Notes on what goes with the old tables, and is not among the statements that make the new ones.
pub async fn losses(
    target: &mut Connection,
    drops: &[String],
    statements: &[String],
    keeps_grants: bool,
) -> Result<Vec<String>> {
    let sql = format!(
        "{} SELECT 'index ' || relname, name, relname::text FROM old JOIN pg_index ON indrelid = id JOIN pg_class c ON c.oid = indexrelid \
           WHERE NOT relispartition \
         UNION ALL SELECT 'trigger ' || tgname, name, tgname FROM old JOIN pg_trigger ON tgrelid = id WHERE NOT tgisinternal \
         UNION ALL SELECT 'policy ' || polname, name, polname FROM old JOIN pg_policy ON polrelid = id \
         UNION ALL SELECT 'grants', name, NULL FROM old WHERE {keeps_grants} AND relrowsecurity AND relacl IS NOT NULL \
         UNION ALL SELECT 'grants on column ' || attname, name, NULL FROM old JOIN pg_attribute ON attrelid = id \
           WHERE {keeps_grants} AND attacl IS NOT NULL ORDER BY 2, 1",
        old_tables(drops)
    );
    let tokens = statements.iter().flat_map(|sql| Syntax::Postgres.tokens(sql));
    let made: HashSet<String> = tokens.map(|token| unquote(token.text)).collect();
    let all = target.query(&sql).await.map_err(|fault| fault.at("checking the target"))?.rows;
    let lost = all.iter().filter(|row| !made.contains(row.text(2)) || row.get(2).is_none());
    let lost: Vec<String> = lost.map(|row| format!("{} of {}", row.text(0), row.text(1))).collect();
    Ok(notes_on("the target's own are dropped with their tables", &lost))
}
