//! A snapshot of a whole database, whose holder chooses and locks the tables itself.

use drover_common::Result;
use drover_common::work::Split;
use drover_connector_api::Snapshot;
use drover_connector_api::database::Access;

use super::PostgresSource;
use super::plan::Part;
use super::snapshot::{self, View};
use crate::postgres::Dialect;
use crate::postgres::net::Connection;

pub struct Whole(View);

impl Whole {
    /// Joins the snapshot of any of `tokens`, or takes a new one if there are none.
    pub async fn hold(access: &Access, tokens: &[String]) -> Result<Self> {
        let source = PostgresSource::of_keys(Dialect::of(access), access.keys_for_queries(), &access.context)?;
        View::hold(&source.0, 0, tokens).await.map(Self)
    }

    pub fn connection(&mut self) -> &mut Connection {
        &mut self.0.connection
    }

    pub fn keep(self) -> Result<Option<Box<dyn Snapshot>>> {
        snapshot::keep(vec![self.0])
    }
}

/// What picks the rows of a split that `postgresqlreader` planned.
pub fn condition(split: &Split) -> Result<Option<String>> {
    Ok(split.spec.decode::<Part>()?.condition())
}
