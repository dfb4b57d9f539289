//! What stands in the way of applying one table, each with its fix.

use crate::binding::{Binding, TargetTable};
use crate::target::Target;
use strait_bus::TableRecord;
use strait_databases::Database;
use strait_mapping::may_not_fit;
use strait_params::{Rule, Toggle};
use strait_runtime::{Code, Error, Findings, Result};
use strait_schemas::{Kind, TableDef, TableName};

fn unfit(table: &TargetTable, why: &str) -> Error {
    Error::new(Code::TargetSetup, format!("the target table {} {why}", table.info.def.name))
}

/// With `weighs_types`, it also warns of each column whose values might not fit.
pub fn check_binding(binding: &Binding, database: &dyn Database, weighs_types: bool, findings: &mut Findings) {
    let (table, source, rule) = (&binding.target, &binding.source, &binding.outlet.rule);
    let (def, name) = (&table.info.def, &table.info.def.name);
    if !table.info.transactional {
        let fix = format!("ALTER TABLE {} ENGINE=InnoDB;", database.quote_table(name));
        findings.error(unfit(table, "cannot roll back, so a crash would repeat rows").remedy(fix));
    }
    binding.mapper.warnings.iter().for_each(|warning| findings.warn(warning));
    if binding.shape.is_keyed && !binding.has_target_key() && !rule.is_for_exceptions {
        findings.warn(format!(
            "{name} lacks the key of {}, so applying is slow, and a duplicate row goes unnoticed",
            source.name
        ));
    }
    if binding.resolver.is_some() && !(binding.shape.is_keyed && binding.has_target_key()) {
        let error = unfit(table, &format!("has no unique key by which {rule} could find a row that conflicts"));
        findings.error(error.remedy("give both tables a key, or name one with KEYCOLS"));
    }
    if binding.resolver.is_some() && !binding.input.logs_whole_rows {
        let message = format!("{} logs only the key of an old row, so {rule} cannot see conflicts", binding.input.name);
        findings.error(Error::new(Code::SourceSetup, message).remedy(binding.whole_rows_remedy()));
    }
    // A trigger may fill a column, and MySQL gives an enum its first label.
    let inserts = rule.has(Toggle::Inserts) && !rule.has(Toggle::UpdateInserts) && !table.is_live;
    let is_unmapped = |place: &&usize| (0..source.columns.len()).all(|index| binding.place(index) != **place);
    for column in table.info.required.iter().filter(is_unmapped).map(|place| &def.columns[*place]) {
        if inserts && column.ty.kind != Kind::Enum {
            let why = format!("needs a value for column {}, and gets none from {} by {rule}", column.name, source.name);
            findings.error(unfit(table, &why).remedy("assign it in a COLMAP, or give it a default"));
        }
    }
    for (index, from) in
        source.columns.iter().enumerate().filter(|(index, _)| weighs_types && binding.shape.writable.contains(index))
    {
        let to = binding.column(index);
        let described = format!("column {} of {name}", to.name);
        if from.ty.native != to.ty.native && may_not_fit(from.ty.kind, to.ty.kind) {
            let (ty, own) = (&to.ty.native, &from.ty.native);
            findings.warn(format!(
                "{described} is {ty}, and the source's is {own}: a value that does not fit stops the sink"
            ));
        } else if from.nullable && !to.nullable {
            findings.warn(format!("{described} is NOT NULL, and the source's is not: a NULL stops the sink"));
        }
    }
    binding.exceptions.iter().for_each(|exception| check_binding(exception, database, false, findings));
}

/// A column that the target computes takes no value, so the source must compute its own too.
pub fn check_computed(binding: &Binding, record: &TableRecord, findings: &mut Findings) {
    for (index, column) in binding.source.columns.iter().enumerate() {
        let is_plain = record.source_def().counterpart(column).is_some_and(|own| own.generated.is_none());
        if is_plain && !binding.shape.writable.contains(&index) {
            let why =
                format!("computes column {}, which holds values of its own in {}", column.name, binding.input.name);
            findings.error(unfit(&binding.target, &why).remedy(format!(
                "make it a plain column there, and load the table again; or give the MAP COLSEXCEPT ({})",
                column.name
            )));
        }
    }
}

/// A filter that cannot see an old row deletes its key if the target has that, which must then be no other row's.
pub fn check_guesses(binding: &Binding, record: &TableRecord, findings: &mut Findings) {
    let guesses = binding.mapper.guesses() || record.shaping.as_ref().is_some_and(|shaping| shaping.guesses);
    if guesses && !binding.owns_its_keys() && record.left.is_none() {
        let (source, target) = (&binding.input.name, &binding.target.info.def.name);
        let message = format!(
            "{source} is filtered, and logs only the key of an old row. In {target} that key may be another row's, so {} \
             could delete the wrong one",
            binding.outlet.rule
        );
        findings.error(Error::new(Code::SourceSetup, message).remedy(binding.whole_rows_remedy()));
    }
}

pub async fn check_empty(
    target: &mut dyn Target,
    source: &TableDef,
    table: &TargetTable,
    sink: &str,
    findings: &mut Findings,
) -> Result<()> {
    if target.has_rows(&table.info).await? {
        let quoted = target.database().quote_table(&table.info.def.name);
        findings.error(
            unfit(table, &format!("holds rows, and a first load of {} never overwrites any", source.name)).remedy(
                format!(
                    "empty it (DELETE FROM {quoted};), or run `strait load {sink} --overwrite`. \
                     If it is already an exact copy, run a sink with no INITIALLOAD"
                ),
            ),
        );
    }
    Ok(())
}

/// An error unless the table may be created, and can be. `source` is what the rule makes of the source table.
pub async fn check_missing(
    database: &mut dyn Database,
    source: &TableDef,
    (target, rule): (&TableName, &Rule),
    may_create: bool,
) -> Result<()> {
    let statements = database.create_table_sql(source, target).await;
    if may_create {
        return statements.map(drop);
    }
    let wanted = target.table.to_lowercase();
    let likeness = |name: &TableName| {
        let table = name.table.to_lowercase();
        let holds_it = wanted.len() > 3 && table.contains(&wanted);
        strsim::normalized_damerau_levenshtein(&table, &wanted).max(if holds_it { 0.6 } else { 0.0 })
    };
    let mut similar: Vec<_> = database.table_names().await?.into_iter().filter(|name| likeness(name) >= 0.6).collect();
    let is_elsewhere = |name: &TableName| name.schema != target.schema;
    similar.sort_by(|a, b| is_elsewhere(a).cmp(&is_elsewhere(b)).then(likeness(b).total_cmp(&likeness(a))));
    let similar: Vec<_> = similar.iter().take(5).map(TableName::to_string).collect();
    let message = format!(
        "{} has no table {}, or this login may not see it\nit is the target of {} by {}\nsimilar tables there: {}",
        database.login(),
        target,
        source.name,
        rule,
        if similar.is_empty() { "none".into() } else { similar.join(", ") },
    );
    let create = statements.map_or_else(|error| error.message, |statements| statements.join(";\n") + ";");
    Err(Error::new(Code::MissingTable, message).remedy(format!(
        "correct the MAP, add CREATETABLES, or create it. Then start again; nothing is lost.\n{create}"
    )))
}
