//! A folder as a migration's target: each table has a writer of files, and a folder of its own.

use std::sync::Arc;

use async_trait::async_trait;
use drover_common::work::{Attempt, Outcome, Receipt};
use drover_common::{Error, Params, Result};
use drover_connector_api::folder::{FileSet, Folder};
use drover_connector_api::migration::Inventory;
use drover_connector_api::{Connectors, Context, Moment, Sink, SinkSession, Table, Target, Writes};
use futures::{StreamExt, TryStreamExt, stream};

use crate::table_sinks::{TableSinks, folder_name, joint_stages};
use crate::verify::Written;

const FILE_NAME: &str = "part";
const CONCURRENT_CHECKS: usize = 16;

#[derive(Clone)]
pub struct TableFolders {
    path: String,
    folder: Arc<dyn Folder>,
    overwrite: bool,
}

impl TableFolders {
    /// The writer's further keys, such as `compress` and a store's login, are those of the files' connector.
    pub fn new(
        path: String,
        overwrite: bool,
        params: &Params,
        connectors: Connectors,
        context: &Context,
    ) -> Result<Self> {
        let open = connectors.iter().find_map(|connector| connector.folder);
        let open = open.ok_or_else(|| params.error("path", "this program has no connector that writes typed files"))?;
        Ok(Self { path, folder: open(params, context)?, overwrite })
    }

    pub fn as_written(&self) -> Written {
        Written::Files(self.folder.clone(), FileSet::default())
    }

    /// Where a table's files go.
    pub fn files_of(&self, table: &str) -> FileSet {
        let path = format!("{}/{}", self.path.trim_end_matches('/'), folder_name(table));
        FileSet { path, file_name: FILE_NAME.to_owned() }
    }

    fn sink(&self, table: &str) -> Box<dyn Sink> {
        self.folder.sink(&self.files_of(table), self.overwrite)
    }

    fn sinks(&self) -> TableSinks {
        let folders = self.clone();
        TableSinks(Arc::new(move |table: &str| Ok(folders.sink(table))))
    }

    /// Checks every table's folder, and adds the stages that prepare and publish them.
    pub async fn add_stages(&self, inventory: &mut Inventory) -> Result<()> {
        let tables: Vec<String> = inventory.tables.iter().map(|table| table.name.clone()).collect();
        let check = |table: String| async move {
            self.sink(&table).check(&[], Moment::BeforePreparing).await.map_err(|error| {
                match error.to_string().contains("nonConflict") {
                    true => {
                        Error::user(format!("the target already has files of {table}; use --overwrite to replace them"))
                    }
                    false => error,
                }
            })
        };
        let targets: Vec<_> = stream::iter(tables.clone()).map(check).buffered(CONCURRENT_CHECKS).try_collect().await?;
        inventory.before.extend(joint_stages(tables.iter().zip(targets.iter().map(|target| &target.before)))?);
        inventory.after.extend(joint_stages(tables.iter().zip(targets.iter().map(|target| &target.after)))?);
        Ok(())
    }
}

#[async_trait]
impl Sink for TableFolders {
    async fn locate(&self) -> Result<Writes> {
        let mut targets = self.sink("table").locate().await?.targets;
        // From a table's files up to the folder of all tables.
        targets.iter_mut().for_each(|files| files.path.truncate(files.path.len().saturating_sub(2)));
        Ok(super::locate::writes(targets, self.overwrite))
    }

    /// Each table's folder is checked once the tables are known.
    async fn check(&self, _: &[Table], _: Moment) -> Result<Target> {
        Ok(Target::default())
    }

    async fn session(&self) -> Result<Box<dyn SinkSession>> {
        Ok(self.sinks().session())
    }

    async fn resolve(&self, attempt: &Attempt, receipt: Option<&Receipt>) -> Result<Outcome> {
        self.sinks().resolve(attempt, receipt).await
    }
}
