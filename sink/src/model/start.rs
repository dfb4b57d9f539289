use strait_schemas::Csn;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skip {
    FirstPending,
    Transaction(Csn),
}

/// Where a sink is told to start: ATCSN, AFTERCSN, SKIPTRANSACTION and `--accept-gap`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Start {
    /// Commits at or below this CSN are passed over.
    pub after: Option<Csn>,
    pub skip: Option<Skip>,
    /// A table that cannot be loaded again may go on without what changed unlogged up to this CSN.
    pub accepted_gap: Option<Csn>,
}
