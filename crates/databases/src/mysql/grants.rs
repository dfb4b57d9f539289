//! What this login may see. The catalog hides tables and triggers, with no error, from a login that lacks the right.

use super::sql::TriggerGrant;
use super::{MySql, quote_name};
use crate::Database;
use std::collections::BTreeMap;
use strait_runtime::{Code, Result};
use strait_schemas::TableName;

impl MySql {
    /// A session keeps the rights that it had on its default database, until it chooses that again.
    pub async fn renew_rights(&mut self) -> Result<()> {
        match self.query_one("SELECT database()".into()).await?.optional(0) {
            Some(database) => self.execute(format!("USE {}", quote_name(database))).await.map(drop),
            None => Ok(()),
        }
    }

    /// Whether this login may read any table of `schema`. Only then is it told that one does not exist.
    pub async fn may_read_all_of(&mut self, schema: &str) -> Result<bool> {
        match self.query(format!("SELECT 1 FROM {}.strait_no_such_table LIMIT 0", quote_name(schema))).await {
            Err(error) if error.code == Code::Denied => Ok(false),
            Err(error) if !matches!(error.native.as_deref(), Some("1146" | "1049")) => Err(error),
            _ => Ok(true),
        }
    }

    /// Those of `tables` whose triggers this login cannot see.
    pub async fn with_hidden_triggers(&mut self, tables: &[TableName]) -> Result<Vec<TableName>> {
        let lines = self.query("SHOW GRANTS".into()).await?;
        let grants: Vec<_> = lines.iter().filter_map(|line| TriggerGrant::read(line.text(0))).collect();
        let mut hidden = Vec::new();
        let mut matches = BTreeMap::new();
        for asked in tables {
            let name = self.folded(asked);
            let mut is_granted = false;
            for grant in &grants {
                let covers = match (&grant.schema, &grant.table) {
                    (None, _) => true,
                    (Some(schema), Some(table)) => *schema == name.schema && *table == name.table,
                    (Some(pattern), None) if matches.contains_key(&(pattern, name.schema.clone())) => {
                        matches[&(pattern, name.schema.clone())]
                    }
                    (Some(pattern), None) => {
                        let schema = self.quote_text(&name.schema);
                        let quoted = self.quote_text(pattern);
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
