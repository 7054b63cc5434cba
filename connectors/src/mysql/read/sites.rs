//! What a reader's snapshot must cover.

use std::collections::BTreeSet;

use drover_common::Result;
use drover_connector_api::Plan;
use drover_connector_api::sql::{Relation, Syntax};

use super::Shared;
use crate::mysql::quote;
use crate::mysql::snapshot::{self, Site};

impl Shared {
    pub(super) fn sites(&self) -> Vec<Site> {
        let mut pieces = [&self.keys.columns].into_iter().chain(&self.keys.filter);
        let has_subquery =
            pieces.any(|sql| Syntax::Mysql.tokens(&sql.value).iter().any(|word| word.is("select table")));
        let mut names = vec![BTreeSet::new(); self.servers.len()];
        for input in &self.keys.inputs {
            names[input.connection].insert(match &input.relation {
                Relation::Table(table) => quote::written_name(table),
                Relation::Query(_) => None,
            });
        }
        let sites = self.servers.iter().zip(names).map(|(server, names)| Site {
            server: server.clone(),
            lists_all_tables: !has_subquery && !names.contains(&None),
            tables: names.into_iter().flatten().collect(),
        });
        sites.collect()
    }

    /// One query is one point in time by itself, and two servers never share one.
    pub(super) async fn add_snapshot(&self, plan: &mut Plan) -> Result<()> {
        let mut splits = vec![0_u32; self.servers.len()];
        plan.splits.iter().for_each(|split| splits[self.keys.inputs[split.table].connection] += 1);
        let most = splits.into_iter().max().unwrap_or_default();
        if most > 1 {
            plan.snapshot = snapshot::take(&self.sites(), most.min(self.channels), false).await?;
        }
        let alone = match plan.splits.len() {
            1 => "the source is read by one query, so at one point in time",
            _ if most > 1 => "each split is read at its own point in time, since the URL sets snapshot=off",
            _ => "each connection is read by one query, so at a point in time of its own",
        };
        plan.notes.extend(plan.snapshot.as_ref().map_or_else(|| vec![alone.to_owned()], |snapshot| snapshot.notes()));
        Ok(())
    }
}
