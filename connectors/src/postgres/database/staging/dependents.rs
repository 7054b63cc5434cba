//! The target's own views on tables that are replaced. Each keeps its identity, and so its owner, grants and dependents.

use drover_common::Result;

use crate::postgres::database::target::text_array;
use crate::postgres::net::Connection;

#[derive(Default)]
pub struct Dependents {
    /// Each makes a view read no table.
    pub releases: Vec<String>,
    /// Each gives one its query back.
    pub restorations: Vec<String>,
}

impl Dependents {
    /// `drops` are the statements that take the old objects away.
    pub async fn find(target: &mut Connection, drops: &[String]) -> Result<Self> {
        let names = dropped_relations(drops);
        // A lock that stayed would be in the way of the rehearsal.
        let sql = format!(
            "SAVEPOINT look; SET LOCAL search_path = ''; \
             WITH gone(id) AS (SELECT to_regclass(name)::oid FROM unnest({}) name) \
             SELECT v.oid::regclass, coalesce(' WITH (' || array_to_string(reloptions, ', ') || ')', ''), \
               (SELECT string_agg(format('NULL::%s%s AS %I', format_type(atttypid, atttypmod), \
                   (SELECT format(' COLLATE %s.%I', collnamespace::regnamespace, collname) FROM pg_collation c WHERE c.oid = attcollation), \
                   attname), ', ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = v.oid AND attnum > 0), \
               pg_get_viewdef(v.oid) \
             FROM pg_class v WHERE relkind = 'v' AND NOT EXISTS (SELECT FROM gone WHERE id = v.oid) AND v.oid IN ( \
               SELECT ev_class FROM gone JOIN pg_depend ON refclassid = 'pg_class'::regclass AND refobjid = id \
                 JOIN pg_rewrite r ON (classid, objid) = (r.tableoid, r.oid)) ORDER BY v.oid; \
             ROLLBACK TO look; RELEASE look",
            text_array(names.into_iter())
        );
        let mut dependents = Self::default();
        for row in target.query(&sql).await.map_err(|fault| fault.at("checking the target"))?.rows {
            // A view that reads no table cannot have a check option.
            let start = format!("CREATE OR REPLACE VIEW {}", row.text(0));
            dependents.releases.push(format!("{start} AS SELECT {}", row.text(2)));
            dependents.restorations.push(format!("{start}{} AS {}", row.text(1), row.text(3)));
        }
        Ok(dependents)
    }
}

pub fn dropped_relations(drops: &[String]) -> Vec<&str> {
    let starts = ["TABLE", "VIEW", "MATERIALIZED VIEW", "FOREIGN TABLE"].map(|kind| format!("DROP {kind} IF EXISTS "));
    let lists = drops.iter().filter_map(|sql| starts.iter().find_map(|start| sql.strip_prefix(start.as_str())));
    lists.flat_map(each_name).collect()
}

/// Of a list that may end in a semicolon.
fn each_name(list: &str) -> Vec<&str> {
    let mut is_quoted = false;
    let is_separator = |letter| {
        is_quoted ^= letter == '"';
        !is_quoted && [',', ';'].contains(&letter)
    };
    list.split(is_separator).map(str::trim).filter(|name| !name.is_empty()).collect()
}
