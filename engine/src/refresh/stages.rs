//! The stages that make staging tables, finish them, apply them and drop them.

use drover_common::Result;
use drover_common::work::{Stage, StageKind, Step};
use drover_connector_api::database::Script;
use drover_connector_api::migration::bundle_label;
use drover_connector_api::staging::{Setup, Staged, StagedTable};

use super::sink::RefreshStep;

/// A table whose server has said how to stage it.
pub struct PreparedTable {
    pub connection: usize,
    pub table: StagedTable,
    pub setup: Setup,
    /// The steps that load it, if no splits do.
    pub comparisons: Vec<Step>,
}

/// What precedes the tables' splits, and what follows them. Those of a connection stand together.
pub fn around_splits(tables: &[&PreparedTable]) -> Result<(Vec<Stage>, Vec<Stage>)> {
    let servers = || tables.chunk_by(|one, next| one.connection == next.connection);
    let bundled = |what: &str, most: usize, kind: fn(Script) -> RefreshStep, statements: fn(&Setup) -> &Vec<String>| {
        let mut steps = Vec::new();
        for bundle in servers().flat_map(|tables| tables.chunks(most)) {
            steps.extend(script(
                what,
                kind,
                bundle,
                bundle.iter().flat_map(|one| statements(&one.setup)).cloned().collect(),
            )?);
        }
        Result::<_>::Ok(steps)
    };
    let mut largest_first = tables.to_vec();
    largest_first.sort_by_key(|one| std::cmp::Reverse(one.table.estimated_rows));
    let mut indexes = Vec::new();
    for one in largest_first {
        for statement in &one.setup.indexes {
            indexes.extend(script("an index for", RefreshStep::Build, &[one], vec![statement.clone()])?);
        }
    }
    let apply = |tables: &[&PreparedTable]| {
        let all = tables.iter().map(|one| one.table.clone()).collect();
        RefreshStep::ApplyStaged(Staged { version: 1, connection: tables[0].connection, tables: all })
            .step(label("refreshing", tables))
    };
    let before =
        [(StageKind::Prepare, bundled("staging", Script::MOST_TABLES, RefreshStep::Build, |setup| &setup.create)?)];
    let after = [
        (StageKind::Staging, tables.iter().flat_map(|one| &one.comparisons).cloned().collect()),
        (StageKind::Staging, indexes),
        (StageKind::Staging, bundled("finishing", 1, RefreshStep::Build, |setup| &setup.finish)?),
        // Side by side, two of these could wait for each other's locks.
        (
            StageKind::Staging,
            bundled("the foreign keys of", usize::MAX, RefreshStep::Build, |setup| &setup.foreign_keys)?,
        ),
        (StageKind::Swap, servers().map(apply).collect::<Result<_>>()?),
        (
            StageKind::Cleanup,
            bundled("cleaning up after", Script::MOST_TABLES, RefreshStep::Drop, |setup| &setup.drop)?,
        ),
    ];
    Ok((stages(before), stages(after)))
}

fn stages(all: impl IntoIterator<Item = (StageKind, Vec<Step>)>) -> Vec<Stage> {
    all.into_iter().filter(|(_, steps)| !steps.is_empty()).map(|(kind, steps)| Stage::of_steps(kind, steps)).collect()
}

fn script(
    what: &str,
    kind: fn(Script) -> RefreshStep,
    tables: &[&PreparedTable],
    statements: Vec<String>,
) -> Result<Option<Step>> {
    let script = Script { connection: tables[0].connection, ..Script::new(statements) };
    (!script.statements.is_empty()).then(|| kind(script).step(label(what, tables))).transpose()
}

fn label(what: &str, tables: &[&PreparedTable]) -> String {
    format!("{what} {}", bundle_label(tables.iter().map(|one| &one.table.name)))
}
