//! The triggers that may give a column its value before the server checks the row.

use drover_common::Result;

use crate::mysql::quote;
use crate::mysql::wire::{Client, optional};

/// The bodies of the table's `BEFORE INSERT` triggers that the login may see. `None` if the server will not tell.
pub async fn before_insert(client: &mut Client, table: &str) -> Result<Option<Vec<String>>> {
    let Some((schema, name)) = quote::schema_and_name(table) else { return Ok(None) };
    let sql = format!(
        "SELECT ACTION_STATEMENT FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = {schema} \
         AND EVENT_OBJECT_TABLE = {} AND EVENT_MANIPULATION = 'INSERT' AND ACTION_TIMING = 'BEFORE'",
        quote::text(&name)
    );
    let reply = optional(client.query(&sql).await)?;
    Ok(reply.map(|reply| reply.rows.into_iter().flatten().map(Option::unwrap_or_default).collect()))
}

/// Whether the table certainly has no such trigger. A login without the `TRIGGER` right is shown none in any case.
pub async fn are_ruled_out(client: &mut Client, table: &str) -> Result<bool> {
    Ok(before_insert(client, table).await?.is_some_and(|bodies| bodies.is_empty()) && are_shown(client, table).await?)
}

/// A right that is given in another way, such as by a pattern, counts as missing.
pub async fn are_shown(client: &mut Client, table: &str) -> Result<bool> {
    let Some((schema, name)) = quote::schema_and_name(table) else { return Ok(false) };
    let schema = client.query(&format!("SELECT {schema}")).await?.value::<String>().unwrap_or_default();
    let schema = quote::name(&schema);
    let scopes = ["*.*".to_owned(), format!("{schema}.*"), format!("{schema}.{}", quote::name(&name))];
    let gives_right = |grant: &String| {
        let parts = grant.strip_prefix("GRANT ").and_then(|rest| rest.split_once(" ON "));
        parts.is_some_and(|(rights, rest)| {
            rights.split(", ").any(|right| matches!(right, "TRIGGER" | "ALL PRIVILEGES"))
                && scopes.iter().any(|scope| rest.starts_with(&format!("{scope} TO ")))
        })
    };
    let reply = optional(client.query("SHOW GRANTS").await)?.unwrap_or_default();
    let grants: Vec<String> = reply.into_values().collect();
    Ok(grants.iter().any(gives_right) && !grants.iter().any(|grant| grant.starts_with("REVOKE")))
}
