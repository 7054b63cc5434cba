//! DDL that Drover wrote, as steps that a database's own writer runs under the commit protocol.

use drover_common::work::{Spec, Stage, StageKind, Step, StepKind, Tolerance};
use drover_common::{Error, Result};
use serde::{Deserialize, Serialize};

/// It runs in one transaction where DDL can. Elsewhere it must be safe to run again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Script {
    pub statements: Vec<String>,
    /// The place of the target among the writer's connections.
    #[serde(default)]
    pub connection: usize,
    /// Tables that the statements drop, and that must hold no row if they exist.
    #[serde(default)]
    pub must_be_empty: Vec<String>,
    /// The statements name the schema of everything, and must find nothing by the search path.
    #[serde(default)]
    pub is_qualified: bool,
    /// A query for the source, whose rows are further statements.
    #[serde(default)]
    pub ask_source: Option<String>,
    /// Queries for the target whose rows are at fault, each with what that means. The step fails if one finds any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub must_find_nothing: Vec<(String, String)>,
    /// Each statement stands alone: the others are kept if it fails, and what exists is passed over in a later run.
    #[serde(default)]
    pub is_separable: bool,
    /// It was planned long before it runs. A statement for a table, column or sequence that is gone is passed over.
    #[serde(default)]
    pub may_be_outdated: bool,
    /// Nobody will ask whether it was committed, so a target that records its commits keeps no record of it.
    #[serde(default)]
    pub is_unrecorded: bool,
}

impl Script {
    /// For one script. Each may take a few of the server's locks until its transaction ends.
    pub const MOST_TABLES: usize = 50;
    /// Joins the parts of `ask_source` that can also be asked one by one.
    pub const UNION: &str = "\nUNION ALL ";

    pub fn new(statements: Vec<String>) -> Self {
        Self { statements, ..Self::default() }
    }

    /// `None` for any other kind of step.
    pub fn of(step: &Step) -> Result<Option<Self>> {
        (step.kind == StepKind::Script).then(|| step.spec.decode()).transpose()
    }

    pub fn step(&self, label: String) -> Result<Step> {
        Ok(Step { kind: StepKind::Script, label, wants_receipts: false, spec: Spec::new(self)? })
    }

    /// A stage whose scripts run at the same time, or none if they have nothing to do.
    pub fn stage(kind: StageKind, scripts: impl IntoIterator<Item = Self>) -> Result<Option<Stage>> {
        let scripts = scripts.into_iter().filter(|script| {
            !script.statements.is_empty() || script.ask_source.is_some() || !script.must_find_nothing.is_empty()
        });
        let is_separable = kind.tolerance() == Tolerance::GoesOn;
        let steps = scripts
            .map(|script| Self { is_separable, ..script }.step(kind.name().to_owned()))
            .collect::<Result<Vec<_>>>()?;
        Ok((!steps.is_empty()).then(|| Stage::of_steps(kind, steps)))
    }

    /// A stage for each script, so that they run in order.
    pub fn series(kind: StageKind, scripts: impl IntoIterator<Item = Self>) -> Result<Vec<Stage>> {
        scripts.into_iter().filter_map(|script| Self::stage(kind, [script]).transpose()).collect()
    }

    /// The start of a statement, to name it in an error.
    pub fn excerpt(statement: &str) -> String {
        format!("{:.120}", statement.split_whitespace().take(24).collect::<Vec<_>>().join(" "))
    }

    /// Refuses to replace tables that hold rows.
    pub fn refuse_to_replace(tables: &[String]) -> Result<()> {
        const MOST_NAMED: usize = 10;
        if tables.is_empty() {
            return Ok(());
        }
        let mut names = tables[..tables.len().min(MOST_NAMED)].join(", ");
        if tables.len() > MOST_NAMED {
            names += &format!(" and {} more", tables.len() - MOST_NAMED);
        }
        Err(Error::user(format!(
            "the target already has rows in {names}. Use --overwrite to replace them, --exclude to leave them, \
             or --resume to go on with a migration that stopped"
        )))
    }
}
