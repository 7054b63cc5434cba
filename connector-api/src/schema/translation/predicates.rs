//! Translates comparisons, `IS`, `IN`, `BETWEEN` and patterns.

use sqlparser::ast::{BinaryOperator as Operator, Expr, InTarget};

use super::conversions::Comparison;
use super::expressions::{boolean, is_comparison, list, not_if, without_parentheses};
use super::walk::{Walk, unknown};
use super::{Function, Kind, Outcome, Value};

impl Walk<'_> {
    pub fn comparison(&mut self, left: Value, operator: &Operator, right: Value) -> Outcome<Value> {
        let is_equality = matches!(operator, Operator::Eq | Operator::NotEq);
        let values =
            self.compared(vec![left, right], if is_equality { Comparison::Equality } else { Comparison::Order })?;
        Ok(boolean(format!("{} {operator} {}", values[0].sql, values[1].sql)))
    }

    pub fn like(&mut self, text: Value, pattern: Value, is_negated: bool) -> Outcome<Value> {
        if !self.language.escapes_in_like && pattern.constant.as_ref().is_none_or(|text| text.contains('\\')) {
            return Err(unknown("a backslash in a pattern"));
        }
        if pattern.kind == Kind::Boolean {
            return Err(unknown("a comparison as a pattern"));
        }
        let text = if text.kind == Kind::Text { text } else { self.plain_text(text)? };
        let values = self.compared(vec![text, pattern], Comparison::Pattern)?;
        Ok(boolean(format!("{} {}LIKE {}", values[0].sql, not_if(is_negated), values[1].sql)))
    }

    pub fn predicate(&mut self, tree: &Expr) -> Outcome<Value> {
        // In `a = b IN (c)`, systems differ from the parser on which comes first.
        if let Expr::Between { expr, .. } | Expr::In { expr, .. } | Expr::Like { expr, .. } | Expr::RLike { expr, .. } =
            tree
            && let Expr::BinaryOp { op, .. } = &**expr
            && is_comparison(op)
        {
            return Err(unknown(tree));
        }
        let mut test = |operand: &Expr, test: &str| {
            let value = self.expression(operand)?;
            let value = if test.ends_with("NULL") { value } else { self.truth(value)? };
            Ok(boolean(format!("{} IS {test}", value.sql)))
        };
        match tree {
            Expr::IsNull(operand) => test(operand, "NULL"),
            Expr::IsNotNull(operand) => test(operand, "NOT NULL"),
            Expr::IsTrue(operand) => test(operand, "TRUE"),
            Expr::IsNotTrue(operand) => test(operand, "NOT TRUE"),
            Expr::IsFalse(operand) => test(operand, "FALSE"),
            Expr::IsNotFalse(operand) => test(operand, "NOT FALSE"),
            Expr::IsDistinctFrom(left, right) | Expr::IsNotDistinctFrom(left, right) => {
                let values = self.expressions([&**left, &**right])?;
                let is_same = self.function(Function::IsSame, values)?;
                Ok(boolean(format!("{}{}", not_if(matches!(tree, Expr::IsDistinctFrom(..))), is_same.sql)))
            }
            Expr::Between { expr, negated, low, high } => {
                let values = self.expressions([&**expr, &**low, &**high])?;
                let values = self.compared(values, Comparison::Order)?;
                let [value, low, high] = [0, 1, 2].map(|place| &values[place].sql);
                Ok(boolean(format!("{value} {}BETWEEN {low} AND {high}", not_if(*negated))))
            }
            Expr::In { expr, target: InTarget::List(items), negated, .. } => self.among(expr, items, *negated),
            Expr::In { expr, target: InTarget::Subquery(query), negated, .. } => {
                let value = self.expression(expr)?;
                let (value, query) = self.compared_with_query(value, query)?;
                Ok(boolean(format!("{} {}IN ({query})", value.sql, not_if(*negated))))
            }
            Expr::AnyOp { left, compare_op: Operator::Eq, right, .. } => self.among(left, items_of(right)?, false),
            Expr::AllOp { left, compare_op: Operator::NotEq, right } => self.among(left, items_of(right)?, true),
            Expr::Like { negated, any: false, expr, pattern, escape_char: None } => {
                let (text, pattern) = (self.expression(expr)?, self.expression(pattern)?);
                self.like(text, pattern, *negated)
            }
            Expr::RLike { negated, expr, pattern, .. } => {
                let values = self.expressions([&**expr, &**pattern])?;
                let matches = self.function(Function::Matches { ignores_case: false }, values)?;
                Ok(boolean(format!("{}{}", not_if(*negated), matches.sql)))
            }
            _ => Err(unknown(tree)),
        }
    }

    fn among(&mut self, operand: &Expr, items: &[Expr], is_negated: bool) -> Outcome<Value> {
        let values = self.expressions([operand].into_iter().chain(items))?;
        let values = self.compared(values, Comparison::Equality)?;
        Ok(boolean(format!("{} {}IN ({})", values[0].sql, not_if(is_negated), list(&values[1..]))))
    }
}

/// Those of `ARRAY[…]`, which may be cast to an array of text.
fn items_of(tree: &Expr) -> Outcome<&[Expr]> {
    match without_parentheses(tree) {
        Expr::Array(array) if !array.elem.is_empty() => Ok(&array.elem),
        Expr::Cast { expr, data_type, .. } if data_type.to_string().eq_ignore_ascii_case("text[]") => items_of(expr),
        tree => Err(unknown(tree)),
    }
}
