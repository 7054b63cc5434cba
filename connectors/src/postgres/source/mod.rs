//! `postgresqlreader` and `gaussdbreader`.

mod boundaries;
mod plan;
mod reader;
mod row_security;
mod snapshot;
mod whole;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use drover_common::{Error, Params, Result};
use drover_connector_api::convert::Rules;
use drover_connector_api::database::Url;
use drover_connector_api::sql::{Input, Login, ReaderKeys, Relation, SplitKey, Syntax};
use drover_connector_api::{Context, Plan, PlanRequest, Reads, Snapshot, Source, SourceSession, Table};
use tokio_postgres::error::ErrorPosition;
use tokio_postgres::types::Kind;

pub use self::snapshot::token_of_export;
pub use self::whole::{Whole, condition};
use super::Dialect;
use super::net::{Address, Connection, Fault, Server};
use super::transaction::{Locale, Settings};
use super::types::{self, Column};

/// How long a job that holds nothing yet waits for another's lock on a table, before it tries again.
const LOCK_PATIENCE: Duration = Duration::from_secs(30);

pub struct PostgresSource(Arc<Origin>);

/// What a job reads, and where.
struct Origin {
    dialect: Dialect,
    keys: ReaderKeys<Address>,
    /// One for each of the job's connections.
    servers: Vec<Server>,
    settings: Settings,
    /// The server does not refuse by itself a query from which a policy hides rows.
    looks_for_policies: bool,
}

impl PostgresSource {
    pub fn read(dialect: Dialect, params: &Params, context: &Context) -> Result<Self> {
        let parse = |url: &str| Address::parse(url, dialect, &context.files);
        Self::new(dialect, ReaderKeys::read(params, Syntax::Postgres, Login::read(params), parse), context)
    }

    pub fn of_keys(dialect: Dialect, keys: ReaderKeys<Url>, context: &Context) -> Result<Self> {
        Self::new(dialect, keys.parse(|url| Address::parse(url, dialect, &context.files))?, context)
    }

    fn new(dialect: Dialect, mut keys: ReaderKeys<Address>, context: &Context) -> Result<Self> {
        let looks_for_policies = dialect == Dialect::Gauss && !row_security::take_consent(&mut keys.login.session);
        let servers = keys.connections.iter().map(|urls| Server::new(&urls.value, &keys.login, &urls.place)).collect();
        // A scan that joins another in mid-table would return rows out of order, and a policy would hide some.
        let settings = Settings::new(Rules::new(&context.settings.column)?.zone())
            .for_copying()
            .with("synchronize_seqscans", "off")
            .with("row_security", "off")
            .with("jit", "off");
        Ok(Self(Arc::new(Origin { dialect, keys, servers, settings, looks_for_policies })))
    }
}

#[async_trait]
impl Source for PostgresSource {
    async fn locate(&self) -> Result<Reads> {
        self.0.keys.locate(&super::locate::Servers(&self.0.servers)).await
    }

    async fn check(&self) -> Result<Vec<Table>> {
        let mut tables = Vec::new();
        for server in 0..self.0.servers.len() {
            tables.extend(self.0.check(server).await?);
        }
        Ok(tables)
    }

    async fn plan(&self, request: &PlanRequest<'_>) -> Result<Plan> {
        plan::plan(&self.0, request).await
    }

    async fn hold(&self, tokens: &[String]) -> Result<Option<Box<dyn Snapshot>>> {
        let mut views = Vec::new();
        for server in 0..self.0.servers.len() {
            views.push(snapshot::View::hold(&self.0, server, tokens).await?);
        }
        snapshot::keep(views)
    }

    async fn session(&self, tokens: &[String]) -> Result<Box<dyn SourceSession>> {
        Ok(Box::new(reader::Session::open(self.0.clone(), tokens).await?))
    }
}

impl Origin {
    /// The inputs on one server, each with its place among all.
    fn inputs(&self, server: usize) -> impl Iterator<Item = (usize, &Input)> {
        self.keys.inputs.iter().enumerate().filter(move |(_, input)| input.connection == server)
    }

    /// A statement that reads nothing, but needs the rights and takes the locks that reading the input does.
    fn touch(&self, input: &Input) -> String {
        format!("SELECT 1 FROM ({}\n) AS drover LIMIT 0", self.keys.select(input, None))
    }

    async fn refuse_hidden_rows(&self, connection: &mut Connection, query: &str) -> Result<()> {
        match self.looks_for_policies {
            true => row_security::refuse_hidden_rows(&connection.query(&format!("EXPLAIN {query}")).await?),
            false => Ok(()),
        }
    }

    async fn check(&self, server: usize) -> Result<Vec<Table>> {
        let (host, mut connection) = self.servers[server].connect_to(None).await?;
        let settings = self.settings.clone().with_lock_timeout(LOCK_PATIENCE).sql(true);
        connection.begin_reading(None);
        connection.send(&format!("{settings}; SELECT {}", Locale::COLUMNS));
        let inputs: Vec<&Input> = self.inputs(server).map(|(_, input)| input).collect();
        inputs.iter().for_each(|input| connection.send(&self.touch(input)));
        let queries = inputs.iter().map(|input| self.keys.select(input, None));
        let queries: Vec<String> = queries.chain(inputs.iter().filter_map(|input| self.order_by_key(input))).collect();
        let statements = connection.describe(&queries).await?;

        // The first error aborts the transaction, so they are looked at in the order in which they were sent.
        let locale = Locale::read(connection.answer().await?.last()?);
        for input in &inputs {
            connection.answer().await.map_err(|fault| self.blame(input, fault))?;
        }
        let statements = statements.into_iter().enumerate().map(|(place, statement)| {
            statement
                .map_err(|fault| fault.at(inputs.get(place).map_or(&self.keys.split_key.place, |input| &input.place)))
        });
        let statements = statements.collect::<Result<Vec<_>>>()?;
        let (of_inputs, of_keys) = statements.split_at(inputs.len());
        // A row of NULLs both is NULL and compares with others, so it would be in two splits.
        if of_keys.iter().flatten().any(|key| matches!(key.type_.kind(), Kind::Composite(_) | Kind::Pseudo)) {
            return Err(Error::user("must be one column, not a row").context(&self.keys.split_key.place));
        }
        let table = |(input, columns): (&&Input, &Vec<_>)| Table {
            name: input.name.clone(),
            schema: types::schema(&Column::all_of(columns, self.dialect, &locale), &locale),
        };
        let tables = inputs.iter().zip(of_inputs).map(table).collect();
        for (input, query) in inputs.iter().zip(&queries) {
            self.refuse_hidden_rows(&mut connection, query).await.map_err(|error| error.context(&input.place))?;
        }
        // Planning follows.
        self.servers[server].put_back(host, connection);
        Ok(tables)
    }

    /// A query that parses only if the input has the job's `splitPk`, and that has an order.
    fn order_by_key(&self, input: &Input) -> Option<String> {
        let (SplitKey::Column(key), Relation::Table(table)) = (&self.keys.split_key.value, &input.relation) else {
            return None;
        };
        Some(format!("SELECT ({key}) FROM {table} WHERE ({key}) < ({key}) ORDER BY 1"))
    }

    /// Names the job key that [`Self::touch`] failed on.
    fn blame(&self, input: &Input, fault: Fault) -> Error {
        let server = fault.server.as_deref();
        if fault.code() == "42501" && fault.reason().contains("row-level security") {
            return Error::user(format!("{}; {}", fault.at(&input.place), row_security::ADVICE));
        }
        let (Relation::Table(table), Some(ErrorPosition::Original(position))) =
            (&input.relation, server.and_then(|server| server.position()))
        else {
            return fault.at(&input.place);
        };
        let columns_end = "SELECT 1 FROM (SELECT  FROM".len() + self.keys.columns.value.chars().count();
        match (*position as usize, &self.keys.filter) {
            (position, _) if position <= columns_end => fault.at(&self.keys.columns.place),
            (position, Some(filter)) if position > columns_end + table.chars().count() + 1 => fault.at(&filter.place),
            _ => fault.at(&input.place),
        }
    }
}
