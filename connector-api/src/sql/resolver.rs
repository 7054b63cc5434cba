//! Asks a server what the names in a job's SQL stand for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use drover_common::location::{Location, Server};
use drover_common::{Error, Result};

use super::effects::Cascade;
use super::{Syntax, name_parts};

#[async_trait]
pub trait Resolver: Sync {
    fn syntax(&self) -> Syntax;

    /// Asks the server of one of the job's connections. A name that does not exist resolves to where it would be made.
    async fn resolve(&self, connection: usize, names: &[Name]) -> Result<Resolution>;
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    /// As written, and such that [`name_parts`] takes it.
    pub written: String,
    pub kind: NameKind,
    pub cascade: Cascade,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NameKind {
    Table,
    Schema,
    /// A function or a procedure. Only its `code` counts.
    Routine,
}

pub struct Resolution {
    pub server: Server,
    /// The path of the session's database.
    pub database: Vec<String>,
    /// One for each name.
    pub names: Vec<Resolved>,
}

#[derive(Default)]
pub struct Resolved {
    pub path: Vec<String>,
    pub is_missing: bool,
    /// Its partitions and heirs, and the tables that the name's cascade reaches.
    pub dependents: Vec<Vec<String>>,
    /// The tables behind it, if it is a view.
    pub bases: Vec<Vec<String>>,
    /// The bodies of the routines of this name, or the queries of a view and of those behind it.
    pub code: Vec<String>,
    /// The bodies of the triggers that fire when it and its dependents are emptied.
    pub triggers: Vec<String>,
    /// The role, if row security makes the rows depend on it.
    pub secured_for: Option<String>,
    /// Where a server does not say which it is: what stands for [`Server::instance`] in the place of each of these tables.
    pub instances: Vec<(Vec<String>, String)>,
}

impl Name {
    pub(super) fn table(written: &str) -> Self {
        Self { written: written.to_owned(), kind: NameKind::Table, cascade: Cascade::None }
    }

    pub(super) fn routine(written: &str) -> Self {
        Self { kind: NameKind::Routine, ..Self::table(written) }
    }
}

/// One server's answers.
pub struct Answers {
    pub server: Arc<Server>,
    pub database: Vec<String>,
    connection: usize,
    names: BTreeMap<Name, Resolved>,
    /// See [`Resolved::instances`].
    servers: BTreeMap<Vec<String>, Arc<Server>>,
}

impl Answers {
    pub async fn ask(resolver: &dyn Resolver, connection: usize, names: BTreeSet<Name>) -> Result<Self> {
        let names: Vec<Name> = names.into_iter().filter(|name| name_parts(&name.written).is_some()).collect();
        let Resolution { server, database, names: resolved } = resolver.resolve(connection, &names).await?;
        if resolved.len() != names.len() {
            return Err(Error::internal("some names were not resolved"));
        }
        let known_by = |(path, instance): &(Vec<String>, String)| {
            (path.clone(), Arc::new(Server { instance: Some(instance.clone()), ..server.clone() }))
        };
        let servers = resolved.iter().flat_map(|resolved| &resolved.instances).map(known_by).collect();
        let names = names.into_iter().zip(resolved).collect();
        Ok(Self { server: server.into(), database, connection, names, servers })
    }

    /// Asks the same server for those of `names` that are new.
    pub async fn ask_further(&mut self, resolver: &dyn Resolver, mut names: BTreeSet<Name>) -> Result<()> {
        names.retain(|name| !self.names.contains_key(name));
        if !names.is_empty() {
            let further = Self::ask(resolver, self.connection, names).await?;
            self.names.extend(further.names);
            self.servers.extend(further.servers);
        }
        Ok(())
    }

    pub fn get(&self, name: &Name) -> Option<&Resolved> {
        self.names.get(name)
    }

    pub fn at(&self, path: &[String]) -> Location {
        Location { server: self.servers.get(path).unwrap_or(&self.server).clone(), path: path.to_vec() }
    }

    pub fn all_at<'a>(&self, paths: impl IntoIterator<Item = &'a Vec<String>>) -> Vec<Location> {
        paths.into_iter().map(|path| self.at(path)).collect()
    }
}

impl Resolved {
    pub(super) fn with_dependents(&self) -> impl Iterator<Item = &Vec<String>> {
        [&self.path].into_iter().chain(&self.dependents)
    }

    pub(super) fn storage(&self) -> impl Iterator<Item = &Vec<String>> {
        self.with_dependents().chain(&self.bases)
    }
}

/// All to which `links` lead from `start`, in any number of steps.
pub fn reached<T: Ord + Clone>(links: &BTreeMap<T, Vec<T>>, start: &T) -> Vec<T> {
    let (mut reached, mut pending) = (Vec::new(), vec![start]);
    while let Some(next) = pending.pop() {
        for linked in links.get(next).into_iter().flatten() {
            if !reached.contains(linked) {
                reached.push(linked.clone());
                pending.push(linked);
            }
        }
    }
    reached
}
