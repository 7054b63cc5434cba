//! The calls of `drover.v1.Jobs` that help to write a job. They only read, and only from the job's own servers.

use std::time::Duration;

use drover_common::job::Parsed;
use drover_common::work::JobId;
use drover_common::{Error, ErrorKind, Result};
use drover_connector_api::FileAccess;
use drover_connector_api::browser::{Browser, ListedColumn, Row};
use drover_engine::Route;
use drover_engine::inspection::{inspect_with_effects, type_of};
use drover_engine::wizard::{self, Mapper};
use drover_proto::{
    AddScheduleRequest, CheckJobRequest, CheckJobResponse, Database, Datasource, DescribeTableRequest,
    DescribeTableResponse, ListDatasourcesResponse, ListTablesRequest, ListTablesResponse, MatchColumnsRequest,
    MatchColumnsResponse, PreviewRow, PreviewRowsRequest, PreviewRowsResponse, PreviewValue, TableColumn,
};
use tonic::{Response, Status};

use crate::schedules::definitions::Proposal;
use crate::source::JobSource;
use crate::{Config, Coordinator};

const TIMEOUT: Duration = Duration::from_secs(60);
/// Above the most columns that any database allows in a table.
const MOST_MAPPINGS: usize = 5000;

pub struct Author<'a> {
    config: &'a Config,
    pub files: FileAccess,
}

impl Coordinator {
    pub(super) async fn job_to_check(&self, request: CheckJobRequest) -> Result<JobSource, Status> {
        let CheckJobRequest { job_text, params, cron, zone, job_id } = request;
        if !job_id.is_empty() {
            return Ok(self.submitted_as(&JobId(job_id)).await?.source);
        }
        if cron.is_empty() {
            return Ok(JobSource { text: job_text, params, ..JobSource::default() });
        }
        let name = "check".to_owned();
        let schedule = AddScheduleRequest { name, cron, zone, job_text, params, ..AddScheduleRequest::default() };
        Ok(Proposal::new(schedule, &self.config.key).map_err(super::invalid)?.first_run)
    }

    /// A database's fault is never `UNAVAILABLE`: that would send the client to another coordinator.
    pub(super) async fn author<'a, T, F>(&'a self, work: impl FnOnce(Author<'a>) -> F) -> Result<Response<T>, Status>
    where
        F: Future<Output = Result<T>>,
    {
        let allowed = self.on_leader(|leader, _| leader.scheduler.allowed_paths()).await?;
        let files = match self.config.policy.single_run {
            true => FileAccess::Anywhere,
            false => FileAccess::Below(allowed.unwrap_or_default()),
        };
        let author = Author { config: &self.config, files };
        match tokio::time::timeout(TIMEOUT, work(author)).await {
            Ok(Ok(reply)) => Ok(Response::new(reply)),
            Ok(Err(error)) if error.kind() == ErrorKind::Internal => Err(Status::internal(error.to_string())),
            Ok(Err(error)) => Err(Status::failed_precondition(error.to_string())),
            Err(_) => Err(Status::deadline_exceeded(format!("a server gave no answer in {TIMEOUT:?}"))),
        }
    }
}

pub fn datasources(config: &Config) -> ListDatasourcesResponse {
    let listed = |name: &str| {
        let (system, _) = wizard::system_of(config.connectors, &config.datasources, name)?;
        Some(Datasource { name: name.to_owned(), system: system.name.to_owned() })
    };
    ListDatasourcesResponse {
        datasources: config.datasources.names().filter_map(listed).collect(),
        systems: wizard::systems(config.connectors)
            .map(|(system, browsing)| wizard::describe(system, browsing))
            .collect(),
    }
}

impl Author<'_> {
    async fn open(&self, database: Option<Database>) -> Result<Box<dyn Browser>> {
        let Config { connectors, datasources, .. } = self.config;
        wizard::open(*connectors, &database.unwrap_or_default(), datasources, self.files.clone())?.await
    }

    async fn table(&self, database: Option<Database>, table: &str) -> Result<(Box<dyn Browser>, Vec<ListedColumn>)> {
        if drover_connector_api::sql::name_parts(table).is_none() {
            return Err(Error::user(format!("{table:?} is not the name of a table")));
        }
        let mut browser = self.open(database).await?;
        let columns = browser.columns(table).await?;
        Ok((browser, columns))
    }

    pub async fn tables(self, request: ListTablesRequest) -> Result<ListTablesResponse> {
        Ok(ListTablesResponse { tables: self.open(request.database).await?.tables().await? })
    }

    pub async fn describe(self, request: DescribeTableRequest) -> Result<DescribeTableResponse> {
        let (_, columns) = self.table(request.database, &request.table).await?;
        let view = |column: &ListedColumn| TableColumn {
            name: column.field.name().clone(),
            sql: column.sql.clone(),
            r#type: type_of(&column.field),
            required: column.is_required,
            generated: column.is_generated,
        };
        Ok(DescribeTableResponse {
            columns: columns.iter().map(view).collect(),
            split_key: wizard::split_key(&columns).map(|column| column.sql.clone()).unwrap_or_default(),
        })
    }

    pub async fn preview(self, request: PreviewRowsRequest) -> Result<PreviewRowsResponse> {
        let (mut browser, columns) = self.table(request.database, &request.table).await?;
        let filter = drover_connector_api::sql::trim_end(&request.filter);
        let rows = browser.sample(&request.table, &columns, &filter).await?.into_iter();
        let row = |row: Row| PreviewRow { values: row.into_iter().map(|text| PreviewValue { text }).collect() };
        Ok(PreviewRowsResponse {
            columns: columns.iter().map(|column| column.field.name().clone()).collect(),
            rows: rows.map(row).collect(),
        })
    }

    pub async fn match_columns(self, request: MatchColumnsRequest) -> Result<MatchColumnsResponse> {
        if request.mappings.len() > MOST_MAPPINGS {
            return Err(Error::user(format!("at most {MOST_MAPPINGS} columns can be matched")));
        }
        let ((mut browser, columns), (_, targets)) = tokio::try_join!(
            self.table(request.source, &request.source_table),
            self.table(request.target, &request.target_table)
        )?;
        let mut mapper = Mapper { browser: &mut *browser, table: &request.source_table, columns: &columns };
        let mut pairs = Vec::new();
        for mapping in request.mappings {
            pairs.push(mapper.pair(mapping, &targets).await?);
        }
        Ok(MatchColumnsResponse { pairs })
    }

    pub async fn check(self, source: JobSource) -> Result<CheckJobResponse> {
        let Parsed { job, warnings } = source.parse(&self.config.datasources)?;
        let route = Route::new(&job, self.config.connectors, self.files)?;
        let report = inspect_with_effects(&job, &route).await?;
        Ok(CheckJobResponse { warnings: [warnings, route.warnings].concat(), ..report })
    }
}
