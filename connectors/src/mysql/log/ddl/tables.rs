//! The statements that are followed: a new table, and a column that is new, wider or gone.

use drover_connector_api::changes::{Alteration, AlterationKind};
use drover_connector_api::migration::SourceTable;
use drover_connector_api::schema::Column;
use drover_connector_api::schema::Index;

use super::column::{self, Parsed};
use super::words::Words;
use super::{Context, Effect, Stop, widening};
use crate::mysql::log::checks::obstacle_to_cascade;
use crate::mysql::log::definitions::{Definition, Redefinition};
use crate::mysql::quote;

const NO_COLUMN: &str = "primary unique key index fulltext spatial constraint foreign check partition";
const UNKNOWN: Stop = Stop::ChangesRows("has a definition that Drover cannot read");
/// For the target's session, since the defaults of `TIMESTAMP`s are passed on in UTC.
const IN_UTC: &str = "SET time_zone = '+00:00'";

impl Context<'_> {
    /// `words` follow the table's name.
    pub(super) fn create_table(&self, name: &str, mut words: Words) -> Result<Effect, Stop> {
        if let Some(model) = self.model(words) {
            let (model, definition) = model?;
            let statement = format!("CREATE TABLE {} LIKE {}", quote::name(name), quote::name(model));
            let definition = Definition { cascading: Vec::new(), ..definition.clone() };
            return Ok(new_table(definition.source_table(name), definition, Vec::new(), statement));
        }
        let list = words.group().ok_or(UNKNOWN)?;
        // MySQL adds this where rows follow.
        let options =
            Words(if words.has("transaction") { &words.0[..words.0.len().saturating_sub(2)] } else { words.0 });
        if option(options, "engine").is_some_and(|engine| engine != "innodb") || options.has("versioning select") {
            return Err(Stop::ChangesRows("makes a table that is not a plain InnoDB table"));
        }
        let (charset, collation) = (option(options, "charset set"), option(options, "collate"));
        let is_inherited = charset.is_none() && collation.is_none();
        let collation = self.facts.collation(charset, collation, &self.definitions.collation);
        let mut definition = Definition { collation, ..Definition::default() };
        let (mut columns, mut unique, mut list_sql) = (Vec::new(), Vec::new(), list.sql());
        for mut item in list.items() {
            if !item.is_at(NO_COLUMN) {
                let mut parsed = self.read_column(&mut item, &definition)?;
                if let Some(local) = parsed.put_in_utc(self.instants) {
                    list_sql = list_sql.replacen(&local, &parsed.sql, 1);
                }
                definition.key.extend(parsed.is_primary_key.then(|| parsed.column.name.clone()));
                unique.extend(parsed.is_unique.then(|| vec![parsed.column.name.clone()]));
                definition.hidden_columns += usize::from(parsed.is_unique);
                columns.push(parsed.neutral());
                definition.columns.push(parsed.column);
            } else if item.skip_to("primary unique") {
                let is_primary = item.is_at("primary");
                item.skip_to("(");
                let parts = item.group().ok_or(UNKNOWN)?;
                let names = parts.items().into_iter().map(|mut part| part.name()).collect::<Option<Vec<_>>>();
                definition.hidden_columns += usize::from(!is_primary);
                match names {
                    Some(names) if is_primary => definition.key = names,
                    names => unique.extend(names.filter(|_| !parts.has("("))),
                }
            }
        }
        // A key may spell a name in another case.
        let key = std::mem::take(&mut definition.key);
        let spelt = |names: Vec<String>| names.iter().map(|name| Some(definition.column(name)?.name.clone())).collect();
        let key: Option<Vec<String>> = spelt(key);
        let unique: Option<Vec<Vec<String>>> = unique.into_iter().map(spelt).collect();
        let (key, mut unique) = key.zip(unique).ok_or(UNKNOWN)?;
        for (logged, neutral) in
            definition.columns.iter_mut().zip(&mut columns).filter(|(one, _)| key.contains(&one.name))
        {
            (logged.is_nullable, neutral.is_nullable) = (false, false);
        }
        definition.key = key;
        definition.choose_key(unique.iter().cloned());
        unique.retain(|names| *names != definition.key);
        let inherited = if is_inherited { format!("COLLATE={} ", definition.collation) } else { String::new() };
        let statement = format!(
            "CREATE TABLE {} ({}) {inherited}{}",
            quote::name(name),
            self.requoted(&list_sql),
            self.sql(options)
        );
        let mut table = definition.source_table(name);
        (table.schema.columns, table.schema.indexes) = (columns, unique.into_iter().map(Index::unique).collect());
        let cascading = list.items().into_iter().filter(|item| !self.facts.logs_cascades && cascades(*item));
        let parents = cascading.map(|key| self.parent(key, (name, &definition))).collect::<Result<_, _>>()?;
        Ok(new_table(table, definition, parents, statement))
    }

    fn read_column(&self, words: &mut Words, definition: &Definition) -> Result<Parsed, Stop> {
        let name = { *words }.name().ok_or(UNKNOWN)?;
        let unreadable = Stop::ChangesColumn(name, "gives it a definition that Drover cannot read");
        column::read(words, &definition.collation, self.facts).ok_or(unreadable)
    }

    /// The table and the columns that a new table's cascading foreign key refers to.
    fn parent(&self, mut key: Words, own: (&str, &Definition)) -> Result<(String, Vec<String>), Stop> {
        key.skip_to("references");
        let name = key.take().and_then(|_| key.qualified_name()).ok_or(UNKNOWN)?;
        let columns = key.group().and_then(|list| list.items().into_iter().map(|mut part| part.name()).collect());
        let is_own = self.is_in_database(&name) && self.scope.is_same_name(&name.own, own.0);
        let parent =
            if is_own { Some(own) } else { self.followed(&name).map(|(name, parent)| (name.as_str(), parent)) };
        match parent.filter(|(_, parent)| obstacle_to_cascade(Some(parent), self.is_within_one_system).is_none()) {
            Some((name, _)) => Ok((name.to_owned(), columns.ok_or(UNKNOWN)?)),
            None => Err(Stop::ChangesRows(
                "makes a foreign key whose cascades are neither logged nor repeated in the target",
            )),
        }
    }

    /// The table after `LIKE`.
    fn model(&self, mut words: Words) -> Option<Result<(&String, &Definition), Stop>> {
        words.eat("(");
        let model = words.eat("like").then(|| self.followed(&words.qualified_name()?))?;
        Some(model.ok_or(Stop::ChangesRows("copies the definition of a table that is not followed")))
    }

    /// `words` follow the table's name.
    pub(super) fn alter_table(&self, name: &str, definition: &Definition, words: Words) -> Result<Effect, Stop> {
        let (mut definition, mut changes, mut has_harmless_part) = (definition.clone(), Vec::new(), false);
        for mut item in words.items().into_iter().filter(|item| !item.is_at("algorithm lock")) {
            let (start, is_new) = (item, item.is_at("add"));
            if let Some(column) = dropped_column(item) {
                changes.extend(drop_column(name, &mut definition, &column)?);
                continue;
            }
            if !item.eat("add modify change") || item.is_at(NO_COLUMN) || item.is_at("system period") {
                self.judge_other_part(start)?;
                has_harmless_part = true;
                continue;
            }
            item.eat("column");
            let is_optional = item.eat_phrase("if not exists") || item.eat_phrase("if exists");
            let old_name = if start.is_at("change") { Some(item.name().ok_or(UNKNOWN)?) } else { None };
            for mut part in item.group().map_or(vec![item], Words::items) {
                let mut parsed = self.read_column(&mut part, &definition)?;
                parsed.put_in_utc(self.instants);
                if old_name.as_ref().is_some_and(|old_name| !parsed.column.is_named(old_name)) {
                    return Err(Stop::ChangesRows("renames a column"));
                }
                match is_new == definition.place(&parsed.column.name).is_none() {
                    true => changes.push(self.put_column(name, &mut definition, parsed, part)?),
                    false if is_optional => {}
                    false => return Err(Stop::ChangesRows("does not fit the table's columns as Drover knows them")),
                }
            }
        }
        match has_harmless_part && !self.skips_harmless {
            true => Err(Stop::Harmless),
            false => Ok(Effect::Alter(changes)),
        }
    }

    /// Passes a part of an `ALTER TABLE` that leaves rows, columns and unique keys as they are.
    fn judge_other_part(&self, part: Words) -> Result<(), Stop> {
        const HARMLESS: [&str; 22] = [
            "add index",
            "add key",
            "add fulltext",
            "add spatial",
            "add check",
            "add partition",
            "drop check",
            "drop foreign",
            "rename index",
            "rename key",
            "alter",
            "comment",
            "auto_increment",
            "force",
            "row_format",
            "engine = innodb",
            "engine innodb",
            "disable keys",
            "enable keys",
            "reorganize partition",
            "drop index",
            "drop key",
        ];
        let is_constraint = part.is_at("add") && part.has("foreign check") && !part.has("primary unique");
        let is_listed = HARMLESS.iter().any(|start| { part }.eat_phrase(start));
        // More options may follow the first without a comma.
        let is_harmless =
            (is_listed || is_constraint) && !part.has("charset character collate convert primary versioning");
        // Where the target cascades by itself, it must have just the source's keys.
        let has_cascades = self.definitions.tables.values().any(|table| !table.cascading.is_empty());
        let changes_cascades = cascades(part) || has_cascades && part.is_at("drop") && part.has("foreign");
        match is_harmless && (self.facts.logs_cascades || !changes_cascades) {
            true => Ok(()),
            false => Err(Stop::ChangesRows("is not one of the changes that are followed")),
        }
    }

    /// `rest` is empty, or says where the column goes.
    fn put_column(
        &self,
        table: &str,
        definition: &mut Definition,
        mut parsed: Parsed,
        mut rest: Words,
    ) -> Result<(Redefinition, Alteration), Stop> {
        let (name, written) = (parsed.column.name.clone(), format!("{} {}", parsed.sql, rest.sql()));
        let old_place = definition.place(&name);
        parsed.column.is_nullable &= !definition.key.contains(&name) || parsed.says_null;
        let (verb, kind, neutral) = match old_place.map(|place| definition.columns.remove(place)) {
            _ if parsed.is_primary_key || parsed.is_unique => return Err(Stop::ChangesRows("adds a unique key")),
            Some(old) if let Some(length) = widening::padded_length(&old, &parsed.column) => {
                ("MODIFY", AlterationKind::PaddedColumn(name, length), parsed.neutral())
            }
            Some(old)
                if widening::keeps_values(&old, &parsed.column)
                    && !(parsed.says_null && definition.key.contains(&name)) =>
            {
                let is_listed = parsed.column.type_name() == "enum" && !parsed.column.has_doubtful_labels;
                let labels = if is_listed { parsed.column.labels.clone() } else { Vec::new() };
                ("MODIFY", AlterationKind::WiderColumn(name), Column { labels, ..parsed.neutral() })
            }
            Some(_) => return Err(Stop::ChangesColumn(name, "may change its values")),
            None => {
                let neutral = parsed.neutral_with_filling().or(self.is_within_one_system.then(|| parsed.neutral()));
                let unknown =
                    Stop::ChangesColumn(name.clone(), "adds it, and its value in the table's rows is not in the log");
                ("ADD", AlterationKind::NewColumn(name), neutral.filter(|_| parsed.has_fixed_value()).ok_or(unknown)?)
            }
        };
        let place = match (rest.eat("first"), rest.eat("after")) {
            (true, _) => 0,
            (_, true) => rest.name().and_then(|other| definition.place(&other)).ok_or(UNKNOWN)? + 1,
            _ => old_place.unwrap_or(definition.columns.len()),
        };
        if !rest.is_empty() {
            return Err(UNKNOWN);
        }
        definition.put(place, parsed.column.clone());
        let mut altered = definition.source_table(table);
        altered.schema.columns[place] = neutral;
        let statement = format!("ALTER TABLE {} {verb} COLUMN {}", quote::name(table), self.requoted(&written));
        let redefinition = Redefinition::Column { table: table.to_owned(), place, column: parsed.column };
        Ok((redefinition, Alteration { table: altered, kind, statements: vec![IN_UTC.to_owned(), statement] }))
    }
}

fn new_table(
    table: SourceTable,
    definition: Definition,
    parents: Vec<(String, Vec<String>)>,
    statement: String,
) -> Effect {
    let redefinition = Redefinition::Table { table: table.name.clone(), definition, parents };
    Effect::Alter(vec![(
        redefinition,
        Alteration { table, kind: AlterationKind::NewTable, statements: vec![IN_UTC.to_owned(), statement] },
    )])
}

/// The name in a `DROP COLUMN`.
fn dropped_column(mut item: Words) -> Option<String> {
    let is_column = item.eat("drop") && (item.eat("column") || !(item.is_at(NO_COLUMN) || item.is_at("system period")));
    item.eat_phrase("if exists");
    item.name().filter(|_| is_column)
}

fn drop_column(
    table: &str,
    definition: &mut Definition,
    name: &str,
) -> Result<Option<(Redefinition, Alteration)>, Stop> {
    let Some(column) = definition.column(name).map(|column| column.name.clone()) else { return Ok(None) };
    if definition.key.contains(&column) {
        return Err(Stop::ChangesRows("drops a column of the key by which rows are found"));
    }
    definition.remove(&column);
    let kind = AlterationKind::DroppedColumn(column.clone());
    let alteration = Alteration { table: definition.source_table(table), kind, statements: Vec::new() };
    Ok(Some((Redefinition::DroppedColumn { table: table.to_owned(), column }, alteration)))
}

/// The value after one of these words among a table's options.
fn option(mut options: Words, names: &str) -> Option<String> {
    options.skip_to(names).then(|| options.take().and_then(|_| options.setting()))?
}

/// Whether it is a foreign key whose parent's changes change its own rows.
fn cascades(mut item: Words) -> bool {
    item.skip_to("references") && item.has("cascade set")
}
