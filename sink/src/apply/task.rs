use crate::binding::Binding;
use crate::cascade::Links;
use std::borrow::Cow;
use std::sync::Arc;
use strait_params::Toggle;
use strait_runtime::{Code, Error};
use strait_schemas::{Change, Op, Position, Transaction, Truncation};

#[derive(Clone, Copy)]
pub enum Origin<'a> {
    Row(&'a Change),
    /// With what the DDL parameters say of it, if they say anything.
    Truncate(Truncation, Option<bool>),
    /// A change to a parent row, which reaches this table by one of these links.
    Cascade(&'a Change, &'a Links, usize),
}

pub enum Work<'a> {
    /// With the second of an update's two images, where both are recorded.
    Rows(Cow<'a, Change>, Option<Box<Change>>),
    Truncate,
    Cascade,
    Skip,
    /// It cannot be written, whatever the target holds.
    Fault(Box<Error>),
}

/// What one MAP makes of one change.
pub struct Task<'a> {
    pub lane: usize,
    /// The number of the MAP among its lane's.
    pub map: usize,
    pub binding: Arc<Binding>,
    pub origin: Origin<'a>,
    pub transaction: &'a Transaction,
    pub work: Work<'a>,
}

fn map_row<'a>(
    binding: &Binding,
    change: &'a Change,
    of: &Transaction,
    failure: Option<&Error>,
) -> Result<Work<'a>, Error> {
    if binding.mapper.is_transparent() {
        return binding.check(change).map(|()| Work::Rows(Cow::Borrowed(change), None));
    }
    let (mut first, mut second) = (None, None);
    binding.mapper.apply(change, of, failure, |mapped| match first {
        None => first = Some(mapped),
        Some(_) => second = Some(Box::new(mapped)),
    })?;
    first.iter().chain(second.as_deref()).try_for_each(|mapped| binding.check(mapped))?;
    Ok(first.map_or(Work::Skip, |first| Work::Rows(Cow::Owned(first), second)))
}

/// `by_ddl` is what the DDL parameters say of it, if they say anything.
fn truncate(binding: &Binding, by_ddl: Option<bool>) -> Result<Work<'static>, Error> {
    let (rule, table) = (&binding.outlet.rule, &binding.target);
    // DDL takes no rows from a table that keeps history, or that holds other tables' rows.
    let takes = match (by_ddl, rule.toggles.choice(Toggle::Truncates)) {
        (Some(true), _) if rule.mirrors() && !table.is_shared => true,
        (_, Some(chosen)) => chosen,
        (Some(takes), None) => takes && rule.mirrors(),
        (None, None) => {
            return Err(Error::new(Code::ChoiceNeeded, "the MAP does not say whether to apply a truncate").remedy(
                format!(
                    "put GETTRUNCATES above {rule} to empty the target table too, or IGNORETRUNCATES to keep its rows"
                ),
            ));
        }
    };
    // Sinks that resolve conflicts hold the same rows, so there a truncate means all of them.
    if takes && (table.is_shared || (table.has_other_sinks && rule.conflicts.is_none())) {
        let message = format!("{} also holds rows from elsewhere", table.info.def.name);
        return Err(Error::new(Code::LoadNeeded, message).remedy(
            "delete this source's rows yourself, and skip the truncate; or drop that table, and have it loaded anew; or \
             to keep the rows, put IGNORETRUNCATES above the MAP and have DDL exclude OPTYPE TRUNCATE",
        ));
    }
    Ok(if takes { Work::Truncate } else { Work::Skip })
}

impl<'a> Task<'a> {
    /// `failure` is for an exception mapping.
    pub fn new(
        (lane, map): (usize, usize),
        binding: &Arc<Binding>,
        origin: Origin<'a>,
        transaction: &'a Transaction,
        failure: Option<&Error>,
    ) -> Self {
        let work = match origin {
            Origin::Row(change) => {
                map_row(binding, change, transaction, failure).unwrap_or_else(|error| Work::Fault(error.into()))
            }
            Origin::Cascade(..) => Work::Cascade,
            Origin::Truncate(_, by_ddl) => truncate(binding, by_ddl).unwrap_or_else(|error| Work::Fault(error.into())),
        };
        Self { lane, map, binding: binding.clone(), origin, transaction, work }
    }

    pub fn position(&self) -> Position {
        match self.origin {
            Origin::Row(change) | Origin::Cascade(change, ..) => change.position,
            Origin::Truncate(truncation, _) => truncation.position,
        }
    }

    pub fn is_loaded(&self) -> bool {
        matches!(self.origin, Origin::Row(change) if matches!(change.op, Op::Read { .. }))
    }

    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        let (first, second) = match &self.work {
            Work::Rows(first, second) => (Some(&**first), second.as_deref()),
            _ => (None, None),
        };
        first.into_iter().chain(second)
    }

    /// A column that the target's row would need, and that the log lacks.
    pub fn lacks(&self) -> Option<&str> {
        if let Origin::Row(change) = self.origin { self.binding.mapper.lacks(change) } else { None }
    }
}
