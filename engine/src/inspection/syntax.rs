//! Has the target parse a job's own SQL, so that a typing mistake is found before the statements ahead of it have run.

use drover_common::job::Findings;
use drover_common::{Job, Result};

use crate::Route;
use crate::end::Destination;

/// The statements for the first table stand for those of all.
pub async fn check(job: &Job, route: &Route) -> Result<()> {
    let Destination::Tables(written) = &route.written else { return Ok(()) };
    let (Some(browsing), Some(table)) = (written.access.connector.browser, written.keys.tables.first()) else {
        return Ok(());
    };
    let mut statements = [written.keys.pre_sql(table), written.keys.post_sql(table)].concat();
    if statements.is_empty() {
        return Ok(());
    }
    // These keys were read without their lines.
    let lines = Findings::new(job.positions.clone());
    statements.iter_mut().for_each(|statement| statement.place = lines.place(&statement.place));
    let mut keys = job.writer.parameter.clone();
    let url = keys.get("connection").map(|list| list.get(table.connection).unwrap_or(list)["jdbcUrl"].clone());
    keys.insert("jdbcUrl".to_owned(), url.unwrap_or_default());
    let opening = (browsing.open)(&Findings::default().params("", &keys), &written.access.context)?;
    // The writer's own check has passed, so this fails only for a database that the job is yet to make.
    let Ok(mut browser) = opening.await else { return Ok(()) };
    browser.check_syntax(&statements).await
}
