//! What each table is called in the target.

use std::collections::{BTreeSet, HashMap};

use drover_common::job::sync::TableOptions;
use drover_common::{Error, Result};
use drover_connector_api::database::Probe;
use drover_connector_api::database::tables::{ListedTable, Listing};
use drover_connector_api::sql::TargetTable;

use super::Shared;
use super::choice::{Choice, Finder, shown_name, table_sql};
use super::ends::{Receiver, TargetDatabase};

#[derive(Default)]
pub struct Names {
    /// One for each choice.
    pub targets: Vec<TargetName>,
    /// The schemas that new tables need, and the target lacks.
    pub new_schemas: BTreeSet<String>,
    /// The file's followed tables that the target has.
    pub followed: Vec<TargetTable>,
}

#[derive(Clone)]
pub struct TargetName {
    /// For people.
    pub shown: String,
    /// What its splits have as `into.table`: SQL for a database.
    pub address: String,
    /// If it is a table that exists.
    pub listed: Option<ListedTable>,
}

/// The schema, if there is one, and the name that a table is to have. A star in `to` stands for the table's own name.
fn wanted(choice: &Choice, has_schemas: bool) -> (Option<String>, String) {
    let own = choice.listed.as_ref().map_or(&choice.name, |table| &table.name);
    let written = choice.options.to.as_ref().or(choice.listed.is_none().then_some(&choice.name));
    let schema = choice.listed.as_ref().filter(|table| !table.is_visible).and_then(|table| table.schema.clone());
    match (written, schema) {
        (Some(to), _) => match to.split_once('.').filter(|_| has_schemas) {
            Some((schema, name)) => (Some(schema.to_owned()), name.replace('*', own)),
            None => (None, to.replace('*', own)),
        },
        (None, Some(schema)) if !has_schemas => (None, format!("{schema}_{own}")),
        (None, schema) => (schema, own.clone()),
    }
}

fn joined((schema, name): &(Option<String>, String)) -> String {
    schema.as_ref().map_or_else(|| name.clone(), |schema| format!("{schema}.{name}"))
}

impl Shared {
    pub async fn names(&self) -> Result<&Names> {
        let name = async {
            let choices = self.choices().await?;
            let names = match &self.receiver {
                Receiver::Database(target) => {
                    let listing = target.list().await.map_err(|error| error.context("the target"))?;
                    in_database(target, &listing, choices, self.followed.get().map_or(&[][..], Vec::as_slice))?
                }
                Receiver::Files(files) => {
                    // The source says itself why it cannot be read.
                    let tables =
                        if files.has_collections() { self.read_tables().await.unwrap_or_default() } else { &[] };
                    let named = |(place, choice): (usize, &Choice)| {
                        // A collection has no key but its own, so rows are matched by the source's.
                        let key = tables.get(place).map_or(&choice.options.key, |table| &table.schema().key);
                        let options = TableOptions { key: key.clone(), ..choice.options.clone() };
                        let shown = Some(joined(&wanted(choice, true))).filter(|_| !files.is_one_path());
                        let shown = shown.unwrap_or_else(|| choice.name.clone());
                        Ok(TargetName { address: files.address(&shown, &options)?, shown, listed: None })
                    };
                    Names { targets: choices.iter().enumerate().map(named).collect::<Result<_>>()?, ..Names::default() }
                }
            };
            refuse_shared_targets(choices, &names.targets)?;
            Ok::<_, Error>(names)
        };
        self.names.get_or_try_init(|| name).await
    }
}

impl TargetDatabase {
    pub async fn list(&self) -> Result<Listing> {
        self.catalog.list(&mut Probe::new(&mut self.access.session(&[])?, 0)).await
    }
}

fn in_database(target: &TargetDatabase, listing: &Listing, choices: &[Choice], followed: &[Choice]) -> Result<Names> {
    let (finder, database) = (Finder::new(&listing.tables), target.access.database);
    let in_target = |choice: &Choice| {
        let table = finder.find(&joined(&wanted(choice, listing.current_schema.is_some())))?;
        let name = table_sql(database, table.schema.as_ref(), &table.name);
        Some(TargetTable { connection: 0, name, place: choice.place.clone() })
    };
    let mut names = Names { followed: followed.iter().filter_map(in_target).collect(), ..Names::default() };
    for choice in choices {
        let wanted = wanted(choice, listing.current_schema.is_some());
        let shown = joined(&wanted);
        if let Some(table) = finder.find(&shown) {
            let address = table_sql(database, table.schema.as_ref(), &table.name);
            names.targets.push(TargetName { shown: shown_name(table), address, listed: Some(table.clone()) });
            continue;
        }
        let refuse = |why: &str| Err(Error::user(format!("{shown} cannot be made: {why}")).context(&choice.place));
        let (schema, name) = (wanted.0.map(|schema| database.usual_name(&schema)), database.usual_name(&wanted.1));
        let schema = schema.or(listing.current_schema.clone());
        match &schema {
            None if shown.contains('.') => return refuse("the target has no schemas; give it a name without a dot"),
            Some(schema) if schema.is_empty() => return refuse("the user has no current schema; name one in `to`"),
            Some(schema) if !listing.schemas.contains(schema) => _ = names.new_schemas.insert(schema.clone()),
            _ => {}
        }
        names.targets.push(TargetName { shown, address: table_sql(database, schema.as_ref(), &name), listed: None });
    }
    refuse_nested_targets(listing, choices, &names.targets)?;
    Ok(names)
}

/// The outer table would show the inner one's rows twice, or its overwrite would delete them.
fn refuse_nested_targets(listing: &Listing, choices: &[Choice], targets: &[TargetName]) -> Result<()> {
    let by_id: HashMap<&String, &TargetName> =
        targets.iter().filter_map(|target| Some((&target.listed.as_ref()?.id, target))).collect();
    let parents = |id: &String| listing.parents.get(id).into_iter().flatten();
    for (choice, target) in choices.iter().zip(targets) {
        let mut above: Vec<&String> = target.listed.iter().flat_map(|table| parents(&table.id)).collect();
        while let Some(id) = above.pop() {
            if let Some(outer) = by_id.get(id) {
                let (inner, outer) = (&target.shown, &outer.shown);
                let problem = format!(
                    "in the target, {outer} shows the rows of {inner} too, so they would come twice. Skip one of the \
                     two, or use `drover migrate`"
                );
                return Err(Error::user(problem).context(&choice.place));
            }
            above.extend(parents(id));
        }
    }
    Ok(())
}

fn refuse_shared_targets(choices: &[Choice], targets: &[TargetName]) -> Result<()> {
    let mut owners = HashMap::new();
    for (choice, target) in choices.iter().zip(targets) {
        if let Some(other) = [&target.shown, &target.address]
            .into_iter()
            .find_map(|key| owners.insert(key, choice).filter(|other: &&Choice| !std::ptr::eq(*other, choice)))
        {
            let problem = format!("{} and {} would both go to {}", other.name, choice.name, target.shown);
            return Err(Error::user(format!("{problem}; give each a `to` of its own")).context(&choice.place));
        }
    }
    Ok(())
}
