//! Whether a target's column still holds every value of its source's, and which type would.

use drover_connector_api::schema::Type;

/// The decimals of a time that does not limit them.
const MICROSECONDS: u32 = 6;

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It does, or else a value that does not fit makes a dirty row.
    Holds,
    WidenTo(Type),
    /// The two are of different kinds, and values would change or be refused.
    Loses,
}

pub fn compare(source: &Type, target: &Type, is_same_dialect: bool) -> Verdict {
    use Type::*;
    let holds_if = |holds: bool| if holds { Verdict::Holds } else { Verdict::Loses };
    let wider = |type_: Type| if type_ == *target { Verdict::Holds } else { Verdict::WidenTo(type_) };
    let finer = |ours: &Option<u32>, theirs: &Option<u32>| match ours.unwrap_or(MICROSECONDS) {
        digits if digits > theirs.unwrap_or(MICROSECONDS) => *ours,
        _ => *theirs,
    };
    match (source, target) {
        _ if source == target => Verdict::Holds,
        (Other | List(_), _) | (_, Other | List(_)) => Verdict::Holds,
        (Text(ours), Text(theirs)) => wider(Text(ours.zip(*theirs).map(|(ours, theirs)| ours.max(theirs)))),
        (_, Text(_)) => holds_if(*source != Bytes),
        (Text(_), Json | Uuid | Bytes) | (Uuid, Bytes) | (Bytes, Uuid) => Verdict::Holds,
        (Boolean, _) => holds_if(digits(target).is_some() || *target == Decimal(None)),
        (Int8, Boolean) => Verdict::Holds,
        (Float32, Float64) | (Int8 | Int16 | Int32, Float64) | (Int8 | Int16, Float32) => Verdict::Holds,
        (Float64, Float32) => wider(Float64),
        (Float32 | Float64, Decimal(None)) => Verdict::Holds,
        (Int8 | Int16 | Int32 | Int64, UInt64) => Verdict::Holds,
        (Int8 | Int16 | Int32 | Int64, Int8 | Int16 | Int32 | Int64) => {
            wider(if digits(source) > digits(target) { source } else { target }.clone())
        }
        (Decimal(None), _) if digits(target).is_some() => wider(Decimal(None)),
        (_, Decimal(None)) => holds_if(digits(source).is_some()),
        (Date, Timestamp(_) | Instant(_)) => Verdict::Holds,
        (Timestamp(_), Date) => wider(source.clone()),
        (Timestamp(_), Instant(_)) | (Instant(_), Timestamp(_)) if is_same_dialect => Verdict::Loses,
        (Timestamp(ours) | Instant(ours), Timestamp(theirs)) => wider(Timestamp(finer(ours, theirs))),
        (Timestamp(ours) | Instant(ours), Instant(theirs)) => wider(Instant(finer(ours, theirs))),
        (Time(ours) | Duration(ours), Time(theirs)) => wider(Time(finer(ours, theirs))),
        (Time(ours) | Duration(ours), Duration(theirs)) => wider(Duration(finer(ours, theirs))),
        _ => match digits(source).zip(digits(target)) {
            // Of an integer's highest digit, only some values fit.
            Some(((whole, 0), (room, _))) if target.is_integer() && whole < room => Verdict::Holds,
            Some(((whole, scale), (room, kept))) => {
                let scale = scale.max(kept);
                wider(Decimal(Some((whole.max(room) + scale, scale))))
            }
            None => Verdict::Loses,
        },
    }
}

/// The most digits of an exact number before its point, and after it.
fn digits(type_: &Type) -> Option<(u32, u32)> {
    Some(match type_ {
        Type::Int8 => (3, 0),
        Type::Int16 => (5, 0),
        Type::Int32 => (10, 0),
        Type::Int64 => (19, 0),
        Type::UInt64 => (20, 0),
        Type::Decimal(Some((precision, scale))) => (precision.saturating_sub(*scale), *scale),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use Type::*;
    use Verdict::*;

    use super::*;

    #[test]
    fn a_column_grows_within_its_kind_and_never_shrinks() {
        let decimal = |precision, scale| Decimal(Some((precision, scale)));
        for (source, target, verdict) in [
            (Int64, Int32, WidenTo(Int64)),
            (Int16, Int64, Holds),
            (Boolean, Decimal(None), Holds),
            (decimal(9, 0), Int32, Holds),
            (decimal(10, 0), Int32, WidenTo(decimal(10, 0))),
            (decimal(6, 4), decimal(10, 2), WidenTo(decimal(12, 4))),
            (Text(Some(5)), Text(None), Holds),
            (Text(None), Text(Some(5)), WidenTo(Text(None))),
            (Timestamp(None), Timestamp(Some(6)), Holds),
            (Timestamp(Some(3)), Timestamp(Some(0)), WidenTo(Timestamp(Some(3)))),
            (Instant(None), Timestamp(None), Loses),
            (Float64, Int64, Loses),
            (Int64, Float64, Loses),
            (Text(None), Int32, Loses),
        ] {
            assert_eq!(compare(&source, &target, true), verdict, "{source:?} into {target:?}");
        }
    }
}
