//! Finds the fields that documents have, and the one type that holds each field's values.

use std::collections::HashMap;

use drover_common::{Error, Result};
use drover_connector_api::BatchLimit;
use mongodb::bson::spec::{BinarySubtype, ElementType};
use mongodb::bson::{RawBsonRef, RawDocument};

use super::columns::descend;
use crate::mongodb::ID;
use crate::mongodb::documents::Documents;
use crate::mongodb::kind::Kind;
use crate::mongodb::sql::Path;

/// No database takes more columns.
const MOST_FIELDS: usize = 2000;
/// Whole numbers up to this size are also doubles.
const EXACT_AS_DOUBLE: u64 = 1 << 53;

#[derive(Clone, Default)]
struct Seen {
    /// `None` while all values are null.
    kind: Option<Kind>,
    has_large_long: bool,
}

impl Seen {
    fn add(&mut self, value: RawBsonRef) {
        self.add_kind(match value {
            RawBsonRef::Null => return,
            RawBsonRef::Int32(_) => Kind::Int,
            RawBsonRef::Int64(_) => Kind::Long,
            RawBsonRef::Double(_) => Kind::Double,
            RawBsonRef::Decimal128(_) => Kind::Decimal,
            RawBsonRef::Boolean(_) => Kind::Bool,
            RawBsonRef::DateTime(_) => Kind::Date,
            RawBsonRef::String(_) => Kind::String,
            RawBsonRef::ObjectId(_) => Kind::ObjectId,
            RawBsonRef::Binary(binary) if binary.subtype == BinarySubtype::Generic => Kind::Bytes,
            RawBsonRef::Binary(binary) if binary.subtype == BinarySubtype::Uuid && binary.bytes.len() == 16 => {
                Kind::Uuid
            }
            _ => Kind::Json,
        });
        self.has_large_long |= value.as_i64().is_some_and(|number| number.unsigned_abs() > EXACT_AS_DOUBLE);
    }

    fn add_kind(&mut self, kind: Kind) {
        let rank =
            |kind: &Kind| [Kind::Int, Kind::Long, Kind::Double, Kind::Decimal].iter().position(|one| one == kind);
        match self.kind.as_ref().map(|known| (*known == kind, known)) {
            Some((true, _)) => {}
            Some((false, known)) => match rank(known).zip(rank(&kind)) {
                Some((known, new)) if known > new => {}
                Some(_) => self.kind = Some(kind),
                None => self.kind = Some(Kind::Mixed),
            },
            None => self.kind = Some(kind),
        }
    }

    fn kind(&self) -> Kind {
        match self.kind.clone() {
            Some(Kind::Double) if self.has_large_long => Kind::Decimal,
            kind => kind.unwrap_or(Kind::String),
        }
    }
}

/// A list of names in which each is found quickly.
#[derive(Default)]
pub struct Names {
    pub list: Vec<String>,
    places: HashMap<String, usize>,
}

impl Names {
    /// `likely` is tried first.
    pub fn find(&self, name: &str, likely: usize) -> Option<usize> {
        if self.list.get(likely).is_some_and(|known| known == name) {
            Some(likely)
        } else {
            self.places.get(name).copied()
        }
    }

    pub fn add(&mut self, name: &str) -> usize {
        self.find(name, 0).unwrap_or_else(|| {
            self.places.insert(name.to_owned(), self.list.len());
            self.list.push(name.to_owned());
            self.list.len() - 1
        })
    }
}

#[derive(Default)]
pub struct Survey {
    /// Of the top level, in the order in which they first appear.
    names: Names,
    seen: Vec<Seen>,
    /// The deeper fields that were asked about. `None` for one that no document has.
    nested: Vec<(Path, Option<Seen>)>,
    has_too_many: bool,
}

impl Survey {
    pub fn new(nested: &[Path]) -> Self {
        Self { nested: nested.iter().map(|path| (path.clone(), None)).collect(), ..Self::default() }
    }

    pub async fn of(mut documents: Documents, nested: &[Path]) -> Result<Self> {
        let mut survey = Self::new(nested);
        loop {
            let batch = documents.next(BatchLimit::default()).await?;
            if batch.is_empty() {
                return Ok(survey);
            }
            batch.into_iter().for_each(|document| survey.add(document));
        }
    }

    /// What is malformed becomes a dirty row when it is read.
    pub fn add(&mut self, document: &RawDocument) {
        let mut likely = 0;
        for element in document.iter_elements().map_while(|element| element.ok()) {
            let name = element.key().as_str();
            let place = match self.names.find(name, likely) {
                Some(place) => place,
                None if self.seen.len() == MOST_FIELDS => {
                    self.has_too_many = true;
                    continue;
                }
                None => {
                    self.seen.push(Seen::default());
                    self.names.add(name)
                }
            };
            likely = place + 1;
            if element.element_type() == ElementType::String {
                self.seen[place].add_kind(Kind::String);
            } else if element.element_type() == ElementType::Null && name == ID {
                // It is an id like any other, and no key may be NULL.
                self.seen[place].add_kind(Kind::Mixed);
            } else if let Ok(value) = element.value() {
                self.seen[place].add(value);
            }
        }
        for (path, seen) in &mut self.nested {
            match descend(RawBsonRef::Document(document), path) {
                Ok(None) => {}
                Ok(Some(value)) => seen.get_or_insert_default().add(value),
                Err(_) => _ = seen.get_or_insert_default(),
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.seen.is_empty()
    }

    pub fn covers(&self, nested: &[Path]) -> bool {
        nested.iter().all(|path| self.nested.iter().any(|(known, _)| known == path))
    }

    /// An empty collection has the one that the server would give a document.
    pub fn fields(&self) -> Result<Vec<(String, Kind)>> {
        self.refuse_too_many()?;
        if self.is_empty() {
            return Ok(vec![(ID.to_owned(), Kind::ObjectId)]);
        }
        Ok(self.names.list.iter().cloned().zip(self.seen.iter().map(Seen::kind)).collect())
    }

    /// `None` if no document has the field.
    pub fn kind(&self, path: &[String]) -> Result<Option<Kind>> {
        let [name] = path else {
            return Ok(self
                .nested
                .iter()
                .find(|(known, _)| known == path)
                .and_then(|(_, seen)| seen.as_ref())
                .map(Seen::kind));
        };
        match self.names.find(name, 0) {
            Some(place) => Ok(Some(self.seen[place].kind())),
            None if self.is_empty() && name == ID => Ok(Some(Kind::ObjectId)),
            None => self.refuse_too_many().map(|()| None),
        }
    }

    fn refuse_too_many(&self) -> Result<()> {
        if !self.has_too_many {
            return Ok(());
        }
        Err(Error::user(format!(
            "the documents have over {MOST_FIELDS} different fields. List those to read in the reader's column, each \
             with its type; the name * with the type json gives each document whole"
        )))
    }
}
