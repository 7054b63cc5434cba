//! Cuts two tables at the same values of their key, so that each slice holds the same rows on both sides.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Field, Schema};
use drover_common::Result;
use drover_connector_api::database::{Access, Catalog, Database, Probe, texts};
use drover_connector_api::schema::{TableSchema, Type};
use drover_connector_api::sql::KeyRange;

use super::ranges::select_from;

/// A longer value is no boundary, since each is stored with its tasks.
const LONGEST_BOUNDARY: usize = 1024;

/// A column of the key, on one side.
#[derive(Clone)]
pub struct KeyColumn {
    pub name: String,
    pub type_: Type,
    pub is_nullable: bool,
    /// See [`Catalog::collation`].
    pub collation: Option<String>,
}

impl KeyColumn {
    /// `field` is the column as a query of `table` gives it.
    pub fn of(field: &Field, table: &TableSchema) -> Self {
        let declared = table.columns.iter().find(|column| column.name == *field.name());
        let type_ = match (Type::of_field(field), declared.map(|column| &column.type_)) {
            (Type::Text(_), Some(type_ @ (Type::Text(_) | Type::Uuid))) => type_.clone(),
            // Much travels as text that is not ordered or printed as text is.
            (Type::Text(_), _) => Type::Other,
            (type_, _) => type_,
        };
        let is_nullable = declared.is_none_or(|column| column.is_nullable);
        Self { name: field.name().clone(), type_, is_nullable, collation: None }
    }

    /// Asks for the collations of the key's text, without which its index cannot serve.
    pub async fn add_collations(key: &mut [Self], access: &Access, probe: &mut Probe<'_>, table: &str) -> Result<()> {
        let Some(catalog) = access.connector.catalog else { return Ok(()) };
        for column in key.iter_mut().filter(|column| matches!(column.type_, Type::Text(_))) {
            column.collation = catalog.collation(probe, table, &column.name).await?;
        }
        Ok(())
    }

    /// How many of the key's first columns are those of the table's own key, and so have an index.
    pub fn indexed(key: &[Self], table: &TableSchema) -> usize {
        key.iter().zip(&table.key).take_while(|(column, name)| column.name == **name).count()
    }
}

struct Side {
    database: &'static dyn Database,
    catalog: &'static dyn Catalog,
    /// Quoted.
    columns: Vec<String>,
}

pub struct Cutting {
    /// The source's, and the target's.
    sides: [Side; 2],
    /// Of the source's columns.
    types: Vec<Type>,
    name: String,
    /// The sides order the key's text differently, so its bytes are compared, for which there is no index.
    by_bytes: bool,
    is_nullable: bool,
    has_index: bool,
}

/// Some rows of both tables.
pub struct Slice {
    pub label: String,
    /// For the source, and for the target. `None` is every row.
    pub conditions: [Option<String>; 2],
}

impl Slice {
    pub fn whole(table: &str) -> Self {
        Self { label: table.to_owned(), conditions: [None, None] }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Constant {
    Integer(i128),
    Text(String),
    Bytes(Vec<u8>),
}

/// A value for each column of the cut.
type Boundary = Vec<Constant>;

impl Cutting {
    /// `None` if no order is common to both sides. Both have an index on the first `indexed` columns of their keys.
    pub fn new(
        (source, ours): (&Access, &[KeyColumn]),
        (target, theirs): (&Access, &[KeyColumn]),
        indexed: usize,
    ) -> Option<Self> {
        let catalogs = [source.connector.catalog?, target.connector.catalog?];
        let is_ordered_alike = |(one, other): (&KeyColumn, &KeyColumn)| {
            let is_usual = catalogs[0].has_usual_order(&one.type_) && catalogs[1].has_usual_order(&other.type_);
            let is_whole = |type_: &Type| type_.is_integer() || matches!(type_, Type::Decimal(Some((_, 0))));
            let is_served = is_usual || source.is_same_system(target);
            match (&one.type_, &other.type_) {
                (Type::Text(_), Type::Text(_)) => one.collation.is_some() && one.collation == other.collation,
                (one, other) if is_whole(one) && is_whole(other) => is_served,
                (one, other) if one != other => false,
                (Type::Uuid | Type::Instant(_), _) => is_usual,
                (Type::Date | Type::Timestamp(_) | Type::Decimal(_) | Type::Bytes, _) => is_served,
                _ => false,
            }
        };
        let has_nulls = |(one, other): (&KeyColumn, &KeyColumn)| one.is_nullable || other.is_nullable;
        let first = ours.first().zip(theirs.first())?;
        let by_bytes = !is_ordered_alike(first);
        let has_same_text = matches!(
            (&first.0.type_, &first.1.type_),
            (Type::Text(_), Type::Text(_)) | (Type::Uuid, Type::Uuid | Type::Text(_))
        );
        if by_bytes && !(has_same_text && catalogs.iter().all(|catalog| catalog.has_bytes_of_text())) {
            return None;
        }
        let usable =
            ours.iter().zip(theirs).take(indexed).take_while(|&pair| is_ordered_alike(pair) && !has_nulls(pair));
        let width = usable.count().max(1);
        let side = |access: &Access, catalog, key: &[KeyColumn]| Side {
            database: access.database,
            catalog,
            columns: key[..width].iter().map(|column| access.database.quote(&column.name)).collect(),
        };
        Some(Self {
            sides: [side(source, catalogs[0], ours), side(target, catalogs[1], theirs)],
            types: ours[..width].iter().map(|column| column.type_.clone()).collect(),
            name: ours[..width].iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(", "),
            by_bytes,
            is_nullable: has_nulls(first),
            has_index: indexed > 0,
        })
    }

    /// Otherwise each slice costs a scan of the whole table.
    pub fn is_indexed(&self) -> bool {
        self.has_index && !self.by_bytes
    }

    /// About `count` slices. `probe` asks the source, where `sql` gives about so many `rows`.
    pub async fn slices(
        &self,
        probe: &mut Probe<'_>,
        table: &str,
        sql: &str,
        rows: u64,
        count: u64,
    ) -> Result<Vec<Slice>> {
        let boundaries = if count > 1 { self.boundaries(probe, sql, rows, count).await? } else { Vec::new() };
        let nulls = (self.is_nullable && !boundaries.is_empty()).then(|| Slice {
            label: KeyRange::Null.label(table, &self.name),
            conditions: self.sides.each_ref().map(|side| KeyRange::Null.condition(&side.columns[0])),
        });
        let edges: Vec<Option<&Boundary>> =
            [None].into_iter().chain(boundaries.iter().map(Some)).chain([None]).collect();
        let slice = |edges: &[Option<&Boundary>]| {
            let shown = |edge: Option<&Boundary>| edge.map(|boundary| self.sides[0].constants(boundary).join(", "));
            let condition = |side: &Side| {
                let bound = |(edge, operator): (&Option<&Boundary>, &str)| {
                    Some(side.compare(operator, (*edge)?, self.by_bytes))
                };
                edges.iter().zip([">=", "<"]).filter_map(bound).reduce(|from, below| format!("{from} AND {below}"))
            };
            Slice {
                label: KeyRange::Between { from: shown(edges[0]), below: shown(edges[1]) }.label(table, &self.name),
                conditions: self.sides.each_ref().map(condition),
            }
        };
        Ok(nulls.into_iter().chain(edges.windows(2).map(slice)).collect())
    }

    /// They ascend on both sides.
    async fn boundaries(&self, probe: &mut Probe<'_>, sql: &str, rows: u64, count: u64) -> Result<Vec<Boundary>> {
        let first = &self.sides[0].columns[0];
        if self.types[0].is_integer() {
            let ends = probe.rows(select_from(&format!("min({first}), max({first})"), sql, None)).await?;
            let ends: Vec<i128> = ends.iter().flatten().flatten().filter_map(|end| end.parse().ok()).collect();
            let ([low, high], count) = (ends.try_into().unwrap_or([0, 0]), i128::from(count));
            // Even steps serve unless a few values hold all rows, or a stray one lies far from the others.
            if !self.has_index || (i128::from(rows / 64)..=i128::from(rows) * 4).contains(&(high - low)) {
                let mut values: Vec<i128> = (1..count).map(|n| low + (high - low) * n / count).collect();
                values.dedup();
                return Ok(values
                    .into_iter()
                    .filter(|_| high > low)
                    .map(|value| vec![Constant::Integer(value)])
                    .collect());
            }
        }
        if !self.has_index {
            return Ok(Vec::new());
        }
        let mut boundaries = self.walk(probe, sql, rows / count, count).await?;
        boundaries.retain(|boundary| boundary.iter().zip(&self.types).all(|(value, type_)| value.is_portable(type_)));
        if self.by_bytes {
            boundaries = boundaries.iter().filter_map(|boundary| Some(vec![boundary[0].first_word()?])).collect();
            boundaries.sort();
            boundaries.dedup();
        }
        Ok(boundaries)
    }

    /// Every `step`-th key, in the order of the source's index.
    async fn walk(&self, probe: &mut Probe<'_>, sql: &str, step: u64, count: u64) -> Result<Vec<Boundary>> {
        let source = &self.sides[0];
        let (list, mut found) = (source.columns.join(", "), Vec::<Boundary>::new());
        for _ in 1..count {
            let rest = found.last().map(|last| source.compare(">", last, false));
            let ordered = format!("{} ORDER BY {list}", select_from(&list, sql, rest.as_deref()));
            let query = source.database.syntax().row_after(&ordered, step);
            let mut next = None;
            let take = |schema: &Schema, batch: &RecordBatch| {
                if batch.num_rows() > 0 {
                    let values =
                        self.types.iter().enumerate().map(|(at, type_)| Constant::first(schema, batch, at, type_));
                    next = values.collect::<Result<Option<Boundary>>>()?;
                }
                Ok(())
            };
            probe.scan(query, take).await?;
            let Some(next) = next else { break };
            found.push(next);
        }
        Ok(found)
    }
}

impl Side {
    fn constants(&self, boundary: &Boundary) -> Vec<String> {
        let constant = |value: &Constant| match value {
            Constant::Integer(integer) => integer.to_string(),
            Constant::Text(text) => self.database.literal(text),
            Constant::Bytes(bytes) => self.catalog.bytes_literal(bytes),
        };
        boundary.iter().map(constant).collect()
    }

    /// `operator` is `<`, `>` or `>=`.
    fn compare(&self, operator: &str, boundary: &Boundary, by_bytes: bool) -> String {
        let (columns, values) = (&self.columns, self.constants(boundary));
        let last = columns.len() - 1;
        if by_bytes {
            return format!("{} {operator} {}", self.catalog.bytes_of_text(&columns[0]), values[0]);
        }
        if last > 0 && self.catalog.compares_rows_by_index() {
            return format!("({}) {operator} ({})", columns.join(", "), values.join(", "));
        }
        let strictly = &operator[..1];
        let before = |rest: String, (column, value): (&String, &String)| {
            format!("({column} {strictly} {value} OR {column} = {value} AND {rest})")
        };
        columns[..last]
            .iter()
            .zip(&values[..last])
            .rfold(format!("{} {operator} {}", columns[last], values[last]), before)
    }
}

impl Constant {
    /// That of a batch's first row. `None` for NULL.
    fn first(schema: &Schema, batch: &RecordBatch, column: usize, type_: &Type) -> Result<Option<Self>> {
        if *type_ == Type::Bytes {
            let bytes = batch.column(column).as_binary_opt::<i32>().and_then(|values| values.iter().next()?);
            return Ok(bytes.map(|bytes| Self::Bytes(bytes.to_vec())));
        }
        let text = texts(schema, batch, column)?.swap_remove(0);
        Ok(if type_.is_integer() {
            text.and_then(|text| text.parse().ok()).map(Self::Integer)
        } else {
            text.map(Self::Text)
        })
    }

    /// Another kind of database may have no `infinity`, no `NaN`, and no year before 1 or after 9999.
    fn is_portable(&self, type_: &Type) -> bool {
        match (self, type_) {
            (Self::Integer(_), _) => true,
            (Self::Bytes(bytes), _) => bytes.len() <= LONGEST_BOUNDARY,
            (Self::Text(text), Type::Text(_) | Type::Uuid) => text.len() <= LONGEST_BOUNDARY,
            (Self::Text(text), Type::Decimal(_)) => {
                text.len() <= LONGEST_BOUNDARY && !text.contains(char::is_alphabetic)
            }
            (Self::Text(text), _) => text.find('-') == Some(4) && !text.contains("BC"),
        }
    }

    /// A value is on the same side of this boundary with and without the spaces that pad it.
    fn first_word(&self) -> Option<Self> {
        let Self::Text(text) = self else { return None };
        let word = text.split(|letter| letter <= ' ').next().filter(|word| !word.is_empty())?;
        Some(Self::Bytes(word.as_bytes().to_vec()))
    }
}
