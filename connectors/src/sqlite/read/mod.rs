//! `sqlitereader`. Connections share no snapshot, so each split is read at its own point in time.

mod arrays;
mod columns;
mod keys;
mod plan;
mod rows;
mod session;
mod survey;

use std::sync::Arc;

use async_trait::async_trait;
use drover_common::{Params, Result};
use drover_connector_api::database::Url;
use drover_connector_api::sql::{Login, Name, ReaderKeys, Relation, Resolution, Resolver, Syntax, first_reachable};
use drover_connector_api::{Context, Plan, PlanRequest, Reads, Snapshot, Source, SourceSession, Table};

use self::columns::KnownKinds;
pub use self::plan::SplitSpec;
use self::session::Session;
pub use self::session::{BY_SAMPLE, File};
pub use self::survey::Depth;
use super::address::Address;
use super::connection::Purpose;
use super::{SYNTAX, Sqlite, locate};

pub fn source(params: &Params, context: &Context) -> Result<Box<dyn Source>> {
    let login = Login::of(&Sqlite, params);
    let keys = ReaderKeys::read(params, SYNTAX, login.clone(), |url| Address::parse(url, &login, &context.files));
    Ok(SqliteSource::boxed(keys, Purpose::Read, Depth::Sample))
}

/// Migrations and comparisons read whole tables anyway, and ask of targets that are yet to be made.
pub fn source_for_features(keys: ReaderKeys<Url>, context: &Context) -> Result<Box<dyn Source>> {
    let login = keys.login.clone();
    let keys = keys.parse(|url| Address::parse(url, &login, &context.files))?;
    Ok(SqliteSource::boxed(keys, Purpose::ReadIfAny, Depth::Whole))
}

struct SqliteSource(Arc<Shared>);

struct Shared {
    keys: ReaderKeys<Address>,
    purpose: Purpose,
    depth: Depth,
    /// For each connection.
    known: Vec<KnownKinds>,
}

impl SqliteSource {
    fn boxed(keys: ReaderKeys<Address>, purpose: Purpose, depth: Depth) -> Box<dyn Source> {
        let known = keys.connections.iter().map(|_| KnownKinds::default()).collect();
        Box::new(Self(Arc::new(Shared { keys, purpose, depth, known })))
    }
}

impl Shared {
    async fn open<'a>(&'a self, connection: usize) -> Result<(&'a Address, File)> {
        let addresses = &self.keys.connections[connection];
        let last = addresses.value.last();
        let open = |address: &'a Address| async move {
            // A missing file must not hide an alternative that exists.
            let is_last = last.is_some_and(|last| std::ptr::eq(last, address));
            let file = File::open(address, if is_last { self.purpose } else { Purpose::Read }, self.depth).await?;
            Ok((address, file.sharing(&self.known[connection])))
        };
        first_reachable(&addresses.value, open).await.map_err(|error| error.context(&addresses.place))
    }
}

#[async_trait]
impl Resolver for Shared {
    fn syntax(&self) -> Syntax {
        SYNTAX
    }

    async fn resolve(&self, connection: usize, names: &[Name]) -> Result<Resolution> {
        let (address, mut file) = self.open(connection).await?;
        locate::resolve(address, &mut file, names).await
    }
}

#[async_trait]
impl Source for SqliteSource {
    async fn locate(&self) -> Result<Reads> {
        self.0.keys.locate(&*self.0).await
    }

    async fn check(&self) -> Result<Vec<Table>> {
        let (keys, mut session, mut tables) = (&self.0.keys, Session::new(&self.0), Vec::new());
        for (place, input) in keys.inputs.iter().enumerate() {
            if let Relation::Table(table) = &input.relation {
                let distinct = keys::check_distinct(session.file_of(place).await?, table).await;
                distinct.map_err(|error| error.context(&input.place))?;
            }
            let rows = session.file_of(place).await?.rows(keys.select(input, None)).await;
            let schema = rows.map_err(|error| error.context(&input.place))?.schema();
            tables.push(Table { name: input.name.clone(), schema });
        }
        Ok(tables)
    }

    async fn plan(&self, request: &PlanRequest<'_>) -> Result<Plan> {
        self.0.keys.plan(Session::new(&self.0), request).await
    }

    async fn hold(&self, _: &[String]) -> Result<Option<Box<dyn Snapshot>>> {
        Ok(None)
    }

    async fn session(&self, _: &[String]) -> Result<Box<dyn SourceSession>> {
        Ok(Box::new(Session::new(&self.0)))
    }
}
