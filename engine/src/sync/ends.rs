//! The two ends of a sync file's job: each is a database, or files.

use drover_common::job::Plugin;
use drover_common::job::sync::SyncTables;
use drover_common::{Error, Params, Result};
use drover_connector_api::database::Access;
use drover_connector_api::database::tables::{MakeCollectionSink, TableCatalog};
use drover_connector_api::{Connector, Connectors, Context, Source};

use super::files::FileEnd;
use crate::end::connector_of;
use crate::migrate::schemes;

pub enum Origin {
    Database(Access),
    /// They are one table.
    Files(Box<dyn Source>),
}

pub enum Receiver {
    Database(TargetDatabase),
    Files(Box<FileEnd>),
}

pub struct TargetDatabase {
    pub access: Access,
    pub catalog: &'static dyn TableCatalog,
}

impl Origin {
    pub fn read(params: &Params, connectors: Connectors, context: &Context) -> Result<Self> {
        if params.value("path").is_some() {
            let make = connectors.iter().filter(|one| one.file_sink.is_some()).find_map(|one| one.reader);
            let make = make.ok_or_else(|| params.error("", "this program has no connector for files"))?;
            return make(params, context).map(Self::Files);
        }
        // A `where` and a watermark go by the server's own clock, unless the job names a zone.
        let mut context = context.clone();
        let column = &mut context.settings.column;
        if std::mem::take(&mut column.zone_is_default) {
            column.time_zone = None;
        }
        let is_able = |connector: &Connector| connector.table_catalog.is_some() || connector.table_list.is_some();
        access(params, connectors, is_able, &context).map(Self::Database)
    }

    pub fn database(&self) -> Result<&Access> {
        match self {
            Self::Database(access) => Ok(access),
            Self::Files(_) => Err(Error::internal("a query for files")),
        }
    }

    pub fn is_files(&self) -> bool {
        matches!(self, Self::Files(_))
    }
}

impl Receiver {
    pub fn read(
        plugin: &Plugin,
        params: &Params,
        tables: &SyncTables,
        connectors: Connectors,
        context: &Context,
    ) -> Result<Self> {
        if params.value("path").is_some() {
            return FileEnd::read(plugin, params, tables, connectors, context)
                .map(|files| Self::Files(Box::new(files)));
        }
        if let Some(make) = collection_sink(params, connectors) {
            return FileEnd::of_collections(plugin, params, make, context).map(|end| Self::Files(Box::new(end)));
        }
        let is_able = |connector: &Connector| {
            let is_enough =
                |catalog: &dyn TableCatalog| connector.schema_target.is_some() || catalog.collection_sink().is_some();
            connector.table_catalog.is_some_and(is_enough)
        };
        let access = access(params, connectors, is_able, context)?;
        let catalog = access.connector.table_catalog.ok_or_else(|| Error::internal("a target without a catalog"))?;
        Ok(Self::Database(TargetDatabase { access, catalog }))
    }

    pub fn database(&self) -> Option<&TargetDatabase> {
        match self {
            Self::Database(target) => Some(target),
            Self::Files(_) => None,
        }
    }
}

/// `Some` if the target is a database whose tables have no definition.
pub fn collection_sink(target: &Params, connectors: Connectors) -> Option<MakeCollectionSink> {
    connector_of(target.objects("connection").first()?, connectors)?.table_catalog?.collection_sink()
}

/// The one database of an end, whose URL tells its system.
fn access(
    params: &Params,
    connectors: Connectors,
    is_able: fn(&Connector) -> bool,
    context: &Context,
) -> Result<Access> {
    let unknown = || params.error("", format!("a database's URL must start with {}", schemes(connectors, is_able)));
    let [connection] = &params.objects("connection")[..] else { return Err(unknown()) };
    let connector = connector_of(connection, connectors).filter(|one| is_able(one)).ok_or_else(unknown)?;
    if connector.database.is_some_and(|database| database.has_logins()) && params.text("username").is_none() {
        let example = format!("{}://user@host/database", connector.schemes.first().unwrap_or(&""));
        return Err(params.error("", format!("the URL names no user; write it as {example}")));
    }
    let access = Access::read(connector, params, context).ok_or_else(unknown)?;
    access.source().map(|_| access)
}
