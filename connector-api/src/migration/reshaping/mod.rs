//! Gives the tables of a migration the names and types that they will have in another system.
//!
//! It needs nothing but the source's schema and the job, so a later run, such as one that only verifies, finds the same.

mod casts;
mod converting;
mod names;
mod related;

use drover_common::{Error, Params, Result};

use self::casts::Cast;
pub use self::converting::{Conversion, Converting};
pub use self::names::Named;
use self::names::Naming;
use super::{Inventory, SchemaTarget, SourceTable};

/// A job's `lowercase` and `cast`.
#[derive(Clone, Default)]
pub struct Reshaping {
    is_lowercase: bool,
    casts: Vec<Cast>,
    refuses_clashes: bool,
}

impl Reshaping {
    pub fn read(params: &Params) -> Self {
        let cast =
            |rule: &String| Cast::parse(rule).map_err(|why| params.refuse("cast", format!("{rule}: {why}"))).ok();
        let casts = params.texts("cast").iter().filter_map(cast).collect();
        Self { is_lowercase: params.flag("lowercase").unwrap_or(false), casts, refuses_clashes: false }
    }

    pub fn is_asked_for(&self) -> bool {
        self.is_lowercase || self.has_casts()
    }

    pub fn has_casts(&self) -> bool {
        !self.casts.is_empty()
    }

    /// For a migration that goes on by the source's log, where each table and each value comes by itself.
    pub fn for_following(self) -> Result<Self> {
        match self.has_casts() {
            true => Err(Error::user("a migration that follows the source's log takes no cast")),
            false => Ok(Self { refuses_clashes: true, ..self }),
        }
    }

    /// What a name becomes, unless another becomes the same.
    pub fn name(&self, named: Named, name: &str, target: Option<&dyn SchemaTarget>) -> String {
        Naming { is_lowercase: self.is_lowercase, target }.usual(named, name)
    }

    /// Afterwards each table's and column's `name` is the target's, and its `source_name()` the source's.
    /// `target` is `None` for files.
    pub fn apply(&self, inventory: &mut Inventory, target: Option<&dyn SchemaTarget>) -> Result<()> {
        let cast = casts::apply(&self.casts, &mut inventory.tables, target.is_none())?;
        related::unify(&mut inventory.tables, &cast)?;
        names::settle(inventory, self.is_lowercase, target);
        let names_of = |table: &SourceTable| {
            let (schema, mut names) = (&table.schema, Vec::new());
            for column in &schema.columns {
                names.push((Named::Column, column.source_name().to_owned(), column.name.clone()));
            }
            names.push((Named::Table, schema.source_name().to_owned(), schema.name.clone()));
            names
        };
        let names = inventory.tables.iter().filter(|_| self.refuses_clashes).flat_map(names_of);
        Error::join(names.filter(|(named, old, new)| self.name(*named, old, target) != *new).map(|(_, old, _)| {
            Error::user(format!(
                "{old} would get the name of another in the target, which a migration that follows the log cannot have"
            ))
        }))
    }
}
