//! Translates arithmetic, with the source's range and decimals.

use sqlparser::ast::BinaryOperator as Operator;

use super::walk::{Walk, unknown};
use super::{Division, Function, Kind, Outcome, Rounding, Value};

impl Walk<'_> {
    pub fn arithmetic(&mut self, left: Value, operator: &Operator, right: Value) -> Outcome<Value> {
        let (left, right) = (self.numeric(left)?, self.numeric(right)?);
        let common = left.kind.common(right.kind).unwrap_or_default();
        let scales = left.kind.scale().zip(right.kind.scale());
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
            (Division::FourMoreDecimals(rounding), _, Some((shown, _)))
                if shown + 4 < WORD || !operands.iter().any(|value| value.has_mixed_scales) =>
            {
                let [above, below] = operands.each_ref().map(|value| value.scale_in_arithmetic().unwrap_or(0));
                let words = above.div_ceil(WORD) + below.div_ceil(WORD);
                let digits = (words * WORD).max((above + below + 4).next_multiple_of(WORD));
                let (kind, was_exact) = (Kind::Decimal(Some(shown + 4)), self.is_exact);
                let quotient = self.call(Function::Divide, &operands, kind)?;
                self.is_exact = was_exact && digits <= 4 * WORD;
                let cut = self.call(Function::Truncate, &[quotient, Value::integer(digits.into())], kind)?;
                let cut =
                    Value { has_hidden_digits: true, has_mixed_scales: false, computed_scale: Some(digits), ..cut };
                if rounding == Rounding::AtOnce { self.rounded(cut) } else { Ok(cut) }
            }
            _ => Err("it divides decimals, to a number of digits that differs between systems".to_owned()),
        }
    }
}
