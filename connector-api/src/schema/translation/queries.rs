//! Translates queries, into standard SQL with `LIMIT` and `NULLS FIRST`.

use sqlparser::ast::{
    Distinct, Expr, GroupByExpr, LimitClause, OrderByExpr, OrderByKind, OrderBySort, Query, Select, SelectItem,
    SetExpr, SetOperator, SetQuantifier,
};

use super::conversions::Comparison;
use super::expressions::without_parentheses;
use super::relations::{Relation, RelationColumn, Scope};
use super::value::TextRules;
use super::walk::{Walk, unknown};
use super::{Kind, Outcome, Value};

/// One `SELECT` of a query. Its results are written last, once they fit those of the others.
struct Branch {
    before: String,
    /// By the source's names.
    results: Vec<(String, Value)>,
    after: String,
}

impl Walk<'_> {
    /// A query's SQL, and its result as a relation of this name.
    pub fn relation(&mut self, query: &Query, name: &str) -> Outcome<(String, Relation)> {
        self.named_relation(query, name, &[])
    }

    /// The same, with other names for its first columns.
    pub fn named_relation(&mut self, query: &Query, name: &str, names: &[String]) -> Outcome<(String, Relation)> {
        let mut branches = self.query(query)?;
        branches[0].results.iter_mut().zip(names).for_each(|(result, name)| result.0.clone_from(name));
        let mut columns = Vec::new();
        for place in 0..branches[0].results.len() {
            let values = branches.iter().filter_map(|branch| Some(branch.results.get(place)?.1.clone())).collect();
            let (values, kind) = self.united(values)?;
            let (text, is_caseless) = (TextRules::of(&values), values.iter().any(|value| value.is_caseless));
            let text = if let [only] = &values[..] { only.text } else { text };
            let source_name = branches[0].results[place].0.clone();
            let value = Value { kind, text, is_caseless, ..Value::default() };
            columns.push(RelationColumn { name: self.result_name(&source_name), source_name, value });
            let results = branches.iter_mut().filter_map(|branch| branch.results.get_mut(place));
            results.zip(values).for_each(|(result, value)| result.1 = value);
        }
        Ok((self.written(&branches), Relation { name: name.to_owned(), columns, keys: Vec::new() }))
    }

    /// The values that the branches give for one column.
    fn united(&mut self, mut values: Vec<Value>) -> Outcome<(Vec<Value>, Kind)> {
        let mut kind = values[0].kind;
        if values.len() > 1 {
            let case = TextRules::of(&values).case;
            (values, kind) = self.choices(values)?;
            values.iter_mut().for_each(|value| value.text.case = case);
        }
        Ok((values.into_iter().map(|value| self.shown(value)).collect::<Outcome<_>>()?, kind))
    }

    fn result_name(&self, name: &str) -> String {
        if self.objects.is_lowercase { name.to_lowercase() } else { name.to_owned() }
    }

    fn written(&self, branches: &[Branch]) -> String {
        let result = |(name, value): &(String, Value)| {
            format!("{} AS {}", value.sql, self.spelling.quote(&self.result_name(name)))
        };
        let branch = |Branch { before, results, after }: &Branch| {
            format!("{before}{}{after}", results.iter().map(result).collect::<Vec<_>>().join(", "))
        };
        branches.iter().map(branch).collect()
    }

    pub fn subquery(&mut self, query: &Query) -> Outcome<Value> {
        let (sql, mut relation) = self.relation(query, "")?;
        let column = relation
            .columns
            .pop()
            .filter(|_| relation.columns.is_empty())
            .ok_or_else(|| unknown("a row as a value"))?;
        Ok(Value { sql: format!("({sql})"), ..column.value })
    }

    /// Both sides of `value IN (query)`.
    pub fn compared_with_query(&mut self, value: Value, query: &Query) -> Outcome<(Value, String)> {
        let mut branches = self.query(query)?;
        let results = branches.iter().flat_map(|branch| &branch.results).map(|(_, value)| value.clone());
        let mut values = self.compared([value].into_iter().chain(results).collect(), Comparison::Equality)?;
        let value = values.remove(0);
        branches
            .iter_mut()
            .flat_map(|branch| &mut branch.results)
            .zip(values)
            .for_each(|(result, value)| result.1 = value);
        Ok((value, self.written(&branches)))
    }

    /// There is at least one.
    fn query(&mut self, query: &Query) -> Outcome<Vec<Branch>> {
        if query.fetch.is_some() || !query.locks.is_empty() || query.with.as_ref().is_some_and(|with| with.recursive) {
            return Err(unknown("FETCH, FOR UPDATE or WITH RECURSIVE"));
        }
        let (known, mut definitions) = (self.named_queries.len(), Vec::new());
        for named in query.with.iter().flat_map(|with| &with.cte_tables) {
            let name = &named.alias.name.value;
            let columns: Vec<String> = named.alias.columns.iter().map(|column| column.name.value.clone()).collect();
            let (sql, relation) = self.named_relation(&named.query, name, &columns)?;
            definitions.push(format!("{} AS ({sql})", self.spelling.quote(name)));
            self.named_queries.push((name.clone(), relation));
        }
        let order = match query.order_by.as_ref().map(|order| &order.kind) {
            Some(OrderByKind::Expressions(keys)) => &keys[..],
            Some(OrderByKind::All(_)) => return Err(unknown("ORDER BY ALL")),
            None => &[],
        };
        let mut branches = self.body(&query.body, order)?;
        self.named_queries.truncate(known);
        if !definitions.is_empty() {
            branches[0].before.insert_str(0, &format!("WITH {} ", definitions.join(", ")));
        }
        append(&mut branches, &limit(query.limit_clause.as_ref())?);
        Ok(branches)
    }

    fn body(&mut self, body: &SetExpr, order: &[OrderByExpr]) -> Outcome<Vec<Branch>> {
        let mut branches = match body {
            SetExpr::Select(select) => return Ok(vec![self.select(select, order)?]),
            SetExpr::Query(query) => {
                let mut branches = self.query(query)?;
                branches[0].before.insert(0, '(');
                append(&mut branches, ")");
                branches
            }
            SetExpr::SetOperation { .. } => self.set_operations(body)?,
            _ => return Err(unknown(body)),
        };
        // Only the results can be sorted by, and they are known by their places.
        let by_place = |(place, (name, value)): (usize, &(String, Value))| {
            (name.clone(), Value { sql: format!("result {place}"), ..value.clone() })
        };
        let results: Vec<_> = branches[0].results.iter().enumerate().map(by_place).collect();
        let column = |(name, value): &(String, Value)| RelationColumn {
            source_name: name.clone(),
            name: name.clone(),
            value: value.clone(),
        };
        let table = Relation { columns: results.iter().map(column).collect(), ..Relation::default() };
        self.scopes.push(Scope { tables: vec![table], ..Scope::default() });
        let (known, order) = (self.references.len(), self.order(order, &results)?);
        self.references.truncate(known);
        self.scopes.pop();
        append(&mut branches, &order);
        Ok(branches)
    }

    /// `a UNION b UNION c`, however long, without a level for each.
    fn set_operations(&mut self, mut first: &SetExpr) -> Outcome<Vec<Branch>> {
        let mut later = Vec::new();
        while let SetExpr::SetOperation { left, op, set_quantifier, right } = first {
            let operator = if *op == SetOperator::Minus { &SetOperator::Except } else { op };
            let all = if *set_quantifier == SetQuantifier::All { "ALL " } else { "" };
            later.push((format!(" {operator} {all}"), right));
            first = left;
        }
        let mut branches = self.body(first, &[])?;
        for (operator, body) in later.into_iter().rev() {
            append(&mut branches, &operator);
            branches.extend(self.body(body, &[])?);
        }
        Ok(branches)
    }

    fn select(&mut self, select: &Select, order: &[OrderByExpr]) -> Outcome<Branch> {
        let is_plain = select.connect_by.is_empty() && select.named_window.is_empty() && select.qualify.is_none();
        let groups = match &select.group_by {
            GroupByExpr::Expressions(groups, modifiers) if modifiers.is_empty() && is_plain => groups,
            _ => return Err(unknown("ROLLUP, CONNECT BY or WINDOW")),
        };
        let before = match &select.distinct {
            Some(Distinct::Distinct) => "SELECT DISTINCT ",
            Some(Distinct::On(_)) => return Err(unknown("DISTINCT ON")),
            Some(Distinct::All) | None => "SELECT ",
        };
        let (known, own) = (self.references.len(), self.scopes.len());
        self.scopes.push(Scope::default());
        let tables = select.from.iter().map(|from| self.joined_tables(from)).collect::<Outcome<Vec<_>>>()?;
        let mut after = if tables.is_empty() { String::new() } else { format!(" FROM {}", tables.join(", ")) };
        if let Some(condition) = &select.selection {
            self.note_equalities(condition, "JOIN", 0)?;
            after += &format!(" WHERE {}", self.row_condition(condition)?);
        }
        let mut grouped = Vec::new();
        if !groups.is_empty() {
            let results = self.results(&select.projection)?;
            self.scope()?.results.clone_from(&results);
            for group in groups {
                let value = self.result_or_expression(group, &results)?;
                self.scope()?.groups.push(value.sql.clone());
                grouped.push(self.shown(value)?.sql);
            }
            self.scope()?.results.clear();
            self.forget_references(known, own);
        }
        let results = self.results(&select.projection)?;
        self.scope()?.results.clone_from(&results);
        let having = select.having.as_ref().map(|condition| self.expression(condition)).transpose()?;
        let having = having.map(|condition| self.truth(condition)).transpose()?;
        let order = self.order(order, &results)?;

        let scope = self.scopes.pop().unwrap_or_default();
        let ungrouped: Vec<_> = self.references.extract_if(known.., |reference| reference.scope == own).collect();
        let (is_grouped, fixed) = (scope.has_aggregate || !groups.is_empty(), scope.fixed());
        for reference in ungrouped.into_iter().filter(|_| is_grouped) {
            if !fixed.contains(&reference.sql) {
                return Err(format!("it takes {} from any one row of each group", reference.name));
            }
            grouped.extend(Some(reference.sql).filter(|sql| !grouped.contains(sql)));
        }
        if !grouped.is_empty() {
            after += &format!(" GROUP BY {}", grouped.join(", "));
        }
        if let Some(having) = having {
            // Without groups it is a further WHERE, which may name the results.
            let keyword = if is_grouped {
                "HAVING"
            } else if select.selection.is_some() {
                "AND"
            } else {
                "WHERE"
            };
            after += &format!(" {keyword} {}", having.sql);
        }
        Ok(Branch { before: before.to_owned(), results, after: after + &order })
    }

    fn results(&mut self, items: &[SelectItem]) -> Outcome<Vec<(String, Value)>> {
        let result = |(place, item): (usize, &SelectItem)| {
            let (name, tree) = match item {
                SelectItem::ExprWithAlias { expr, alias } => (Some(alias), expr),
                SelectItem::UnnamedExpr(tree @ Expr::Identifier(name)) => (Some(name), tree),
                SelectItem::UnnamedExpr(tree @ Expr::CompoundIdentifier(names)) => (names.last(), tree),
                SelectItem::UnnamedExpr(tree) => (None, tree),
                _ => return Err(unknown(item)),
            };
            Ok((name.map_or_else(|| format!("column{}", place + 1), |name| name.value.clone()), self.expression(tree)?))
        };
        items.iter().enumerate().map(result).collect()
    }

    /// A number stands for the result at that place.
    fn result_or_expression(&mut self, tree: &Expr, results: &[(String, Value)]) -> Outcome<Value> {
        let value = self.expression(tree)?;
        match value.count().filter(|_| matches!(without_parentheses(tree), Expr::Value(_))) {
            Some(place) => Ok(results.get((place as usize).wrapping_sub(1)).ok_or_else(|| unknown(tree))?.1.clone()),
            None => Ok(value),
        }
    }

    /// The clause, with a space before it.
    pub fn order(&mut self, keys: &[OrderByExpr], results: &[(String, Value)]) -> Outcome<String> {
        let mut written = Vec::new();
        for key in keys {
            let is_named =
                |(name, _): &&(String, Value)| matches!(&key.expr, Expr::Identifier(own) if own.value == *name);
            let value = match results.iter().find(is_named) {
                Some((_, result)) => result.clone(),
                None => self.result_or_expression(&key.expr, results)?,
            };
            if value.kind == Kind::Null {
                continue;
            }
            self.check_order(&value)?;
            let is_descending = match &key.options.sort {
                Some(OrderBySort::Using(_)) => return Err(unknown(key)),
                sort => *sort == Some(OrderBySort::Desc),
            };
            let sql = match results.iter().position(|(_, result)| result.sql == value.sql) {
                Some(place) => (place + 1).to_string(),
                None => self.shown(value)?.sql,
            };
            let is_null_first = key.options.nulls_first.unwrap_or(self.language.sorts_null_first != is_descending);
            let direction = if is_descending { " DESC" } else { "" };
            let nulls = if is_null_first { "FIRST" } else { "LAST" };
            written.push(format!("{sql}{direction} NULLS {nulls}"));
        }
        Ok(if written.is_empty() { String::new() } else { format!(" ORDER BY {}", written.join(", ")) })
    }
}

fn append(branches: &mut [Branch], sql: &str) {
    if let Some(last) = branches.last_mut() {
        last.after += sql;
    }
}

fn limit(clause: Option<&LimitClause>) -> Outcome<String> {
    let (limit, offset) = match clause {
        None => (None, None),
        Some(LimitClause::LimitOffset { limit, offset, .. }) => {
            (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
        }
        Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(limit), Some(offset)),
    };
    let clause = |(keyword, count): (&str, Option<&Expr>)| {
        let Some(count) = count else { return Ok(String::new()) };
        let number: u64 = count.to_string().parse().map_err(|_| unknown(format!("{keyword} {count}")))?;
        Ok(format!(" {keyword} {}", number.min(i64::MAX.cast_unsigned())))
    };
    [("LIMIT", limit), ("OFFSET", offset)].into_iter().map(clause).collect()
}
