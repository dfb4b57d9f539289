use strait_databases::{Partition, Reshape, TableInfo};
use strait_schemas::{TableDef, TableName};

/// A change to a target's tables. Definitions are the source's, as the MAPs give them.
pub enum Alteration<'a> {
    /// A log that is there already takes the new definition, for the changes to come.
    Create {
        name: &'a TableName,
        def: &'a TableDef,
    },
    AddPartition(&'a Partition),
    Drop(&'a TableName),
    Rename {
        from: &'a TableName,
        to: &'a TableName,
    },
    /// Each pair is a column of the table, and a name that none has.
    RenameColumns {
        table: &'a TableInfo,
        pairs: Vec<(&'a str, &'a str)>,
    },
    Reshape {
        reshape: Reshape<'a>,
        /// If the table has rows that are out of date, the origin under which to delete them before anything is altered.
        /// Outdated ones need go only if they do not fit the new definition.
        empties_as: Option<&'a str>,
    },
    /// Gives the named types of a table their labels. It must be committed before a transaction uses them.
    AddLabels(&'a TableDef),
}
