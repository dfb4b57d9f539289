use strait_databases::TableInfo;
use strait_runtime::{Findings, Result};
use strait_schemas::{Column, ColumnType, Engine, Misfit, Row, TableDef, TableName, Value};

/// Fails with the reason why a target would not keep a value, given the source's engine and column type, and the
/// target's column type.
pub type ValueCheck = fn(&Value, Engine, &ColumnType, &ColumnType) -> Result<(), Misfit>;

/// Turns each value of a row into the text that a log holds for it.
pub type Spelling = Box<dyn Fn(&mut Row) -> Result<()> + Send + Sync>;

/// Something that an error asks the operator to do on the target.
pub enum Fix<'a> {
    AddColumn {
        table: &'a TableDef,
        source: &'a TableDef,
        column: &'a Column,
    },
    Empty(&'a TableName),
    MakeTransactional(&'a TableName),
    /// Remove the path claims of the sink with this name.
    ForgetPaths(&'a str),
}

/// What only a target knows of its own kind, and can say without asking its server.
pub trait Advisor {
    /// A log keeps changes for others to read, where a database keeps rows. It takes each change whole, in the source's
    /// order, with whatever columns it has, and no row can be looked up in it.
    fn is_log(&self) -> bool {
        false
    }

    /// How a log writes rows of this definition. It fails on a column that it has no form for.
    fn spelling(&self, _def: &TableDef) -> Result<Option<Spelling>> {
        Ok(None)
    }

    fn value_check(&self) -> ValueCheck;

    /// Reports the triggers and foreign keys that would act on replicated rows, and returns whether any will.
    /// `is_mapped` tells the tables that this sink writes to.
    fn check_side_effects(
        &self,
        table: &TableInfo,
        is_mapped: &dyn Fn(&TableName) -> bool,
        findings: &mut Findings,
    ) -> bool;

    /// The fix in the target's own language, for a remedy.
    fn spell(&self, fix: Fix<'_>) -> String;
}
