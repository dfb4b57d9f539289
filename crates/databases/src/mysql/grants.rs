//! What this login may see. The catalog hides a table's triggers, with no error, from a login that lacks TRIGGER.

use super::MySql;
use super::sql::TriggerGrant;
use crate::Database;
use std::collections::BTreeMap;
use strait_runtime::Result;
use strait_schemas::TableName;

impl MySql {
    /// Those of `tables` whose triggers this login cannot see.
    pub async fn with_hidden_triggers(&mut self, tables: &[TableName]) -> Result<Vec<TableName>> {
        let lines = self.query("SHOW GRANTS".into()).await?;
        let grants: Vec<_> = lines.iter().filter_map(|line| TriggerGrant::read(line.text(0))).collect();
        let (mut hidden, mut matches) = (Vec::new(), BTreeMap::new());
        for asked in tables {
            let (name, mut is_granted) = (self.folded(asked), false);
            for grant in &grants {
                let covers = match (&grant.schema, &grant.table) {
                    (None, _) => true,
                    (Some(schema), Some(table)) => *schema == name.schema && *table == name.table,
                    (Some(pattern), None) if matches.contains_key(&(pattern, name.schema.clone())) => {
                        matches[&(pattern, name.schema.clone())]
                    }
                    (Some(pattern), None) => {
                        let (schema, quoted) = (self.quote_text(&name.schema), self.quote_text(pattern));
                        let found = self.query_one(format!("SELECT {schema} LIKE {quoted} ESCAPE '\\'")).await?;
                        *matches.entry((pattern, name.schema.clone())).or_insert(found.flag(0))
                    }
                };
                is_granted = if covers { !grant.is_revoked } else { is_granted };
            }
            hidden.extend((!is_granted).then(|| asked.clone()));
        }
        Ok(hidden)
    }
}
