//! `postgresqlreader` and `gaussdbreader`.

mod boundaries;
mod plan;
mod reader;
mod snapshot;
mod whole;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use drover_common::{Error, Params, Result};
use tokio_postgres::error::ErrorPosition;
use tokio_postgres::types::Kind;

pub use self::whole::{Whole, condition};
use super::Dialect;
use super::net::{Address, Fault, Server};
use super::transaction::{Locale, Settings};
use super::types::{self, Column};
use crate::convert::Rules;
use crate::sql::{Input, ReaderKeys, Relation, SplitKey};
use crate::{Context, Plan, PlanRequest, Snapshot, Source, SourceSession, Table};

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
}

impl PostgresSource {
    pub fn new(dialect: Dialect, params: &Params, context: &Context) -> Result<Self> {
        let keys = ReaderKeys::read(params, |url| Address::parse(url, dialect, &context.files));
        let servers = keys.connections.iter().map(|urls| Server::new(&urls.value, &keys.login, &urls.place)).collect();
        // A scan that joins another in mid-table would return rows out of order, and a policy would hide some.
        let settings = Settings::new(Rules::new(&context.settings.column)?.zone())
            .for_copying()
            .with("synchronize_seqscans", "off")
            .with("row_security", "off")
            .with("jit", "off");
        Ok(Self(Arc::new(Origin { dialect, keys, servers, settings })))
    }
}

#[async_trait]
impl Source for PostgresSource {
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
        Ok(Box::new(reader::Session::new(self.0.clone(), tokens)))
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

    async fn check(&self, server: usize) -> Result<Vec<Table>> {
        let mut connection = self.servers[server].connect().await?;
        let settings = self.settings.clone().with_lock_timeout(LOCK_PATIENCE).sql(true);
        let opening = connection.query(&format!("BEGIN READ ONLY; {settings}; SELECT {}", Locale::COLUMNS)).await?;
        let locale = Locale::read(opening.last()?);
        let inputs: Vec<&Input> = self.inputs(server).map(|(_, input)| input).collect();
        let queries: Vec<String> = inputs.iter().map(|input| self.keys.select(input, None)).collect();
        let mut tables = Vec::new();
        for (input, statement) in inputs.iter().zip(connection.describe(&queries).await?) {
            let statement = statement.map_err(|fault| self.blame(input, fault))?;
            let schema = types::schema(&Column::all_of(&statement, self.dialect, &locale), &locale);
            tables.push(Table { name: input.name.clone(), schema });
        }
        inputs.iter().for_each(|input| connection.send(&self.touch(input)));
        for (input, answer) in inputs.iter().zip(connection.answers().await?) {
            answer.map_err(|fault| self.blame(input, fault))?;
        }
        if let SplitKey::Column(key) = &self.keys.split_key.value {
            let ordered = |input: &&Input| match &input.relation {
                Relation::Table(table) => {
                    Some(format!("SELECT ({key}) FROM {table} WHERE ({key}) < ({key}) ORDER BY 1"))
                }
                Relation::Query(_) => None,
            };
            for statement in connection.describe(&inputs.iter().filter_map(ordered).collect::<Vec<_>>()).await? {
                let statement = statement.map_err(|fault| fault.at(&self.keys.split_key.place))?;
                // A row of NULLs both is NULL and compares with others, so it would be in two splits.
                if statement.columns().iter().any(|key| matches!(key.type_().kind(), Kind::Composite(_) | Kind::Pseudo))
                {
                    return Err(Error::user("must be one column, not a row").context(&self.keys.split_key.place));
                }
            }
        }
        Ok(tables)
    }

    /// Names the job key that an input's query failed on.
    fn blame(&self, input: &Input, fault: Fault) -> Error {
        let server = fault.server.as_deref();
        if fault.code() == "42501" && fault.reason().contains("row-level security") {
            let advice = "to copy only the rows that the policy shows, add \"session\": [\"set row_security = on\"]";
            return Error::user(format!("{}; {advice}", fault.at(&input.place)));
        }
        let (Relation::Table(table), Some(ErrorPosition::Original(position))) =
            (&input.relation, server.and_then(|server| server.position()))
        else {
            return fault.at(&input.place);
        };
        let columns_end = "SELECT  FROM".len() + self.keys.columns.value.chars().count();
        match (*position as usize, &self.keys.filter) {
            (position, _) if position <= columns_end => fault.at(&self.keys.columns.place),
            (position, Some(filter)) if position > columns_end + table.chars().count() + 1 => fault.at(&filter.place),
            _ => fault.at(&input.place),
        }
    }
}
