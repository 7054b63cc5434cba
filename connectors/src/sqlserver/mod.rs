//! SQL Server.

use drover_connector_api::Connector;

pub const SQL_SERVER: Connector = Connector::named("sqlserver", "SQL Server");
