//! Translates constants, operators, `CASE` and casts.

use sqlparser::ast::{
    self, BinaryOperator as Operator, CaseWhen, CeilFloorKind, Expr, InTarget, TrimWhereField, UnaryOperator,
};

use super::conversions::{Comparison, number};
use super::walk::{Walk, unknown};
use super::{Division, Function, Kind, Outcome, Step, Unit, Value};
use crate::schema::Type;

fn boolean(sql: String) -> Value {
    Value::new(format!("({sql})"), Kind::Boolean)
}

fn not_if(is_negated: bool) -> &'static str {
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
            Eq | NotEq | Lt | LtEq | Gt | GtEq => self.comparison(left, operator, right),
            Spaceship => self.function(Function::IsSame, vec![left, right]),
            Xor => Ok(boolean(format!("{} <> {}", self.truth(left)?.sql, self.truth(right)?.sql))),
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
        while let Expr::BinaryOp { left: earlier, op, right } = without_parentheses(left)
            && op == operator
        {
            operands.push(right);
            left = earlier;
        }
        let values = self.expressions([left].into_iter().chain(operands.into_iter().rev()))?;
        let conditions = values.into_iter().map(|value| Ok(self.truth(value)?.sql)).collect::<Outcome<Vec<_>>>()?;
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

    pub fn comparison(&mut self, left: Value, operator: &Operator, right: Value) -> Outcome<Value> {
        let is_equality = matches!(operator, Operator::Eq | Operator::NotEq);
        let values =
            self.compared(vec![left, right], if is_equality { Comparison::Equality } else { Comparison::Order })?;
        Ok(boolean(format!("{} {operator} {}", values[0].sql, values[1].sql)))
    }

    fn like(&mut self, text: Value, pattern: Value, is_negated: bool) -> Outcome<Value> {
        if !self.language.escapes_in_like && pattern.constant.as_ref().is_none_or(|text| text.contains('\\')) {
            return Err(unknown("a backslash in a pattern"));
        }
        let text = if text.kind == Kind::Text { text } else { self.plain_text(text)? };
        let values = self.compared(vec![text, pattern], Comparison::Pattern)?;
        Ok(boolean(format!("{} {}LIKE {}", values[0].sql, not_if(is_negated), values[1].sql)))
    }

    fn arithmetic(&mut self, left: Value, operator: &Operator, right: Value) -> Outcome<Value> {
        let (left, right) = (self.numeric(left)?, self.numeric(right)?);
        let (common, scales) =
            (left.kind.common(right.kind).unwrap_or_default(), left.kind.scale().zip(right.kind.scale()));
        let kind = match (operator, common) {
            (Operator::Multiply, Kind::Decimal(_)) => Kind::Decimal(scales.map(|(one, other)| one + other)),
            (Operator::Plus | Operator::Minus | Operator::Multiply, _) => common,
            (Operator::Divide, _) => return self.quotient([left, right], common),
            (Operator::Modulo, Kind::Integer | Kind::Decimal(_)) => {
                return self.call(Function::Remainder, &[left, right], common);
            }
            (Operator::MyIntegerDivide, Kind::Integer | Kind::Decimal(_)) => {
                return self.call(Function::DivideWhole, &[left, right], Kind::Integer);
            }
            _ => return Err(unknown(operator)),
        };
        // A target may compute in the narrow type of a column, and overflow or round where the source did not.
        let left = match kind {
            Kind::Integer | Kind::Float => self.call(Function::Convert(kind), &[left], kind)?,
            _ => left,
        };
        let of_product = left.scale_in_arithmetic().zip(right.scale_in_arithmetic()).map(|(one, other)| one + other);
        let result = Value::made_of(format!("({} {operator} {})", left.sql, right.sql), kind, &[left, right]);
        Ok(if *operator == Operator::Multiply { Value { computed_scale: of_product, ..result } } else { result })
    }

    pub fn quotient(&mut self, operands: [Value; 2], common: Kind) -> Outcome<Value> {
        /// Decimals are computed in words of so many digits.
        const WORD: u32 = 9;
        match (self.language.division, common, operands[0].kind.scale().zip(operands[1].kind.scale())) {
            (_, Kind::Float, _) => self.call(Function::Divide, &operands, Kind::Float),
            (Division::Truncating, Kind::Integer, _) => self.call(Function::DivideWhole, &operands, Kind::Integer),
            (Division::FourMoreDecimals { .. }, _, Some((shown, _))) => {
                let [above, below] = operands.each_ref().map(|value| value.scale_in_arithmetic().unwrap_or(0));
                let words = above.div_ceil(WORD) + below.div_ceil(WORD);
                let digits = (words * WORD).max((above + below + 4).next_multiple_of(WORD));
                let (kind, was_exact) = (Kind::Decimal(Some(shown + 4)), self.is_exact);
                let quotient = self.call(Function::Divide, &operands, kind)?;
                self.is_exact = was_exact && digits <= 4 * WORD;
                let cut = self.call(Function::Truncate, &[quotient, Value::integer(digits.into())], kind)?;
                Ok(Value { has_hidden_digits: true, computed_scale: Some(digits), ..cut })
            }
            _ => Err("it divides decimals, to a number of digits that differs between systems".to_owned()),
        }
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

    fn predicate(&mut self, tree: &Expr) -> Outcome<Value> {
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
