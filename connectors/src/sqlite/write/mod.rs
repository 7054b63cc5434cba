//! `sqlitewriter`. A file has one writer at a time, and each split or step is one transaction.

mod affinity;
mod cells;
mod changes;
mod commits;
mod insert;
mod mode;
mod staging;
mod steps;
mod table;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;
use drover_common::work::{Attempt, Outcome, Receipt};
use drover_common::{Error, Params, Result};
use drover_connector_api::convert::Rules;
use drover_connector_api::database::Url;
use drover_connector_api::sql::commits::Cleanup;
use drover_connector_api::sql::{Login, Name, Resolution, Resolver, Syntax, WriterKeys};
use drover_connector_api::staging::Staging;
use drover_connector_api::{Context, Moment, Sink, SinkSession, Table, Target, Writes};

pub use self::commits::COMMITS;
use self::mode::Mode;
pub use self::steps::rehearse;
use self::table::{Insertion, Request};
use super::address::Address;
use super::connection::Purpose;
use super::read::{Depth, File};
use super::{SYNTAX, Sqlite, locate};

pub fn sink(params: &Params, context: &Context) -> Result<Box<dyn Sink>> {
    let login = Login::of(&Sqlite, params);
    let keys = WriterKeys::read(params, SYNTAX, login.clone(), |url| Address::parse(url, &login, &context.files));
    let mode = Mode::read(params, keys.write_mode.as_ref());
    SqliteSink::boxed(keys, mode, context)
}

pub fn sink_for_features(keys: WriterKeys<Url>, context: &Context) -> Result<Box<dyn Sink>> {
    let login = keys.login.clone();
    let mode = keys.merges_on.clone().map_or(Mode::Insert, Mode::Update);
    SqliteSink::boxed(keys.parse(|url| Address::parse(url, &login, &context.files))?, mode, context)
}

struct SqliteSink(Arc<Shared>);

struct Shared {
    keys: WriterKeys<Address>,
    mode: Mode,
    rules: Rules,
    reader_lists_no_columns: bool,
}

impl SqliteSink {
    fn boxed(keys: WriterKeys<Address>, mode: Mode, context: &Context) -> Result<Box<dyn Sink>> {
        let (rules, reader_lists_no_columns) = (Rules::new(&context.settings.column)?, context.reader_lists_no_columns);
        Ok(Box::new(Self(Arc::new(Shared { keys, mode, rules, reader_lists_no_columns }))))
    }
}

impl Shared {
    fn request<'a>(&'a self, columns: &'a Option<Vec<String>>) -> Request<'a> {
        Request { names: columns.as_deref(), by_name: self.reader_lists_no_columns, mode: &self.mode }
    }

    /// Makes no file.
    async fn inspect(&self, connection: usize) -> Result<File> {
        let address = &self.keys.connections[connection];
        let purpose = if self.keys.create_table { Purpose::Rehearse } else { Purpose::Write };
        File::open(&address.value, purpose, Depth::Sample).await.map_err(|error| error.context(&address.place))
    }

    async fn check_table(&self, place: usize, sources: &[Table], moment: Moment, found: &mut Target) -> Result<()> {
        let target = &self.keys.tables[place];
        let mut file = self.inspect(target.connection).await?;
        let at_table = |error: Error| error.context(&target.place);
        let definition = match table::find(&mut file, &target.name).await.map_err(at_table)? {
            None if self.keys.may_be_created(target, moment) => return Ok(()),
            None => return Err(at_table(Error::user(format!("there is no table {}", target.name)))),
            Some(_) if self.keys.may_be_altered(target, moment) => return Ok(()),
            Some(definition) => definition,
        };
        for source in if self.keys.tables.len() == 1 { sources } else { sources.get(place..=place).unwrap_or(&[]) } {
            let insertion =
                Insertion::new(&mut file, &definition, self.request(&self.keys.columns.value), &source.schema);
            let columns = insertion.await.map_err(at_table)?.columns;
            if found.columns.is_empty() {
                found.fields = columns.iter().filter_map(|one| Some(one.declared.kind?.field(&one.name))).collect();
                found.columns = columns.into_iter().map(|one| (one.name, one.type_name)).collect();
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Resolver for Shared {
    fn syntax(&self) -> Syntax {
        SYNTAX
    }

    async fn resolve(&self, connection: usize, names: &[Name]) -> Result<Resolution> {
        locate::resolve(&self.keys.connections[connection].value, &mut self.inspect(connection).await?, names).await
    }
}

#[async_trait]
impl Sink for SqliteSink {
    async fn locate(&self) -> Result<Writes> {
        self.0.keys.locate(&*self.0, self.0.mode.merges_rows()).await
    }

    async fn check(&self, tables: &[Table], moment: Moment) -> Result<Target> {
        let keys = &self.0.keys;
        keys.check_pairing(tables.len())?;
        let mut target = Target {
            before: keys.pre_stages()?,
            after: [keys.post_stages()?, vec![Cleanup::stage(0..keys.connections.len())?]].concat(),
            merges_rows: self.0.mode.merges_rows(),
            max_channels: Some(1),
            ..Target::default()
        };
        for place in 0..keys.tables.len() {
            self.0.check_table(place, tables, moment, &mut target).await?;
        }
        Ok(target)
    }

    async fn session(&self) -> Result<Box<dyn SinkSession>> {
        Ok(Box::new(writer::Session(self.0.clone())))
    }

    fn staging(&self) -> Option<&dyn Staging> {
        Some(self)
    }

    async fn resolve(&self, attempt: &Attempt, receipt: Option<&Receipt>) -> Result<Outcome> {
        let files: Vec<&Address> = self.0.keys.connections.iter().map(|address| &address.value).collect();
        commits::resolve(&files, attempt, receipt).await
    }
}
