//! What the tables and statements of a relational job resolve to. Each system resolves only names.

use std::collections::{BTreeSet, HashMap};

use drover_common::Result;
use drover_common::footprint::{Selection, digest};
use drover_common::location::Location;

use super::effects::{Effects, Erased, unquoted};
use super::mentions::{Mention, tables_and_routines, tables_read};
use super::resolver::{Answers, Name, NameKind, Resolved, Resolver};
use super::{Input, Located, ReaderKeys, Relation, Syntax, TargetTable, TokenKind, WriterKeys, name_parts};
use crate::locate::{Arrival, Erasure, Extent, Reads, Repeat, Timing, Writes};

/// How far routines and triggers that set off others are followed.
const DEEPEST_CALL: usize = 8;

impl<A> ReaderKeys<A> {
    pub async fn locate(&self, resolver: &dyn Resolver) -> Result<Reads> {
        let (syntax, mut reads) = (resolver.syntax(), Reads::default());
        let mut first_readers = HashMap::new();
        for inputs in self.inputs.chunk_by(|one, next| one.connection == next.connection) {
            let (mentions, routines): (Vec<Vec<Mention>>, Vec<Vec<Mention>>) =
                inputs.iter().map(|input| tables_and_routines(&syntax.tokens(&self.select(input, None)))).unzip();
            let mut giving_rows: BTreeSet<Name> = outside_filters(routines.iter().flatten(), Name::routine).collect();
            let names = mentions.iter().flatten().map(|mention| Name::table(&mention.name));
            let names = names.chain(giving_rows.iter().cloned()).collect();
            let mut answers = Answers::ask(resolver, inputs[0].connection, names).await?;
            let server = answers.server.instance.clone().unwrap_or_else(|| inputs[0].connection.to_string());
            for (input, mentions) in inputs.iter().zip(&mentions) {
                let place = reads.selections.len();
                reads.selections.push(self.selection(input, syntax, &answers));
                for name in outside_filters(mentions, Name::table) {
                    let Some(table) = answers.get(&name) else { continue };
                    let list = if plain_table(input).is_some() { &mut reads.copied } else { &mut reads.queried };
                    list.extend(answers.all_at(table.with_dependents()));
                    reads.queried.extend(answers.all_at(&table.bases));
                    for path in table.with_dependents().filter(|_| plain_table(input) == Some(&name.written)) {
                        let first = *first_readers.entry((server.clone(), path.clone())).or_insert(place);
                        reads.repeats.extend(
                            (first != place).then(|| Repeat { table: answers.at(path), places: [first, place] }),
                        );
                    }
                    giving_rows.insert(name);
                }
            }
            reads.queried.extend(read_by_functions(resolver, &mut answers, giving_rows).await?);
        }
        Ok(reads)
    }

    /// The job's columns do not count: they choose no rows.
    fn selection(&self, input: &Input, syntax: Syntax, answers: &Answers) -> Selection {
        let sql = match &input.relation {
            Relation::Table(table) => self.select_from("1", table, None),
            Relation::Query(sql) => sql.clone(),
        };
        let tokens = syntax.tokens(&sql);
        let mentions = tables_read(&tokens);
        let resolved = mentions.iter().filter_map(|mention| answers.get(&Name::table(&mention.name)));
        // What is missing from a query is most often one of its own common table expressions.
        let tables: Vec<&Resolved> =
            resolved.filter(|table| !table.is_missing || plain_table(input).is_some()).collect();
        let location = answers.at(tables.first().map_or(&answers.database, |table| &table.path));

        let filter = self.filter.as_ref().map_or("", |filter| &filter.value);
        let words = if plain_table(input).is_some() { syntax.tokens(filter) } else { tokens };
        let words = words.iter().map(|token| match token.kind {
            TokenKind::Word => token.text.to_lowercase(),
            _ => token.text.to_owned(),
        });
        let tables = tables.iter().flat_map(|table| table.path.iter().chain(&table.secured_for).cloned());
        Selection { location, filter: digest(words.chain(tables)) }
    }
}

fn outside_filters<'a>(
    mentions: impl IntoIterator<Item = &'a Mention>,
    name: fn(&str) -> Name,
) -> impl Iterator<Item = Name> {
    mentions.into_iter().filter(|mention| !mention.is_in_filter).map(move |mention| name(&mention.name))
}

/// The tables that are read by the functions among `names`, and by those that the views among them call.
async fn read_by_functions(
    resolver: &dyn Resolver,
    answers: &mut Answers,
    mut names: BTreeSet<Name>,
) -> Result<Vec<Location>> {
    let mut tables = Vec::new();
    for _ in 0..DEEPEST_CALL {
        let mut next = BTreeSet::new();
        for name in &names {
            for code in answers.get(name).into_iter().flat_map(|resolved| &resolved.code) {
                // The tables behind a view are known already.
                let is_news = |found: &Name| name.kind == NameKind::Routine || found.kind == NameKind::Routine;
                next.extend(names_in(resolver.syntax(), code).into_iter().filter(is_news));
            }
        }
        answers.ask_further(resolver, next.clone()).await?;
        let found = next.iter().filter(|name| name.kind == NameKind::Table).filter_map(|name| answers.get(name));
        tables.extend(answers.all_at(found.flat_map(Resolved::storage)));
        names = next;
    }
    Ok(tables)
}

/// The tables and routines that give rows to `code`, or to the SQL that it runs from strings.
fn names_in(syntax: Syntax, code: &str) -> Vec<Name> {
    let mut names = Vec::new();
    for tokens in syntax.statements(code) {
        let (tables, routines) = tables_and_routines(&tokens);
        names.extend(outside_filters(&tables, Name::table).chain(outside_filters(&routines, Name::routine)));
        if tokens.iter().any(|token| token.is("execute")) {
            for string in tokens.iter().filter(|token| token.kind == TokenKind::String) {
                names.extend(outside_filters(&tables_read(&syntax.tokens(&unquoted(string.text))), Name::table));
            }
        }
    }
    names
}

fn plain_table(input: &Input) -> Option<&str> {
    match &input.relation {
        Relation::Table(table) if name_parts(table).is_some() => Some(table),
        _ => None,
    }
}

impl<A> WriterKeys<A> {
    pub async fn locate(&self, resolver: &dyn Resolver, merges_rows: bool) -> Result<Writes> {
        let arrival = if merges_rows { Arrival::Merged } else { Arrival::Appended };
        let mut writes = Writes { arrival, is_staging: true, ..Writes::default() };
        for tables in self.tables.chunk_by(|one, next| one.connection == next.connection) {
            let effects_on =
                |table| [self.pre_sql(table), self.post_sql(table)].map(|list| Effects::of(self.syntax, &list));
            let mut effects: Vec<[Effects; 2]> = tables.iter().map(effects_on).collect();
            let targets = tables.iter().map(|table| Name::table(&table.name));
            let mut answers =
                Answers::ask(resolver, tables[0].connection, targets.chain(names_of(&effects)).collect()).await?;
            for _ in 0..DEEPEST_CALL {
                let mut has_grown = false;
                for [before, _] in &mut effects {
                    has_grown |= add_bodies(self.syntax, before, &answers);
                }
                if !has_grown {
                    break;
                }
                answers.ask_further(resolver, names_of(&effects)).await?;
            }
            tables.iter().zip(&effects).for_each(|(table, effects)| add_target(&mut writes, table, effects, &answers));
        }
        Ok(writes)
    }
}

fn names_of(effects: &[[Effects; 2]]) -> BTreeSet<Name> {
    let mut names = BTreeSet::new();
    for effects in effects.iter().flatten() {
        names.extend(effects.filled.iter().chain(&effects.read).map(|name| Name::table(name)));
        names.extend(effects.erasures.iter().map(|erased| erased.value.name()));
    }
    names.extend(effects.iter().flat_map(|[before, _]| &before.routines).map(|routine| Name::routine(&routine.value)));
    names
}

/// Adds what the routines and triggers do that `effects` set off. Returns whether there were any new ones.
fn add_bodies(syntax: Syntax, effects: &mut Effects, answers: &Answers) -> bool {
    let called = effects.routines.iter().map(|routine| (Name::routine(&routine.value), routine.place.clone()));
    let erased = effects.erasures.iter().map(|erased| (erased.value.name(), erased.place.clone()));
    let mut has_grown = false;
    for (name, place) in called.chain(erased).collect::<Vec<_>>() {
        let Some(resolved) = answers.get(&name) else { continue };
        for body in if name.kind == NameKind::Routine { &resolved.code } else { &resolved.triggers } {
            has_grown |= effects.add_body(syntax, body, &place);
        }
    }
    has_grown
}

impl Erased {
    fn name(&self) -> Name {
        let kind = if self.is_schema { NameKind::Schema } else { NameKind::Table };
        Name { written: self.name.clone(), kind, cascade: self.cascade }
    }
}

fn add_target(writes: &mut Writes, table: &TargetTable, [before, after]: &[Effects; 2], answers: &Answers) {
    // What is no name is refused by the check.
    let unresolved =
        Resolved { path: [&answers.database[..], std::slice::from_ref(&table.name)].concat(), ..Resolved::default() };
    let target = answers.get(&Name::table(&table.name)).unwrap_or(&unresolved);
    writes.targets.push(answers.at(&target.path));
    writes.storage.extend(answers.all_at(target.storage().skip(1)));
    let includes = |names: &[String], path: &Vec<String>| {
        names
            .iter()
            .filter_map(|name| answers.get(&Name::table(name)))
            .any(|named| named.storage().any(|held| held == path))
    };
    // Emptying the table that the rows are merged into would undo the merges before.
    let empties_what_it_fills =
        before.erasures.iter().chain(&after.erasures).any(|Located { value: erased, .. }| {
            let is_filled = |emptied: &Resolved| emptied.path != target.path && includes(&after.filled, &emptied.path);
            erased.extent == Extent::Whole && answers.get(&erased.name()).is_some_and(is_filled)
        });
    writes.is_staging &= (after.call.is_some() || includes(&after.read, &target.path)) && !empties_what_it_fills;
    for (effects, timing) in [(before, Timing::BeforeCopy), (after, Timing::AfterCopy)] {
        for erased in &effects.erasures {
            let Some(resolved) = answers.get(&erased.value.name()) else { continue };
            let is_refilled = timing == Timing::BeforeCopy && includes(&effects.filled, &resolved.path);
            writes.erasures.push(Erasure {
                locations: answers.all_at(resolved.storage()),
                extent: erased.value.extent,
                timing: if is_refilled { Timing::BeforeRefill } else { timing },
                place: erased.place.clone(),
            });
        }
        if let Some(place) = effects.call.clone() {
            writes.erasures.push(Erasure {
                locations: answers.all_at(target.storage()),
                extent: Extent::Unknown,
                timing,
                place,
            });
        }
    }
}
