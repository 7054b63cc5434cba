//! Measures the columns of a bare `numeric` that the target wants a decimal type for.

use std::collections::BTreeMap;

use arrow::datatypes::Schema;
use drover_common::Result;
use drover_connector_api::convert::Number;
use drover_connector_api::sizing::{self, Scales};

use crate::postgres::net::Connection;

/// By the names of columns, for all of a job's inputs together.
#[derive(Default)]
pub struct Extents(BTreeMap<String, Extent>);

#[derive(Default)]
struct Extent {
    least_scale: u8,
    /// `NaN` and `Infinity` count as endless.
    whole_digits: u64,
    decimals: u64,
}

impl Extents {
    /// Has the server run `query`, whose columns are `schema`, if any of them is to be measured.
    pub async fn measure(&mut self, connection: &mut Connection, query: &str, schema: &Schema) -> Result<()> {
        let fields = schema.fields().iter().enumerate();
        let wanted: Vec<_> =
            fields.filter_map(|(at, field)| Some((at, field.name(), sizing::least_scale(field)?))).collect();
        if wanted.is_empty() {
            return Ok(());
        }
        let measures = wanted.iter().map(|(at, ..)| {
            let decimals = match connection.is_at_least(10) {
                true => format!("scale(c{at})"),
                false => format!("length(split_part(c{at}::text, '.', 2))"),
            };
            format!("coalesce(max({decimals}), 0) || ' ' || coalesce(max(abs(c{at})), 0)")
        });
        let names: Vec<String> = (0..schema.fields().len()).map(|at| format!("c{at}")).collect();
        let (measures, names) = (measures.collect::<Vec<_>>().join(", "), names.join(", "));
        let answer = connection.query(&format!("SELECT {measures} FROM ({query}\n) AS drover({names})")).await?;
        for (place, (_, name, least_scale)) in wanted.into_iter().enumerate() {
            let (decimals, largest) = answer.last()?.text(place).split_once(' ').unwrap_or_default();
            let whole_digits =
                Number::scan(largest.as_bytes()).map(|number| (number.significant().1 + 1).max(0) as u64);
            let extent = self.0.entry(name.clone()).or_insert(Extent { least_scale, ..Extent::default() });
            extent.whole_digits = extent.whole_digits.max(whole_digits.unwrap_or(u64::MAX));
            extent.decimals = extent.decimals.max(decimals.parse().unwrap_or(u64::MAX));
        }
        Ok(())
    }

    /// Those of the columns that a decimal holds. The others get a note.
    pub fn scales(self, notes: &mut Vec<String>) -> Scales {
        let mut scales = Scales::new();
        for (name, Extent { least_scale, whole_digits, decimals }) in self.0 {
            match sizing::fitting_scale(whole_digits, decimals, least_scale) {
                Some(scale) => drop(scales.insert(name, scale)),
                None => notes.push(format!("column {name} is written as text, since no decimal of 38 digits holds it")),
            }
        }
        scales
    }
}
