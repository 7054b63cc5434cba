//! `--overwrite`: the new objects are made in schemas of their own, and take the old ones' place once they are whole.

mod belongings;
mod dependents;
mod moves;
mod renaming;

use std::collections::BTreeSet;

use drover_common::footprint::digest;
use drover_common::work::{Stage, StageKind, Work};
use drover_common::{Error, Result};
use drover_connector_api::database::{Access, Script};
use drover_connector_api::migration::Inventory;

pub use self::dependents::Dependents;
pub use self::renaming::Renaming;
use super::rehearsal::{LIMIT_LOCK_WAIT, room_for_locks};
use super::target::{STATEMENTS_PER_STEP, column};
use crate::postgres::net::Connection;
use crate::postgres::source::Whole;
use crate::postgres::{Dialect, identifier, literal};

const PREFIX: &str = "drover_new_";
/// Dropping a table locks its indexes, types and storage too.
const LOCKS_PER_STATEMENT: usize = 4;

/// It needs no quotes.
fn staging_schema(schema: &str) -> String {
    let is_plain = schema.len() <= 50 && schema.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    format!("{PREFIX}{}", if is_plain { schema.to_owned() } else { digest([schema]) })
}

pub struct Swap {
    /// Those whose objects are staged.
    pub schemas: BTreeSet<String>,
    /// The statements that take the old objects away.
    pub drops: Vec<String>,
    /// What can be made only once the new objects are in place.
    pub after_swap: Vec<String>,
    /// The target's own, for statements that name no schema. `None` if all do.
    pub search_path: Option<String>,
    /// If not, new objects get what the target grants by default in their schema.
    pub keeps_owners: bool,
}

/// For the stages that `translate` has planned, whose statements name no schema.
pub async fn divert_translated(access: &Access, inventory: &mut Inventory) -> Result<()> {
    let drop_stages: Vec<Stage> = inventory.before.extract_if(.., |stage| stage.kind == StageKind::Drop).collect();
    if drop_stages.is_empty() {
        return Ok(());
    }
    let mut target = Whole::hold(access, &[]).await?;
    let target = target.connection();
    let facts = target.query("SELECT current_schema(), current_setting('search_path')").await?;
    let [schema, path] = [0, 1].map(|column| facts.last().map(|row| row.text(column).to_owned()));
    let (schema, path) = (schema?, path?);
    let staging = staging_schema(&schema);
    let divert = |mut statements: Vec<String>| {
        statements.insert(0, set_search_path(&format!("{staging}, {path}")));
        statements
    };
    edit_scripts(inventory, divert)?;
    for table in &mut inventory.tables {
        table.staged_as = Some(format!("{staging}.{}", identifier(&table.schema.name)));
    }
    let (schemas, drops) = (BTreeSet::from([schema]), statements_of(&drop_stages)?);
    let swap = Swap { schemas, drops, after_swap: Vec::new(), search_path: Some(path), keeps_owners: false };
    swap.add_stages(access, target, inventory).await
}

fn set_search_path(path: &str) -> String {
    format!("SELECT pg_catalog.set_config('search_path', {}, true)", literal(path))
}

/// Changes the statements of all scripts that run before the swap.
pub fn edit_scripts(inventory: &mut Inventory, edit: impl Fn(Vec<String>) -> Vec<String>) -> Result<()> {
    let stages = inventory.before.iter_mut().chain(&mut inventory.after);
    for work in stages.filter(|stage| stage.kind != StageKind::Triggers).flat_map(|stage| &mut stage.tasks) {
        if let Work::Step(step) = work
            && let Some(script) = Script::of(step)?
        {
            *step = Script { statements: edit(script.statements), ..script }.step(step.label.clone())?;
        }
    }
    Ok(())
}

fn statements_of<'a>(stages: impl IntoIterator<Item = &'a Stage>) -> Result<Vec<String>> {
    let mut statements = Vec::new();
    for work in stages.into_iter().flat_map(|stage| &stage.tasks) {
        if let Work::Step(step) = work {
            statements.extend(Script::of(step)?.into_iter().flat_map(|script| script.statements));
        }
    }
    Ok(statements)
}

impl Swap {
    /// Puts the stages around those of the inventory, which must work in the staging schemas.
    pub async fn add_stages(self, access: &Access, target: &mut Connection, inventory: &mut Inventory) -> Result<()> {
        let script =
            |statements: Vec<String>| Script { is_qualified: self.search_path.is_none(), ..Script::new(statements) };
        inventory.before.splice(..0, Script::series(StageKind::Prepare, [script(self.preparation(target).await?)])?);
        let stages = inventory.before.iter().chain(&inventory.after);
        let staged = statements_of(stages.filter(|stage| stage.kind != StageKind::Triggers))?;

        // Nothing is dropped if another migration has taken the new tables away.
        let tables = inventory.tables.iter().filter_map(|table| table.staged_as.as_ref());
        let proof = format!(
            "SELECT ARRAY[{}]::regclass[] IS NULL",
            tables.map(|table| literal(table)).collect::<Vec<_>>().join(", ")
        );
        let dialect = target.endpoint().dialect();
        let moves = |most: i32| -> Vec<String> {
            let statement = |schema: &String| match dialect {
                Dialect::Postgres => moves::in_postgres(schema, most),
                Dialect::Gauss => moves::in_gauss(schema),
            };
            self.schemas.iter().map(statement).collect()
        };
        let dependents = match dialect {
            Dialect::Postgres => Dependents::find(target, &self.drops).await?,
            Dialect::Gauss => Dependents::default(),
        };
        let drops = [vec![proof], dependents.releases, self.drops.clone()].concat();
        let removals = self.schemas.iter().map(|schema| format!("DROP SCHEMA {}", staging_schema(schema)));
        let last: Vec<String> = moves(i32::MAX).into_iter().chain(removals).chain(dependents.restorations).collect();
        let mut last = [last, self.after_swap.clone()].concat();
        last.extend(self.belongings(target, inventory).await?);

        let opening = [LIMIT_LOCK_WAIT.to_owned()].into_iter().chain(self.search_path.as_deref().map(set_search_path));
        let step = |statements: &[String]| script(opening.clone().chain(statements.iter().cloned()).collect());
        let room = room_for_locks(target).await? / LOCKS_PER_STATEMENT;
        if drops.len() > room {
            let moves =
                std::iter::repeat_n(step(&moves(STATEMENTS_PER_STEP as i32)), drops.len() / STATEMENTS_PER_STEP);
            let steps = drops.chunks(STATEMENTS_PER_STEP).map(step).chain(moves).chain([step(&last)]);
            inventory.after.extend(Script::series(StageKind::Swap, steps)?);
            return Ok(());
        }
        let swap = step(&[drops, last].concat());
        if staged.len() + swap.statements.len() <= room {
            // A materialized view may be unable to run its query before there are rows.
            let staged = staged.into_iter().filter(|sql| !sql.starts_with("REFRESH MATERIALIZED VIEW "));
            let all = [LIMIT_LOCK_WAIT.to_owned()].into_iter().chain(staged).chain(swap.statements.iter().cloned());
            let rehearsed = access.rehearse_in_transaction(script(all.collect())).await;
            rehearsed
                .map_err(|error| error.context("nothing was changed, since the target would refuse the schema"))?;
        }
        inventory.after.extend(Script::series(StageKind::Swap, [swap])?);
        Ok(())
    }

    /// Returns the grants that the new tables take over, and notes what else the old ones had.
    async fn belongings(&self, target: &mut Connection, inventory: &mut Inventory) -> Result<Vec<String>> {
        if target.endpoint().dialect() == Dialect::Gauss {
            let note = "any grants, indexes and triggers of the target's own are dropped with their tables";
            inventory.notes.push(note.to_owned());
            return Ok(Vec::new());
        }
        let statements = statements_of(inventory.before.iter().chain(&inventory.after))?;
        inventory.notes.extend(belongings::losses(target, &self.drops, &statements, !self.keeps_owners).await?);
        if self.keeps_owners { Ok(Vec::new()) } else { belongings::grants(target, &self.drops).await }
    }

    /// Makes the staging schemas, in place of what an earlier migration may have left.
    async fn preparation(&self, target: &mut Connection) -> Result<Vec<String>> {
        if column(target, "SELECT has_database_privilege(current_database(), 'CREATE')").await? != ["t"] {
            return Err(Error::user(
                "--overwrite loads the new tables into a schema of their own, so the target's user needs CREATE on the \
                 database. Grant that, or drop the old tables first",
            ));
        }
        let mut statements = Vec::new();
        for schema in &self.schemas {
            if schema.starts_with(PREFIX) {
                return Err(Error::user(format!("the schema {schema} has a name that --overwrite needs; drop it")));
            }
            let (staging, real) = (staging_schema(schema), literal(schema));
            statements.extend([format!("DROP SCHEMA IF EXISTS {staging} CASCADE"), format!("CREATE SCHEMA {staging}")]);
            let grants = if self.keeps_owners {
                // A role can be given an object only in a schema in which it could have made one.
                format!(
                    "SELECT format('GRANT ALL ON SCHEMA {staging} TO %I', rolname) FROM pg_roles \
                     WHERE pg_has_role(oid, 'MEMBER') AND rolname !~ '^pg_' AND current_setting('is_superuser') = 'off'"
                )
            } else {
                format!(
                    "SELECT 'ALTER DEFAULT PRIVILEGES IN SCHEMA {staging} GRANT ' || privilege_type || ' ON ' \
                       || CASE kind WHEN 'r' THEN 'TABLES' WHEN 'S' THEN 'SEQUENCES' WHEN 'f' THEN 'FUNCTIONS' ELSE 'TYPES' END \
                       || ' TO ' || CASE grantee WHEN 0 THEN 'PUBLIC' ELSE quote_ident(pg_get_userbyid(grantee)) END \
                       || CASE WHEN is_grantable THEN ' WITH GRANT OPTION' ELSE ' ' END \
                     FROM (SELECT defaclobjtype AS kind, (aclexplode(defaclacl)).* \
                       FROM pg_default_acl JOIN pg_namespace n ON n.oid = defaclnamespace \
                       WHERE nspname = {real} AND pg_get_userbyid(defaclrole) = current_user) AS defaults"
                )
            };
            statements.extend(column(target, &grants).await?);
        }
        Ok(statements)
    }
}
