//! Translates constants, `CASE` and casts, and hands each operator to its place.

use sqlparser::ast::{self, BinaryOperator as Operator, CaseWhen, CeilFloorKind, Expr, TrimWhereField, UnaryOperator};

use super::conversions::number;
use super::walk::{Walk, unknown};
use super::{Function, Kind, Outcome, Step, Unit, Value, XOR};
use crate::schema::Type;

pub fn boolean(sql: String) -> Value {
    Value::new(format!("({sql})"), Kind::Boolean)
}

pub fn is_comparison(operator: &Operator) -> bool {
    use Operator::*;
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq | Spaceship)
}

pub fn not_if(is_negated: bool) -> &'static str {
    if is_negated { "NOT " } else { "" }
}

pub fn list(values: &[Value]) -> String {
    values.iter().map(|value| value.sql.as_str()).collect::<Vec<_>>().join(", ")
}

pub fn without_parentheses(mut tree: &Expr) -> &Expr {
    while let Expr::Nested(inner) = tree {
        tree = inner;
    }
    tree
}

impl Walk<'_> {
    pub fn node(&mut self, tree: &Expr) -> Outcome<Value> {
        match without_parentheses(tree) {
            Expr::Identifier(name) => self.column(std::slice::from_ref(name)).or_else(|why| self.word(name, why)),
            Expr::CompoundIdentifier(names) => self.column(names),
            Expr::Value(value) => self.literal(&value.value),
            Expr::TypedString(typed) => {
                let text = self.literal(&typed.value.value)?;
                self.cast(text, &typed.data_type)
            }
            Expr::Cast { expr, data_type, format: None, .. } => {
                let value = self.expression(expr)?;
                self.cast(value, data_type)
            }
            Expr::UnaryOp { op, expr } => self.unary(op, expr),
            Expr::BinaryOp { left, op, right } => self.binary(left, op, right),
            Expr::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            Expr::Function(function) => self.written_call(function),
            Expr::Subquery(query) => self.subquery(query),
            Expr::Exists { subquery, negated } => {
                Ok(boolean(format!("{}EXISTS ({})", not_if(*negated), self.relation(subquery, "")?.0)))
            }
            tree @ (Expr::Substring { .. }
            | Expr::Trim { .. }
            | Expr::Floor { .. }
            | Expr::Ceil { .. }
            | Expr::Extract { .. }) => self.call_with_keywords(tree),
            tree => self.predicate(tree),
        }
    }

    /// A function that is written without parentheses.
    fn word(&mut self, name: &ast::Ident, why_no_column: String) -> Outcome<Value> {
        let function = (self.language.function)(&name.value.to_lowercase()).filter(|_| name.quote_style.is_none());
        self.function(function.ok_or(why_no_column)?, Vec::new())
    }

    fn literal(&mut self, literal: &ast::Value) -> Outcome<Value> {
        use ast::Value::*;
        match literal {
            Null => Ok(Value::new("NULL".to_owned(), Kind::Null)),
            SingleQuotedString(text) if text.is_empty() && self.language.has_no_empty_text => self.literal(&Null),
            SingleQuotedString(text) | EscapedStringLiteral(text) => self.constant(text, Kind::Text),
            Boolean(value) => Ok(Value::new(value.to_string().to_uppercase(), Kind::Boolean)),
            Number(digits, _) => number(digits).ok_or_else(|| unknown(literal)),
            HexStringLiteral(digits) if hex::decode(digits).is_ok() => self.constant(digits, Kind::Bytes),
            _ => Err(unknown(literal)),
        }
    }

    fn cast(&mut self, value: Value, written: &ast::DataType) -> Outcome<Value> {
        let lacking = || unknown(format!("a cast to {written}"));
        let Some(type_) = (self.language.cast_type)(&written.to_string().to_lowercase()) else {
            // An enum's label.
            let is_label = value.constant.is_some() && matches!(written, ast::DataType::Custom(..));
            return is_label.then_some(value).ok_or_else(lacking);
        };
        match (&type_, value.kind) {
            (Type::Text(_), Kind::Text) if !self.language.has_numeric_booleans => {
                let pads = value.text.ignores_trailing_spaces;
                let mut text = self.plain_text(value)?;
                if pads {
                    text = self.call(Function::TrimEnd, &[text], Kind::Text)?;
                }
                text.text = Default::default();
                self.cut(text, &type_)
            }
            (Type::Text(_), _) => {
                let text = self.plain_text(value)?;
                self.cut(text, &type_)
            }
            (Type::Decimal(Some((_, scale))), _) => {
                let kind = Kind::Decimal(Some(*scale));
                let decimal = self.converted(value, kind)?;
                self.rounded(Value { kind, has_hidden_digits: true, constant: None, ..decimal })
            }
            (Type::Timestamp(Some(..6)) | Type::Time(Some(..6)), Kind::Timestamp | Kind::Instant | Kind::Time) => {
                Err(lacking())
            }
            _ => self.converted(value, Kind::of(&type_)),
        }
    }

    fn cut(&mut self, text: Value, type_: &Type) -> Outcome<Value> {
        match *type_ {
            Type::Text(Some(length)) => self.call(Function::Left, &[text, Value::integer(length.into())], Kind::Text),
            _ => Ok(text),
        }
    }

    fn unary(&mut self, operator: &UnaryOperator, operand: &Expr) -> Outcome<Value> {
        let value = self.expression(operand)?;
        match operator {
            UnaryOperator::Not => Ok(boolean(format!("NOT {}", self.truth(value)?.sql))),
            UnaryOperator::Plus => self.numeric(value),
            UnaryOperator::Minus => match value.constant.as_ref().and_then(|digits| number(&format!("-{digits}"))) {
                Some(negative) => Ok(negative),
                None => self.arithmetic(Value::integer(0), &Operator::Minus, value),
            },
            _ => Err(unknown(operator)),
        }
    }

    fn binary(&mut self, left: &Expr, operator: &Operator, right: &Expr) -> Outcome<Value> {
        use Operator::*;
        if matches!(operator, And | Or) {
            return self.chain(left, operator, right);
        }
        let left = self.expression(left)?;
        if let (Plus | Minus, Some((count, unit))) = (operator, self.interval(right)?) {
            let count = if *operator == Minus { self.arithmetic(Value::integer(0), &Minus, count)? } else { count };
            return self.function(Function::Add(unit), vec![left, count]);
        }
        let right = self.expression(right)?;
        match operator {
            Spaceship => self.function(Function::IsSame, vec![left, right]),
            _ if is_comparison(operator) => self.comparison(left, operator, right),
            PGLikeMatch | PGNotLikeMatch => self.like(left, right, *operator == PGNotLikeMatch),
            PGRegexMatch | PGRegexIMatch | PGRegexNotMatch | PGRegexNotIMatch => {
                let ignores_case = matches!(operator, PGRegexIMatch | PGRegexNotIMatch);
                let matches = self.function(Function::Matches { ignores_case }, vec![left, right])?;
                Ok(boolean(format!(
                    "{}{}",
                    not_if(matches!(operator, PGRegexNotMatch | PGRegexNotIMatch)),
                    matches.sql
                )))
            }
            // Where empty text is NULL, joining passes over NULL.
            StringConcat if !self.language.has_no_empty_text => self.function(Function::Concat, vec![left, right]),
            Arrow if left.kind == Kind::Json && right.kind == Kind::Text && !self.language.has_numeric_booleans => {
                let key = right.constant.ok_or_else(|| unknown("a key that is no constant"))?;
                self.call(Function::JsonAt(vec![Step::Key(key)]), &[left], Kind::Json)
            }
            _ => self.arithmetic(left, operator, right),
        }
    }

    /// `a OR b OR c`, however long, without a level for each.
    fn chain<'t>(&mut self, mut left: &'t Expr, operator: &Operator, right: &'t Expr) -> Outcome<Value> {
        let mut operands = vec![right];
        while let Expr::BinaryOp { left: earlier, op, right } = left
            && op == operator
        {
            operands.push(right);
            left = earlier;
        }
        let (mut conditions, mut follows_xor) = (Vec::<String>::new(), false);
        for operand in [left].into_iter().chain(operands.into_iter().rev()) {
            if matches!(operand, Expr::Value(value) if value.value == ast::Value::Placeholder(XOR.to_owned())) {
                follows_xor = true;
                continue;
            }
            let value = self.expression(operand)?;
            let condition = self.truth(value)?.sql;
            match conditions.last_mut().filter(|_| std::mem::take(&mut follows_xor)) {
                Some(last) => *last = format!("({last} <> {condition})"),
                None => conditions.push(condition),
            }
        }
        Ok(boolean(conditions.join(&format!(" {operator} "))))
    }

    /// `INTERVAL 7 DAY`, or `'7 days'::interval`.
    fn interval(&mut self, tree: &Expr) -> Outcome<Option<(Value, Unit)>> {
        let (count, unit) = match without_parentheses(tree) {
            Expr::Interval(ast::Interval { value, leading_field: Some(unit), last_field: None, .. }) => {
                (Some(self.expression(value)?), Unit::named(&unit.to_string()))
            }
            Expr::Cast { expr, data_type: ast::DataType::Interval { .. }, .. } => {
                let text = self.expression(expr)?.constant.unwrap_or_default().replace("mon", "month");
                let (count, unit) = text.split_once(' ').unwrap_or_default();
                (number(count), Unit::named(unit))
            }
            _ => return Ok(None),
        };
        count.zip(unit).map(Some).ok_or_else(|| unknown(tree))
    }

    fn case(&mut self, operand: Option<&Expr>, branches: &[CaseWhen], otherwise: Option<&Expr>) -> Outcome<Value> {
        let operand = operand.map(|tree| self.expression(tree)).transpose()?;
        let mut conditions = Vec::new();
        for branch in branches {
            let value = self.expression(&branch.condition)?;
            conditions.push(match &operand {
                Some(operand) => self.comparison(operand.clone(), &Operator::Eq, value)?,
                None => value,
            });
        }
        let results = self.expressions(branches.iter().map(|branch| &branch.result).chain(otherwise))?;
        self.choice(conditions, results)
    }

    /// The result of the first condition that holds. A further result is for when none does.
    pub fn choice(&mut self, conditions: Vec<Value>, results: Vec<Value>) -> Outcome<Value> {
        let (results, kind) = self.choices(results)?;
        let (mut sql, otherwise) = ("CASE".to_owned(), results.get(conditions.len()));
        for (condition, result) in conditions.into_iter().zip(&results) {
            sql += &format!(" WHEN {} THEN {}", self.truth(condition)?.sql, result.sql);
        }
        sql.extend(otherwise.map(|result| format!(" ELSE {}", result.sql)));
        Ok(Value::made_of(sql + " END", kind, &results))
    }

    fn call_with_keywords(&mut self, tree: &Expr) -> Outcome<Value> {
        let (function, arguments): (Function, Vec<&Expr>) = match tree {
            Expr::Substring { expr, substring_from: Some(from), substring_for, .. } => {
                (Function::Substring, [&**expr, &**from].into_iter().chain(substring_for.as_deref()).collect())
            }
            Expr::Trim { expr, trim_where, trim_what: None, trim_characters: None } => match trim_where {
                Some(TrimWhereField::Leading) => (Function::TrimStart, vec![expr]),
                Some(TrimWhereField::Trailing) => (Function::TrimEnd, vec![expr]),
                Some(TrimWhereField::Both) | None => (Function::Trim, vec![expr]),
            },
            Expr::Floor { expr, field: CeilFloorKind::DateTimeField(ast::DateTimeField::NoDateTime) } => {
                (Function::Floor, vec![expr])
            }
            Expr::Ceil { expr, field: CeilFloorKind::DateTimeField(ast::DateTimeField::NoDateTime) } => {
                (Function::Ceiling, vec![expr])
            }
            Expr::Extract { field, expr, .. } => {
                // Systems differ on weeks, and on the fraction of a second.
                let unit = Unit::named(&field.to_string()).filter(|unit| !matches!(unit, Unit::Week | Unit::Second));
                (Function::Part(unit.ok_or_else(|| unknown(tree))?), vec![expr])
            }
            _ => return Err(unknown(tree)),
        };
        let arguments = self.expressions(arguments)?;
        self.function(function, arguments)
    }
}
