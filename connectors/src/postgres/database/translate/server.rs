//! What the target can do, and the way in which its text will ignore case.

use std::collections::HashSet;

use drover_common::Result;
use drover_connector_api::database::{Access, Probe, Script};
use drover_connector_api::migration::{Losses, SourceTable};
use drover_connector_api::schema::Column;

use crate::postgres::database::new_table::KnownTypes;
use crate::postgres::database::target::TargetSchema;
use crate::postgres::database::types::DIALECT;
use crate::postgres::{Dialect, literal};

/// Compares by the first level of Unicode's collation algorithm.
pub const COLLATION: &str = "ignore_case_and_accents";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caseless {
    /// [`COLLATION`], with which `LIKE` works from release 18 on.
    Collation,
    /// The extension's type, which compares texts in lower case.
    Citext,
    /// Only unique keys and translated SQL ignore case, by `lower()`.
    Lacking,
}

pub struct Server {
    pub dialect: Dialect,
    /// GaussDB has 9.
    pub release: u32,
    pub is_utf8: bool,
    /// GaussDB's A mode.
    pub has_no_empty_text: bool,
    pub caseless: Caseless,
    /// What makes the collation or the extension. It names its schema, which outlasts the tables.
    pub preparation: Vec<String>,
    /// Those of its own types that a source of the same dialect declares.
    pub kept_types: HashSet<String>,
}

impl Server {
    pub async fn ask(
        access: &Access,
        destination: &mut TargetSchema,
        tables: &[SourceTable],
        losses: &mut Losses,
    ) -> Result<Self> {
        let sql = "SELECT current_setting('server_version_num')::int / 10000, current_setting('server_encoding') = 'UTF8', \
            ''::text IS NULL, EXISTS (SELECT 1 FROM pg_type WHERE typname = 'citext' AND pg_type_is_visible(oid))";
        let answer = destination.target.connection().query(sql).await?;
        let (row, schema) = (answer.last()?, &destination.schema);
        let mut server = Self {
            dialect: Dialect::of(access),
            release: row.number(0),
            is_utf8: row.flag(1),
            has_no_empty_text: row.flag(2),
            caseless: Caseless::Lacking,
            preparation: Vec::new(),
            kept_types: kept_types(access, tables).await?,
        };
        let mut all = tables.iter().flat_map(|table| &table.schema.columns);
        if all.any(|column| column.ignores_trailing_spaces && !column.is_padded) {
            let why = "'a' and 'a ' are two values in the target";
            losses.leave("ignoring spaces at the end of text", ("all text whose collation pads", ""), "", why);
        }
        let columns: Vec<&Column> =
            tables.iter().flat_map(|table| &table.schema.columns).filter(|column| column.ignores_case).collect();
        if columns.is_empty() {
            return Ok(server);
        }
        let collation = format!(
            "CREATE COLLATION IF NOT EXISTS {schema}.{COLLATION} (provider = icu, locale = 'und-u-ks-level1', deterministic = false)"
        );
        let extension = format!("CREATE EXTENSION IF NOT EXISTS citext SCHEMA {schema}");
        // The collation takes more for equal than the source's other collations do, and could merge their keys.
        let is_alike = server.release >= 18 && columns.iter().all(|column| column.ignores_accents);
        let mut ways = Vec::from_iter(is_alike.then_some((Caseless::Collation, vec![collation])));
        let extension = (!row.flag(3)).then_some(extension);
        ways.push((Caseless::Citext, extension.into_iter().chain(operators(schema)).collect()));
        let mut refusal = String::new();
        for (caseless, preparation) in ways {
            match access.rehearse_in_transaction(Script::new(preparation.clone())).await {
                Ok(()) => {
                    (server.caseless, server.preparation) = (caseless, preparation);
                    break;
                }
                Err(error) if error.is_retryable() => return Err(error),
                Err(error) => refusal = error.to_string(),
            }
        }
        server.note_differences(&refusal, losses);
        Ok(server)
    }

    fn note_differences(&self, refusal: &str, losses: &mut Losses) {
        let mut leave = |what, why: &str| losses.leave(what, ("all text that ignores case", ""), "", why);
        match self.caseless {
            Caseless::Collation => {}
            Caseless::Citext => leave("ignoring accents", "it is citext, which heeds them"),
            Caseless::Lacking => leave(
                "ignoring case in the application's queries, though unique keys still do",
                &format!("have citext installed in a schema of the search path, and migrate again ({refusal})"),
            ),
        }
    }
}

/// `citext` heeds case against a parameter that is declared as text, as JDBC declares all. These make it ignore case
/// there too, and use its indexes. Their mirror images would take over comparisons of a constant with plain text.
///
/// They fail if the extension is in a schema off the search path, where its own operators would not be found either.
fn operators(schema: &str) -> impl Iterator<Item = String> {
    [("=", "eq"), ("<>", "ne"), ("~~", "like"), ("!~~", "not_like")].into_iter().map(move |(sign, name)| {
        let function = format!("{schema}.citext_{name}_text");
        let block = format!(
            "BEGIN CREATE FUNCTION {function}(citext, text) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE \
             AS 'SELECT $1 {sign} CAST($2 AS citext)'; \
             CREATE OPERATOR {schema}.{sign} (LEFTARG = citext, RIGHTARG = text, PROCEDURE = {function}); \
             EXCEPTION WHEN duplicate_function THEN NULL; END"
        );
        format!("DO {}", literal(&block))
    })
}

async fn kept_types(access: &Access, tables: &[SourceTable]) -> Result<HashSet<String>> {
    let own = tables.iter().filter(|table| table.schema.dialect == DIALECT).flat_map(|table| &table.schema.columns);
    let mut session = access.session(&[])?;
    let mut known = KnownTypes::new(Dialect::of(access));
    let mut kept = HashSet::new();
    for column in own.filter(|column| !column.declared.is_empty() && column.labels.is_empty()) {
        if known.type_of(&mut Probe::new(&mut session, 0), DIALECT, column).await? == column.declared {
            kept.insert(column.declared.clone());
        }
    }
    Ok(kept)
}
