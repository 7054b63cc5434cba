//! Drops and makes the whole schema in a transaction that is rolled back, to find what the target would refuse.
//!
//! A transaction keeps a lock on all that it makes or drops, and a server has room for only so many. So a large schema
//! is rehearsed in rounds, each of some tables with all that they need.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use drover_common::{Error, Result, pattern};
use drover_connector_api::database::{Access, Script};
use regex::Regex;

use super::entries::{Address, Entry};
use super::target::{column, text_array};
use crate::postgres::literal;
use crate::postgres::net::Connection;

/// Other sessions queue behind a rehearsal that waits for a table. GaussDB lacks the setting, and has a limit of its own.
pub const LIMIT_LOCK_WAIT: &str =
    "SELECT pg_catalog.set_config(name, '5s', true) FROM pg_catalog.pg_settings WHERE name = 'lock_timeout'";
const RELATIONS: [&str; 5] = ["TABLE", "SEQUENCE", "VIEW", "MATERIALIZED VIEW", "FOREIGN TABLE"];

/// Half of what the server's shared table of locks is made for. It can borrow about as much again.
pub async fn room_for_locks(target: &mut Connection) -> Result<usize> {
    let sql = "SELECT current_setting('max_locks_per_transaction')::int * current_setting('max_connections')::int / 2";
    Ok(target.query(sql).await?.last()?.number(0))
}

pub struct Rehearsal<'a> {
    pub drops: &'a [String],
    /// What `drops` takes away besides relations, by its address in the target.
    pub replaced: Vec<Address>,
    /// In an order that can be run.
    pub entries: Vec<&'a Entry>,
    /// The quoted schema of statements that name none. `None` if all do.
    pub schema: Option<&'a str>,
}

impl Rehearsal<'_> {
    /// `target` must hold no lock on the tables.
    pub async fn run(&self, access: &Access, target: &mut Connection) -> Result<()> {
        let room = room_for_locks(target).await?;
        let rehearse = async {
            if self.entries.iter().map(|entry| self.locks(entry)).sum::<usize>() <= room {
                let statements = self.drops.iter().chain(self.entries.iter().map(|entry| &entry.sql));
                return access.rehearse_in_transaction(self.script(statements.cloned())).await;
            }
            self.refuse_dependents(target).await?;
            let needs = Needs::of(&self.entries);
            for round in needs.rounds(room / 2, |place| self.locks(self.entries[place])) {
                access.rehearse_in_transaction(self.script(self.statements(&needs, &round).into_iter())).await?;
            }
            Ok(())
        };
        rehearse.await.map_err(|error| error.context("nothing was changed, since the target would refuse the schema"))
    }

    /// Runs only the entries at these places, with all that they need. Nothing may have to be dropped.
    pub async fn run_some(&self, places: Vec<usize>, access: &Access, target: &mut Connection) -> Result<()> {
        let entries = Needs::of(&self.entries).complete(places).into_iter().map(|place| self.entries[place]).collect();
        match (Rehearsal { drops: &[], replaced: Vec::new(), entries, schema: self.schema }).run(access, target).await {
            // A dump does not list all that an entry needs, so only the whole can be refused.
            Err(error) if !error.is_retryable() => self.run(access, target).await,
            outcome => outcome,
        }
    }

    fn script(&self, statements: impl Iterator<Item = String>) -> Script {
        let statements = [LIMIT_LOCK_WAIT.to_owned()].into_iter().chain(statements.filter(|sql| !sql.is_empty()));
        Script { is_qualified: self.schema.is_none(), ..Script::new(statements.collect()) }
    }

    /// About how many locks it takes: a table has a type and storage for long values, and a foreign key has triggers.
    fn locks(&self, entry: &Entry) -> usize {
        let each_time = if entry.is(&["TABLE", "FK CONSTRAINT"]) { 4 } else { 1 };
        if self.drops.is_empty() { each_time } else { 2 * each_time }
    }

    /// The kind and the name of the relation that an entry makes.
    fn relation<'e>(&self, entry: &'e Entry) -> Option<(&'e str, String)> {
        static CREATE: LazyLock<Regex> = LazyLock::new(|| {
            let form = format!(r#"(?m)^CREATE (?:UNLOGGED )?({}) ((?:"[^"]*"|[^"\s;])+)"#, RELATIONS.join("|"));
            pattern(&form)
        });
        let (_, [kind, name]) = CREATE.captures(&entry.sql).filter(|_| entry.is(&RELATIONS))?.extract();
        Some((kind, self.schema.map_or(name.to_owned(), |schema| format!("{schema}.{name}"))))
    }

    /// The tables of other rounds stay, so what they use is dropped by force, or is left as the target has it.
    fn statements(&self, needs: &Needs, round: &BTreeSet<usize>) -> Vec<String> {
        let replaces = !self.drops.is_empty();
        let relations = round.iter().filter(|_| replaces).filter_map(|&place| self.relation(self.entries[place]));
        let drops = relations.map(|(kind, name)| format!("DROP {kind} IF EXISTS {name} CASCADE"));
        let sql = |&place: &usize| match &self.entries[place].sql {
            sql if replaces && needs.homes[place].is_none() && !sql.is_empty() => {
                let unless_there = "EXCEPTION WHEN duplicate_object OR duplicate_function OR duplicate_table \
                    OR unique_violation THEN NULL";
                format!("DO {}", literal(&format!("BEGIN EXECUTE {}; {unless_there}; END", literal(sql))))
            }
            sql => sql.clone(),
        };
        drops.chain(round.iter().map(sql)).collect()
    }

    /// What dropping by force passes over: a relation that stays, and needs something that goes.
    async fn refuse_dependents(&self, target: &mut Connection) -> Result<()> {
        if self.drops.is_empty() || !target.is_at_least(11) {
            return Ok(());
        }
        let relations: Vec<String> = self.entries.iter().filter_map(|entry| Some(self.relation(entry)?.1)).collect();
        let others: String =
            self.replaced.iter().map(|(class, oid)| format!(" UNION ALL SELECT {class}, {oid}")).collect();
        let sql = format!(
            "WITH gone(class, object) AS (SELECT 'pg_class'::regclass::oid, to_regclass(name)::oid FROM unnest({}) name{others}), \
             parts(class, object, relation) AS (SELECT tableoid, oid, oid FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f') \
               UNION ALL SELECT 'pg_class'::regclass, indexrelid, indrelid FROM pg_index \
               UNION ALL SELECT tableoid, oid, ev_class FROM pg_rewrite \
               UNION ALL SELECT tableoid, oid, conrelid FROM pg_constraint WHERE conrelid <> 0 \
               UNION ALL SELECT tableoid, oid, adrelid FROM pg_attrdef \
               UNION ALL SELECT tableoid, oid, tgrelid FROM pg_trigger \
               UNION ALL SELECT tableoid, oid, polrelid FROM pg_policy) \
             SELECT pg_describe_object(classid, objid, objsubid) || ' depends on ' || pg_describe_object(refclassid, refobjid, 0) \
             FROM pg_depend JOIN gone ON (refclassid, refobjid) = (gone.class, gone.object) \
               JOIN parts ON (classid, objid) = (parts.class, parts.object) \
             WHERE deptype = 'n' AND NOT EXISTS (SELECT FROM gone WHERE class = 'pg_class'::regclass AND object = relation)",
            text_array(relations.iter().map(String::as_str))
        );
        column(target, &sql).await?.first().map_or(Ok(()), |dependent| Err(Error::user(dependent)))
    }
}

/// Entries by their places.
struct Needs {
    earlier: Vec<Vec<usize>>,
    /// The last relation that each is, or needs. What needs none is in every round.
    homes: Vec<Option<usize>>,
    is_relation: Vec<bool>,
}

impl Needs {
    fn of(entries: &[&Entry]) -> Self {
        let (mut needs, mut places) = (Self { earlier: vec![], homes: vec![], is_relation: vec![] }, HashMap::new());
        for (place, entry) in entries.iter().enumerate() {
            let earlier: Vec<usize> = entry.needs.iter().filter_map(|id| places.get(id).copied()).collect();
            let inherited = earlier.iter().filter_map(|&need| needs.homes[need]).max();
            let is_relation = entry.is(&RELATIONS);
            needs.homes.push(if entry.kind == "TABLE" {
                Some(place)
            } else {
                inherited.or(is_relation.then_some(place))
            });
            needs.earlier.push(earlier);
            needs.is_relation.push(is_relation);
            places.insert(entry.id, place);
        }
        needs
    }

    /// Every entry is in a round, and each round starts from entries that take about `room` locks.
    fn rounds(&self, room: usize, locks: impl Fn(usize) -> usize) -> Vec<BTreeSet<usize>> {
        let mut pending: Vec<usize> = (0..self.homes.len()).filter(|&place| self.homes[place].is_some()).collect();
        pending.sort_by_key(|&place| self.homes[place]);
        let (mut starts, mut taken) = (vec![Vec::new()], 0);
        for place in pending {
            if taken >= room {
                starts.push(Vec::new());
                taken = 0;
            }
            taken += locks(place);
            if let Some(start) = starts.last_mut() {
                start.push(place);
            }
        }
        starts.into_iter().map(|start| self.complete(start)).collect()
    }

    /// Adds all that the entries need, and all that belongs to their relations.
    fn complete(&self, mut pending: Vec<usize>) -> BTreeSet<usize> {
        let mut round = BTreeSet::new();
        while let Some(place) = pending.pop() {
            if round.insert(place) {
                pending.extend(&self.earlier[place]);
            }
        }
        // A dump does not say, for one, that an index of a partition needs the partition to be attached.
        for place in (0..self.homes.len()).filter(|&place| !self.is_relation[place]) {
            if self.earlier[place].iter().all(|need| round.contains(need)) {
                round.insert(place);
            }
        }
        round
    }
}
