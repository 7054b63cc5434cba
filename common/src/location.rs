//! What a name in a job resolves to: a server, and a database, table or folder on it.
//!
//! These are stored, so a later release must still read them: add fields with a default, and rename none.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A server, as far as it can be told from others.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Server {
    /// Each `host:port` that the job gives for it. None for the local disk.
    pub addresses: Vec<String>,
    /// What the server says of itself: the same under any address, but perhaps not after a restart.
    pub instance: Option<String>,
    /// What it shares with its standbys and with copies of its files, through restarts and failovers.
    pub lineage: Option<String>,
    /// It shows what is written to another server of its lineage, as a node of a cluster does too.
    pub is_standby: bool,
}

/// Whether two things are one. The lesser of two answers holds for both together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Different,
    /// A server that was moved or upgraded cannot be told from a clone, or from another behind the same tunnel.
    Doubtful,
    Same,
}

impl Likeness {
    pub fn of(is_same: bool) -> Self {
        if is_same { Self::Same } else { Self::Different }
    }
}

impl Server {
    /// A server that says nothing of itself.
    pub fn at(addresses: impl IntoIterator<Item = impl fmt::Display>) -> Self {
        let spelled = |address: String| address.replace("localhost", "127.0.0.1").replace("[::1]", "127.0.0.1");
        let addresses = addresses.into_iter().map(|address| spelled(address.to_string().to_lowercase()));
        Self { addresses: addresses.collect(), ..Self::default() }
    }

    pub fn likeness(&self, other: &Self) -> Likeness {
        let same_address =
            self.addresses == other.addresses || self.addresses.iter().any(|one| other.addresses.contains(one));
        let same_lineage = self.lineage.as_ref().zip(other.lineage.as_ref()).map(|(one, other)| one == other);
        match (same_address, same_lineage) {
            _ if self.instance.is_some() && self.instance == other.instance => Likeness::Same,
            (true, Some(true) | None) => Likeness::Same,
            (true, Some(false)) | (false, Some(true)) => Likeness::Doubtful,
            (false, _) => Likeness::Different,
        }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.likeness(other) == Likeness::Same
    }

    /// Whether what is done to `primary` reaches this server.
    pub fn follows(&self, primary: &Self) -> bool {
        self.is_same(primary) || self.is_standby && self.lineage.is_some() && self.lineage == primary.lineage
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    pub server: Arc<Server>,
    /// From the outside in: database, schema and table, or the parts of a folder's path.
    pub path: Vec<String>,
}

impl Location {
    /// Without its server. A path on the local disk keeps its first slash.
    pub fn short_name(&self) -> String {
        if self.server.addresses.is_empty() { self.to_string() } else { self.path.join("/") }
    }

    pub fn likeness(&self, other: &Self) -> Likeness {
        if self.path == other.path { self.server.likeness(&other.server) } else { Likeness::Different }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.server.addresses.first().map_or("", String::as_str), self.path.join("/"))
    }
}

/// A place from each list of which one is or holds the other, on servers that are `related`.
pub fn overlap<'a>(
    ours: impl IntoIterator<Item = &'a Location>,
    theirs: impl IntoIterator<Item = &'a Location>,
    related: impl Fn(&Server, &Server) -> bool,
) -> Option<(&'a Location, &'a Location)> {
    // A job may name 100,000 tables, so not every pair is compared.
    let (mut at, mut below) =
        (HashMap::<&[String], Vec<&Location>>::new(), HashMap::<&[String], Vec<&Location>>::new());
    for one in ours {
        at.entry(&one.path).or_default().push(one);
        (0..one.path.len()).for_each(|length| below.entry(&one.path[..length]).or_default().push(one));
    }
    if at.is_empty() {
        return None;
    }
    theirs.into_iter().find_map(|other| {
        let holders = (0..=other.path.len()).filter_map(|length| at.get(&other.path[..length]));
        let mut candidates = holders.chain(below.get(&other.path[..])).flatten();
        candidates.find(|one| related(&one.server, &other.server)).map(|one| (*one, other))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn server(address: &str, instance: &str, lineage: &str) -> Server {
        let given = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
        Server { instance: given(instance), lineage: given(lineage), ..Server::at([address]) }
    }

    #[test]
    fn a_server_is_known_by_its_address_or_by_what_it_says_of_itself() {
        let known = server("localhost:1", "boot 1", "files");
        for (other, likeness) in [
            (server("127.0.0.1:1", "boot 2", "files"), Likeness::Same),
            (server("pooler:2", "boot 1", "files"), Likeness::Same),
            (server("LOCALHOST:1", "", ""), Likeness::Same),
            (server("clone:1", "boot 2", "files"), Likeness::Doubtful),
            (server("localhost:1", "boot 2", "other files"), Likeness::Doubtful),
            (server("other:1", "", ""), Likeness::Different),
        ] {
            assert_eq!(known.likeness(&other), likeness, "{other:?}");
        }
    }

    #[test]
    fn places_overlap_if_one_holds_the_other_on_one_server() {
        let place = |address: &str, path: &str| Location {
            server: Server::at([address]).into(),
            path: path.split('/').map(str::to_owned).collect(),
        };
        let ours = [place("a", "shop/public/orders"), place("a", "logs")];
        let overlaps = |address, path| overlap(&ours, [&place(address, path)], Server::is_same).is_some();
        assert!(overlaps("a", "shop") && overlaps("a", "shop/public/orders") && overlaps("a", "logs/public/t"));
        assert!(!overlaps("b", "shop") && !overlaps("a", "shop/public/order") && !overlaps("a", "log"));
    }
}
