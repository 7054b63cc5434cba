//! PostgreSQL as a whole database: its tables, its schema as `pg_dump` writes it, and the stages that restore that.

mod archive;
mod catalog;
mod entries;
mod restore;
mod stages;
mod target;

use drover_common::Result;

use self::catalog::Catalog;
pub use self::catalog::guard;
pub use self::target::drop_clashing;
use super::source::Whole;
pub use super::source::condition;
use crate::Snapshot;
use crate::migrate::{Ends, Survey};

pub async fn hold(ends: &Ends, tokens: &[String]) -> Result<Option<Box<dyn Snapshot>>> {
    let mut source = Whole::hold(&ends.source, tokens).await?;
    Catalog::lock(source.connection(), &ends.patterns, tokens.is_empty()).await?;
    source.keep()
}

pub async fn survey(ends: &Ends) -> Result<Survey> {
    let mut source = Whole::hold(&ends.source, &[]).await?;
    let catalog = Catalog::lock(source.connection(), &ends.patterns, true).await?;
    let mut survey = Survey { notes: catalog::left_behind(source.connection()).await?, ..Survey::default() };
    let tables = catalog.describe(source.connection()).await?;
    if let Some(target) = ends.schema_target() {
        let mut target = Whole::hold(target, &[]).await?;
        let servers = (source.connection(), target.connection());
        restore::add_stages(ends, servers, &catalog, &tables, &mut survey).await?;
    }
    survey.tables = tables.into_values().collect();
    survey.snapshot = source.keep()?;
    Ok(survey)
}
