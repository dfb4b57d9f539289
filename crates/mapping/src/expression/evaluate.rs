use super::datum::NO_NUMBER;
use super::tree::{Image, Node, Scene};
use super::{Compiled, Datum};
use bigdecimal::{BigDecimal, Zero};
use std::cmp::Ordering;
use strait_params::Operator;
use strait_schemas::Value;

/// Where a quotient that does not end is cut. It is the most that MySQL's DECIMAL holds.
const QUOTIENT_PLACES: i64 = 30;

impl Compiled {
    pub fn evaluate(&self, scene: &Scene<'_>) -> Datum {
        self.node.evaluate(scene)
    }

    /// Also says whether the result is a column's own value, which nothing was computed from.
    pub fn evaluate_with_origin(&self, scene: &Scene<'_>) -> (Datum, bool) {
        match self.node.chosen(scene) {
            Ok(node) => (node.evaluate(scene), matches!(node, Node::Column { .. })),
            Err(spread) => (spread, false),
        }
    }
}

impl Node {
    /// The node that gives the result, once every @IF, @CASE and @EVAL has chosen. Fails with what kept one from that.
    fn chosen(&self, scene: &Scene<'_>) -> Result<&Self, Datum> {
        let Self::Choice { subject, branches, otherwise } = self else { return Ok(self) };
        let subject = subject.as_ref().map(|subject| subject.evaluate(scene));
        for (test, result) in branches {
            let holds = match (&subject, test.evaluate(scene)) {
                (None, condition) => condition.truth()?,
                (Some(subject), _) if !subject.is_present() => return Err(subject.clone()),
                (Some(subject), test) => test.is_present() && subject.compare(&test) == Some(Ordering::Equal),
            };
            if holds {
                return result.chosen(scene);
            }
        }
        otherwise.chosen(scene)
    }

    fn evaluate(&self, scene: &Scene<'_>) -> Datum {
        match self {
            Self::Constant(datum) => datum.clone(),
            Self::Environment(read) => read(scene),
            Self::Column { index, image, trims } => {
                let before = scene.before;
                let after = scene.change.op.after();
                let row = match image {
                    Image::Current => Some(scene.row),
                    Image::Before => before,
                    Image::After => after,
                    Image::BeforeOrAfter => before.filter(|row| !row[*index].is_absent()).or(after),
                };
                match row.map_or(Datum::Missing, |row| (&row[*index]).into()) {
                    Datum::Value(Value::Text(mut text)) if *trims => {
                        text.truncate(text.iter().rposition(|byte| *byte != b' ').map_or(0, |last| last + 1));
                        Datum::Value(Value::Text(text))
                    }
                    other => other,
                }
            }
            Self::Chain(first, rest) => {
                rest.iter().fold(first.evaluate(scene), |left, (operator, right)| match operator {
                    Operator::And | Operator::Or => connect(*operator == Operator::Or, left, || right.evaluate(scene)),
                    _ => combine(*operator, left, right.evaluate(scene)),
                })
            }
            Self::Choice { .. } => self.chosen(scene).map_or_else(|spread| spread, |node| node.evaluate(scene)),
            Self::Call { function, arguments, spreads } => {
                let data: Vec<_> = arguments.iter().map(|argument| argument.evaluate(scene)).collect();
                match data.iter().max_by_key(|datum| datum.rank()) {
                    Some(spread) if *spreads && !spread.is_present() => spread.clone(),
                    _ => function(&data, scene),
                }
            }
        }
    }
}

fn spread(a: Datum, b: Datum) -> Datum {
    if a.rank() >= b.rank() { a } else { b }
}

/// AND or OR: a side that has the `deciding` value settles it, whatever the other is.
fn connect(deciding: bool, left: Datum, right: impl FnOnce() -> Datum) -> Datum {
    let left = left.truth();
    if left == Ok(deciding) {
        return deciding.into();
    }
    match (left, right().truth()) {
        (_, Ok(right)) if right == deciding => deciding.into(),
        (Ok(_), Ok(_)) => (!deciding).into(),
        (Err(a), Err(b)) => spread(a, b),
        (Err(other), _) | (_, Err(other)) => other,
    }
}

fn combine(operator: Operator, left: Datum, right: Datum) -> Datum {
    if !left.is_present() || !right.is_present() {
        return spread(left, right);
    }
    let ordered = |holds: fn(Ordering) -> bool| {
        left.compare(&right).map_or(Datum::Invalid("its two sides cannot be compared"), |order| holds(order).into())
    };
    let whole = |exact: fn(i64, i64) -> Option<i64>| match (&left, &right) {
        (Datum::Value(Value::Int(a)), Datum::Value(Value::Int(b))) => exact(*a, *b).map(Datum::from),
        _ => None,
    };
    let decimal = |exact: fn(BigDecimal, BigDecimal) -> BigDecimal| match left.number().zip(right.number()) {
        Some((_, b)) if b.is_zero() && matches!(operator, Operator::Divide | Operator::Remainder) => {
            Datum::Invalid("it divides by zero")
        }
        Some((a, b)) => exact(a, b).into(),
        None => NO_NUMBER,
    };
    match operator {
        Operator::Equal => (left.compare(&right) == Some(Ordering::Equal)).into(),
        Operator::NotEqual => (left.compare(&right) != Some(Ordering::Equal)).into(),
        Operator::Less => ordered(Ordering::is_lt),
        Operator::LessOrEqual => ordered(Ordering::is_le),
        Operator::Greater => ordered(Ordering::is_gt),
        Operator::GreaterOrEqual => ordered(Ordering::is_ge),
        Operator::Add => whole(i64::checked_add).unwrap_or_else(|| decimal(|a, b| a + b)),
        Operator::Subtract => whole(i64::checked_sub).unwrap_or_else(|| decimal(|a, b| a - b)),
        Operator::Multiply => whole(i64::checked_mul).unwrap_or_else(|| decimal(|a, b| a * b)),
        Operator::Remainder => whole(i64::checked_rem).unwrap_or_else(|| decimal(|a, b| a % b)),
        Operator::Divide | Operator::And | Operator::Or => decimal(quotient),
    }
}

/// By whole numbers, since the library's own division rounds to a hundred digits.
fn quotient(dividend: BigDecimal, divisor: BigDecimal) -> BigDecimal {
    let scale = dividend.fractional_digit_count().max(divisor.fractional_digit_count());
    let unscaled = |number: BigDecimal, scale| number.with_scale(scale).into_bigint_and_exponent().0;
    BigDecimal::new(unscaled(dividend, scale + QUOTIENT_PLACES) / unscaled(divisor, scale), QUOTIENT_PLACES)
        .normalized()
}
