//! The tables of a sync file's job.

use drover_common::job::sync::Mode;
use drover_common::{Error, Result};
use drover_connector_api::database::tables::{ListedTable, cells};
use drover_connector_api::database::{Access, Database, Probe};

use super::Shared;
use super::ends::Origin;
use crate::entries;
pub use crate::entries::{Choice, Finder, shown_name};

/// Each has a line in every report of its job.
const MOST_TABLES: usize = 20_000;

pub fn table_sql(database: &dyn Database, schema: Option<&String>, name: &String) -> String {
    schema.into_iter().chain([name]).map(|part| database.quote(part)).collect::<Vec<_>>().join(".")
}

impl Shared {
    /// The incremental tables first, since a footprint pairs its first sources with the watermark's positions.
    pub async fn choices(&self) -> Result<&[Choice]> {
        let choose = async {
            let listed = match &self.origin {
                Origin::Database(access) => list(access).await.map_err(|error| error.context("the source"))?,
                Origin::Files(_) => Vec::new(),
            };
            self.choose(&listed)
        };
        Ok(self.choices.get_or_try_init(|| choose).await?.as_slice())
    }

    fn choose(&self, listed: &[ListedTable]) -> Result<Vec<Choice>> {
        let (mut chosen, problems) = entries::choose(&self.tables, &self.places, listed, self.origin.is_files());
        Error::join(problems)?;
        chosen.retain(|one| one.options.skip != Some(true));
        // The followed tables are a job of their own.
        let followed = chosen.extract_if(.., |one| one.mode() == Mode::Follow).collect();
        self.followed.get_or_init(|| followed);
        chosen.sort_by_key(|choice| choice.mode() != Mode::Incremental);
        match chosen.len() {
            0 => Err(Error::user("tables: every table is skipped; `skip: false` takes one back from a pattern")),
            1..=MOST_TABLES => Ok(chosen),
            count => Err(Error::user(format!("the job has {count} tables, and the limit is {MOST_TABLES}; divide it"))),
        }
    }
}

async fn list(source: &Access) -> Result<Vec<ListedTable>> {
    let mut session = source.session(&[])?;
    let mut probe = Probe::new(&mut session, 0);
    if let Some(catalog) = source.connector.table_catalog {
        return Ok(catalog.list(&mut probe).await?.tables);
    }
    let list = source.connector.table_list.ok_or_else(|| Error::internal("a source that lists no tables"))?;
    let username = source.keys_for_queries().login.username;
    let listed = |[schema, name]: [String; 2]| ListedTable {
        is_visible: schema.eq_ignore_ascii_case(&username),
        schema: Some(schema),
        name,
        ..ListedTable::default()
    };
    Ok(probe.rows(list.tables.to_owned()).await?.iter().map(cells).map(listed).collect())
}
