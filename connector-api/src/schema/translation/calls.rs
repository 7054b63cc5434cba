//! Translates calls as they are written: aggregates, window functions, and the names of all others.

use sqlparser::ast::{
    self, DuplicateTreatment, Expr, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, WindowType,
};

use super::expressions::{list, without_parentheses};
use super::walk::{Walk, unknown};
use super::{Division, Function, Kind, Outcome, Value};

const AGGREGATES: [&str; 6] = ["count", "sum", "avg", "min", "max", "group_concat"];
const RANKS: [&str; 3] = ["row_number", "rank", "dense_rank"];

/// What stands between a call's parentheses.
struct Arguments<'t> {
    /// Empty for `*`.
    values: Vec<&'t Expr>,
    is_distinct: bool,
    clauses: &'t [FunctionArgumentClause],
}

impl<'t> Arguments<'t> {
    fn of(call: &'t ast::Function) -> Option<Self> {
        let list = match &call.args {
            FunctionArguments::None => return Some(Self { values: Vec::new(), is_distinct: false, clauses: &[] }),
            FunctionArguments::List(list) => list,
            FunctionArguments::Subquery(_) => return None,
        };
        let mut values = Vec::new();
        for argument in &list.args {
            match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => values.push(value),
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => {}
                _ => return None,
            }
        }
        let is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        Some(Self { values, is_distinct, clauses: &list.clauses })
    }
}

impl Walk<'_> {
    pub fn written_call(&mut self, call: &ast::Function) -> Outcome<Value> {
        let is_plain = call.filter.is_none() && call.within_group.is_empty() && call.null_treatment.is_none();
        let arguments = Arguments::of(call).filter(|_| is_plain).ok_or_else(|| unknown(call))?;
        // The parser's own keywords, such as `substring`, may come in quotes.
        let name = call.name.to_string().replace('"', "").to_lowercase();
        if !self.is_on_a_row && (AGGREGATES.contains(&&*name) || RANKS.contains(&&*name)) {
            return self.aggregate(&name, &arguments, call.over.as_ref());
        }
        let function = (self.language.function)(&name).filter(|_| call.over.is_none() && arguments.clauses.is_empty());
        match (function.ok_or_else(|| unknown(format!("{name}()")))?, &arguments.values[..]) {
            (Function::NextValue(_), [sequence]) => self.next_value(sequence),
            (function, _) => {
                let values = self.expressions(arguments.values)?;
                self.function(function, values)
            }
        }
    }

    fn next_value(&mut self, sequence: &Expr) -> Outcome<Value> {
        let written = match without_parentheses(sequence) {
            Expr::Cast { expr, .. } => return self.next_value(expr),
            Expr::Identifier(name) => name.value.clone(),
            Expr::CompoundIdentifier(names) => names.iter().map(|name| &*name.value).collect::<Vec<_>>().join("."),
            tree => self.expression(tree)?.constant.unwrap_or_default().replace('"', ""),
        };
        let sequence = self.objects.sequences.iter().find(|sequence| sequence.source_name == written);
        let sequence = sequence.ok_or_else(|| format!("the sequence {written} is not carried over"))?;
        self.call(Function::NextValue(sequence.name.clone()), &[], Kind::Integer)
    }

    fn aggregate(&mut self, name: &str, arguments: &Arguments, window: Option<&WindowType>) -> Outcome<Value> {
        let known = self.references.len();
        let values = self.expressions(arguments.values.iter().copied())?;
        let over = window.map(|window| self.window(window)).transpose()?.unwrap_or_default();
        let distinct = if arguments.is_distinct { "DISTINCT " } else { "" };
        let written = |name: &str, value: &Value, kind| {
            Value::made_of(format!("{name}({distinct}{}){over}", value.sql), kind, std::slice::from_ref(value))
        };
        let result = match (name, <[Value; 1]>::try_from(values)) {
            ("group_concat", values) if window.is_none() => {
                self.joined(values.map_or_else(|values| values, Vec::from), arguments)?
            }
            _ if !arguments.clauses.is_empty() => return Err(unknown(format!("this {name}()"))),
            ("count", Err(values)) if values.is_empty() => Value::new(format!("count(*){over}"), Kind::Integer),
            (_, Err(values)) if values.is_empty() && window.is_some() => {
                Value::new(format!("{name}(){over}"), Kind::Integer)
            }
            ("count", Ok([value])) => written(name, &self.shown(value)?, Kind::Integer),
            ("min" | "max", Ok([value])) => {
                let value = if value.kind == Kind::Boolean { self.numeric(value)? } else { self.shown(value)? };
                self.check_order(&value)?;
                Value { is_caseless: value.is_caseless, ..written(name, &value, value.kind) }
            }
            ("sum" | "avg", Ok([value])) => {
                let value = self.numeric(value)?;
                // A sum of single floats is computed in doubles.
                let (kind, value) = match value.kind {
                    Kind::Float => (Kind::Float, self.call(Function::Convert(Kind::Float), &[value], Kind::Float)?),
                    kind => (Kind::Decimal(kind.scale()), value),
                };
                let sum = written("sum", &value, kind);
                match self.language.division {
                    _ if name == "sum" => sum,
                    Division::FourMoreDecimals(_) => {
                        self.quotient([sum, written("count", &value, Kind::Integer)], kind)?
                    }
                    _ => written("avg", &value, if kind == Kind::Float { kind } else { Kind::Decimal(None) }),
                }
            }
            _ => return Err(unknown(format!("this {name}()"))),
        };
        if window.is_none() {
            self.scope()?.has_aggregate = true;
            self.forget_references(known, self.scopes.len() - 1);
        }
        Ok(result)
    }

    fn window(&mut self, window: &WindowType) -> Outcome<String> {
        let WindowType::WindowSpec(window @ ast::WindowSpec { window_name: None, window_frame: None, .. }) = window
        else {
            return Err(unknown("a window with a name or a frame"));
        };
        let groups = self.expressions(&window.partition_by)?;
        let groups = groups.into_iter().map(|value| self.shown(value)).collect::<Outcome<Vec<_>>>()?;
        let partition = if groups.is_empty() { String::new() } else { format!("PARTITION BY {}", list(&groups)) };
        Ok(format!(" OVER ({partition}{})", self.order(&window.order_by, &[])?))
    }

    fn joined(&mut self, values: Vec<Value>, arguments: &Arguments) -> Outcome<Value> {
        let text = match <[Value; 1]>::try_from(values) {
            Ok([value]) if value.kind == Kind::Text => value,
            values => self.function(Function::Concat, values.map_or_else(|values| values, Vec::from))?,
        };
        let (mut separator, mut order) = (self.constant(",", Kind::Text)?, String::new());
        for clause in arguments.clauses {
            match clause {
                FunctionArgumentClause::Separator(text) => separator = self.expression(&Expr::Value(text.clone()))?,
                FunctionArgumentClause::OrderBy(keys) => order = self.order(keys, &[])?,
                _ => return Err(unknown(clause)),
            }
        }
        let text = self.shown(text)?;
        if arguments.is_distinct && !order.is_empty() && !order.starts_with(&format!(" ORDER BY {} ", text.sql)) {
            return Err("it joins distinct texts in the order of something else".to_owned());
        }
        self.call(Function::JoinAll { is_distinct: arguments.is_distinct, order }, &[text, separator], Kind::Text)
    }
}
