//! `oraclewriter`. Each split is one transaction of array binds, in a session of its own.

mod cells;
mod charset;
mod commits;
mod insert;
mod intervals;
mod mode;
mod steps;
mod table;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use drover_common::work::{Attempt, Outcome, Receipt};
use drover_common::{Params, Result};
use drover_connector_api::convert::Rules;
use drover_connector_api::database::Url;
use drover_connector_api::sql::commits::Cleanup;
use drover_connector_api::sql::{Located, Login, ReaderKeys, Syntax, WriterKeys};
use drover_connector_api::{Context, Moment, Sink, SinkSession, Table, Target, Writes};

pub use self::commits::COMMITS;
use self::mode::Mode;
use self::table::{Insertion, TargetColumns};
use super::connection::{Connection, has_code};
use super::url::Address;
use super::{Oracle, PROGRAM, decode, socket_timeout};

const NO_SUCH_TABLE: u32 = 942;

pub fn sink(params: &Params, context: &Context) -> Result<Box<dyn Sink>> {
    let keys = WriterKeys::read(params, Syntax::Oracle, Login::read(params), |url| Address::parse(url, &context.files));
    let mode = Mode::read(params, keys.write_mode.as_ref());
    OracleSink::boxed(keys, mode, socket_timeout(params), context)
}

pub fn sink_for_features(keys: WriterKeys<Url>, context: &Context) -> Result<Box<dyn Sink>> {
    let mode = keys.merges_on.clone().map_or(Mode::Insert, Mode::Update);
    OracleSink::boxed(keys.parse(|url| Address::parse(url, &context.files))?, mode, None, context)
}

struct OracleSink(Arc<Shared>);

struct Shared {
    keys: WriterKeys<Address>,
    mode: Mode,
    servers: Oracle,
    rules: Rules,
    reader_lists_no_columns: bool,
}

impl OracleSink {
    fn boxed(
        keys: WriterKeys<Address>,
        mode: Mode,
        timeout: Option<Duration>,
        context: &Context,
    ) -> Result<Box<dyn Sink>> {
        let alone = |url: &Located<Address>| Located { value: vec![url.value.clone()], place: url.place.clone() };
        let connections = keys.connections.iter().map(alone).collect();
        let login = ReaderKeys::for_all_columns(keys.login.clone(), connections, Vec::new(), Syntax::Oracle);
        Ok(Box::new(Self(Arc::new(Shared {
            keys,
            mode,
            servers: Oracle::new(login, timeout, context)?,
            rules: Rules::new(&context.settings.column)?,
            reader_lists_no_columns: context.reader_lists_no_columns,
        }))))
    }
}

impl Shared {
    async fn check_table(
        &self,
        connection: &mut Connection,
        (place, sources): (usize, &[Table]),
        moment: Moment,
        found: &mut Target,
    ) -> Result<()> {
        let (keys, table) = (&self.keys, &self.keys.tables[place]);
        if keys.may_be_altered(table, moment) {
            return Ok(());
        }
        let columns =
            match TargetColumns::read(connection, &table.name, keys.columns.value.as_deref(), &self.mode).await {
                Err(error) if has_code(&error, NO_SUCH_TABLE) && keys.may_be_created(table, moment) => return Ok(()),
                columns => columns?,
            };
        for source in if keys.tables.len() == 1 { sources } else { sources.get(place..=place).unwrap_or(&[]) } {
            let insertion = Insertion::new(self, &columns, &source.schema)?;
            // Parsing tells of a missing right, and of columns that take no values.
            let sql = insertion.usual_statement().sql;
            connection
                .call(move |oracle| oracle.statement(&sql)?.exclude_from_cache().build()?.ensure_fully_parsed())
                .await?;
            if found.columns.is_empty() {
                let described = || insertion.columns.iter().map(|column| &column.described);
                found.columns = described().map(|column| (column.name().to_owned(), column.data_type())).collect();
                let field = |column| Some(decode::describe(column, decode::Kind::of(column).ok()?, &connection.zones));
                found.fields = described().filter_map(field).collect();
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Sink for OracleSink {
    async fn locate(&self) -> Result<Writes> {
        self.0.keys.locate(&self.0.servers, self.0.mode.merges_rows()).await
    }

    async fn check(&self, tables: &[Table], moment: Moment) -> Result<Target> {
        let keys = &self.0.keys;
        keys.check_pairing(tables.len())?;
        let (before, after, merges_rows) = (keys.pre_stages()?, keys.post_stages()?, self.0.mode.merges_rows());
        let (mut target, mut recording) = (Target { before, after, merges_rows, ..Target::default() }, Vec::new());
        for index in 0..keys.connections.len() {
            let mut connection = self.0.servers.connect(index, PROGRAM).await?;
            for (place, table) in keys.tables.iter().enumerate().filter(|(_, table)| table.connection == index) {
                let checked = self.0.check_table(&mut connection, (place, tables), moment, &mut target).await;
                checked.map_err(|error| error.context(&table.name).context(&table.place))?;
            }
            recording.extend(commits::has_table(&connection).await?.then_some(index));
        }
        if !recording.is_empty() {
            target.after.push(Cleanup::stage(recording)?);
        }
        Ok(target)
    }

    async fn session(&self) -> Result<Box<dyn SinkSession>> {
        Ok(Box::new(writer::Session::new(self.0.clone())))
    }

    async fn resolve(&self, attempt: &Attempt, receipt: Option<&Receipt>) -> Result<Outcome> {
        commits::resolve(&self.0.servers, attempt, receipt).await
    }
}
