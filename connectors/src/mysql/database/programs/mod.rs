//! MySQL to MySQL: views, routines, triggers and events, each as `SHOW CREATE` writes it.

mod choice;
mod names;
mod rehearsal;
mod shown;

use drover_common::Result;
use drover_common::work::{Stage, StageKind};
use drover_connector_api::database::Script;

pub use self::rehearsal::{rehearse, sweep};
use super::rows;
use crate::mysql::quote;
use crate::mysql::server::Connection;

const PROGRAMS_PER_STEP: usize = 50;

/// In the order in which they are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Package,
    PackageBody,
    Function,
    Procedure,
    View,
    Trigger,
    Event,
}

impl Kind {
    const ALL: [Self; 7] =
        [Self::Package, Self::PackageBody, Self::Function, Self::Procedure, Self::View, Self::Trigger, Self::Event];

    fn sql(self) -> &'static str {
        match self {
            Self::Package => "PACKAGE",
            Self::PackageBody => "PACKAGE BODY",
            Self::Function => "FUNCTION",
            Self::Procedure => "PROCEDURE",
            Self::View => "VIEW",
            Self::Trigger => "TRIGGER",
            Self::Event => "EVENT",
        }
    }

    fn is_routine(self) -> bool {
        self < Self::View
    }
}

#[derive(Clone, Debug)]
pub struct Listed {
    pub kind: Kind,
    pub name: String,
    /// A trigger's.
    pub table: String,
    /// That of a function's result, if it is text.
    collation: String,
}

impl Listed {
    /// For people: `view recent`.
    pub fn describe(&self) -> String {
        format!("{} {}", self.kind.sql().to_lowercase(), self.name)
    }

    fn drop_sql(&self) -> String {
        format!("DROP {} IF EXISTS {}", self.kind.sql(), quote::name(&self.name))
    }
}

/// Those of the session's database that its user may see. A table's triggers are in the order in which they fire.
pub async fn list(connection: &mut Connection) -> Result<Vec<Listed>> {
    const QUERIES: [&str; 4] = [
        "SELECT ROUTINE_TYPE, ROUTINE_NAME, '', COLLATION_NAME FROM information_schema.ROUTINES \
         WHERE ROUTINE_SCHEMA = DATABASE() ORDER BY 2",
        "SELECT 'VIEW', TABLE_NAME FROM information_schema.TABLES \
         WHERE TABLE_SCHEMA = DATABASE() AND TABLE_TYPE = 'VIEW' ORDER BY 2",
        "SELECT 'TRIGGER', TRIGGER_NAME, EVENT_OBJECT_TABLE FROM information_schema.TRIGGERS \
         WHERE EVENT_OBJECT_SCHEMA = DATABASE() ORDER BY 3, ACTION_ORDER",
        "SELECT 'EVENT', EVENT_NAME FROM information_schema.EVENTS WHERE EVENT_SCHEMA = DATABASE() ORDER BY 2",
    ];
    let mut all = Vec::new();
    for sql in QUERIES {
        for row in rows(connection, sql).await? {
            let kind = Kind::ALL.into_iter().find(|kind| kind.sql() == row.text(0));
            all.extend(kind.map(|kind| Listed { kind, name: row.text(1), table: row.text(2), collation: row.text(3) }));
        }
    }
    all.sort_by_key(|listed| listed.kind);
    Ok(all)
}

#[derive(Clone)]
pub struct Program {
    pub listed: Listed,
    sql_mode: String,
    collation: String,
    /// An event's.
    time_zone: Option<String>,
    /// From `CREATE` to the word for its kind.
    head: String,
    /// A trigger's `BEFORE INSERT ON`.
    occasion: String,
    /// All that follows its name, or a trigger's table.
    body: String,
}

impl Program {
    /// It is read, and later runs, under the settings of the session that makes it.
    fn settings(&self) -> String {
        let zone =
            self.time_zone.as_ref().map(|zone| format!(", time_zone = {}", quote::text(zone))).unwrap_or_default();
        format!("SET sql_mode = '{}', collation_connection = '{}'{zone}", self.sql_mode, self.collation)
    }

    fn create(&self) -> String {
        let Self { listed: Listed { kind, name, table, .. }, head, occasion, body, .. } = self;
        let on = if *kind == Kind::Trigger { format!(" {occasion} {}", quote::name(table)) } else { String::new() };
        format!("{head}{} {}{on}{body}", kind.sql(), quote::name(name))
    }

    /// The tables that must be there for it to be made.
    pub fn tables(&self) -> Vec<String> {
        match self.listed.kind {
            Kind::View => names::relations(&self.body).into_iter().map(|relation| relation.name).collect(),
            Kind::Trigger => vec![self.listed.table.clone()],
            _ => Vec::new(),
        }
    }
}

/// What is made once the tables are whole.
#[derive(Default)]
pub struct Programs {
    /// In an order in which they can be made.
    pub new: Vec<Program>,
    /// The target's own, which they replace.
    replaced: Vec<Listed>,
    /// The target's.
    database: String,
    /// The default that the target's database is to get. Routines' parameters take theirs from it.
    pub database_collation: Option<String>,
}

impl Programs {
    /// The drops are a stage apart, so that a step which runs again leaves alone what its user has made by hand.
    pub fn stages(&self) -> Result<Vec<Stage>> {
        // MariaDB knows of packages only in that mode.
        let mode = self
            .replaced
            .iter()
            .any(|listed| listed.kind == Kind::Package)
            .then(|| "SET sql_mode = 'ORACLE'".to_owned());
        let drops = mode.into_iter().chain(self.replaced.iter().map(Listed::drop_sql));
        let collation = self.database_collation.iter().map(|collation| format!("ALTER DATABASE COLLATE {collation}"));
        let mut stages = Script::series(StageKind::Programs, [Script::new(drops.chain(collation).collect())])?;
        let (idle, active) = self.new.split_at(self.new.partition_point(|one| one.listed.kind < Kind::Trigger));
        let script =
            |some: &[Program]| Script::new(some.iter().flat_map(|one| [one.settings(), one.create()]).collect());
        stages.extend(Script::series(StageKind::Programs, idle.chunks(PROGRAMS_PER_STEP).map(script))?);
        stages.extend(Script::series(StageKind::Triggers, active.chunks(PROGRAMS_PER_STEP).map(script))?);
        Ok(stages)
    }
}
