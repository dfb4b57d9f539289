//! An inventory from `SHOW CREATE`. The catalog hides objects, with no error, from a login that lacks the right to them, so
//! the rights come first.

use super::table::{Definition, without_implied_charsets};
use crate::inventory::{FOREIGN_KEY, Inventory, OWN_PREFIX, Object, SEQUENCE, TABLE};
use std::collections::BTreeSet;
use strait_databases::mysql::{MySql, quote_name};
use strait_databases::{Database, TextRow};
use strait_runtime::{Code, Error, Login, Result};
use strait_schemas::TableName;

pub const DATABASE: &str = "DATABASE";

const MAY_BE_MISPRINTED: &str =
    "a default or a label has a question mark, which is also what the server prints for a character such as an emoji";
const IS_NO_TEXT: &str = "the server prints it with bytes that are no text, as it does a binary default";

/// The kind and the name of each object in the current database, in an order in which they can be made.
const LISTS: [&str; 5] = [
    "SELECT IF(table_type = 'SEQUENCE', 'SEQUENCE', 'TABLE'), table_name FROM information_schema.tables
     WHERE table_schema = database() AND table_type NOT IN ('VIEW', 'TEMPORARY') ORDER BY 1, 2",
    "SELECT CONCAT(routine_type), routine_name FROM information_schema.routines WHERE routine_schema = database() ORDER BY 1, 2",
    "SELECT 'VIEW', table_name FROM information_schema.tables WHERE table_schema = database() AND table_type = 'VIEW' ORDER BY 2",
    "SELECT 'TRIGGER', trigger_name FROM information_schema.triggers WHERE trigger_schema = database() ORDER BY action_order, 2",
    "SELECT 'EVENT', event_name FROM information_schema.events WHERE event_schema = database() ORDER BY 2",
];

async fn may_run(mysql: &mut MySql, sql: &str) -> Result<bool> {
    match mysql.query(sql.into()).await {
        Err(error) if error.code == Code::Denied => Ok(false),
        outcome => outcome.map(|_| true),
    }
}

/// The grant that this login needs to see every routine, unless it has that.
async fn routine_grant(mysql: &mut MySql) -> Result<Option<String>> {
    if mysql.is_mariadb() {
        let grant = mysql.grant_sql("SELECT", Some("mysql")).await?.replacen(".*", ".proc", 1);
        return Ok((!may_run(mysql, "SELECT 1 FROM mysql.proc LIMIT 0").await?).then_some(grant));
    }
    let shows_routines = |line: &TextRow| {
        let rights = line.text(0).split_once(" ON *.* ").unwrap_or_default().0;
        ["SHOW_ROUTINE", "SELECT", "ALL PRIVILEGES"].iter().any(|right| rights.contains(right))
    };
    let is_granted = mysql.query("SHOW GRANTS".into()).await?.iter().any(shows_routines);
    Ok(Some(mysql.grant_sql("SHOW_ROUTINE", None).await?).filter(|_| !is_granted))
}

async fn check_rights(mysql: &mut MySql, schemas: &[&String]) -> Result<()> {
    let mut grants = Vec::from_iter(routine_grant(mysql).await?);
    for schema in schemas {
        // No table has this name, so only a right on the whole schema covers it.
        let any_table = [TableName::new(*schema, OWN_PREFIX)];
        if !mysql.may_read_all_of(schema).await?
            || !mysql.with_hidden_triggers(&any_table).await?.is_empty()
            || !may_run(mysql, &format!("SHOW EVENTS FROM {}", quote_name(schema))).await?
        {
            grants.push(mysql.grant_sql("SELECT, SHOW VIEW, TRIGGER, EVENT", Some(schema)).await?);
        }
    }
    if grants.is_empty() {
        return Ok(());
    }
    Err(Error::new(Code::Denied, format!("{} may not see all of its schema", mysql.login())).remedy(grants.join("\n")))
}

/// A view's or a stored program's text, after the settings that it was made under and keeps.
fn with_settings(kind: &str, shown: &TextRow) -> String {
    let (settings, at): (&[_], _) = match kind {
        "VIEW" => (&[], 1),
        "EVENT" => (&["sql_mode", "time_zone"], 3),
        _ => (&["sql_mode"], 2),
    };
    let text = shown.text(at);
    // The text is sent as UTF-8, whatever its first client spoke.
    let charset = Some(shown.text(at + 1)).filter(|charset| text.is_ascii() || charset.starts_with("utf8"));
    let own = settings.iter().enumerate().map(|(number, name)| (*name, shown.text(number + 1)));
    let all = own
        .chain([("character_set_client", charset.unwrap_or("utf8mb4")), ("collation_connection", shown.text(at + 2))]);
    let list: Vec<_> = all.map(|(name, value)| format!("{name} = '{}'", value.replace('\'', "''"))).collect();
    format!("SET {};\n{text};\n", list.join(", "))
}

/// The objects of one schema.
struct Reader<'a> {
    mysql: &'a mut MySql,
    inventory: &'a mut Inventory,
    schema: &'a str,
}

impl Reader<'_> {
    fn add(&mut self, kind: &str, name: &str, [sql, drop_sql]: [String; 2], table: Option<&str>) -> &mut Object {
        let is_own = self.schema == self.mysql.login().path;
        let entering = if is_own { String::new() } else { format!("USE {};\n", quote_name(self.schema)) };
        let place = self.inventory.add(Object {
            kind: kind.into(),
            schema: if is_own { String::new() } else { self.schema.into() },
            name: name.into(),
            sql: entering + &sql,
            drop_sql,
            table: table.map(|table| TableName::new(self.schema, table)),
            ..Object::default()
        });
        &mut self.inventory.objects[place]
    }

    /// Its foreign keys are objects of their own.
    fn add_table(&mut self, name: &str, text: &str) -> Result<()> {
        // The server names a sequence's schema even where it is the table's.
        let text = without_implied_charsets(text).replace(&format!("nextval({}.", quote_name(self.schema)), "nextval(");
        let mut definition = Definition::parse(&text).ok_or_else(|| {
            Error::new(Code::Unreadable, format!("Strait does not understand the definition of {name}"))
                .remedy("please report it")
        })?;
        let keys = definition.take_foreign_keys();
        let table = quote_name(name);
        let added = self.add(TABLE, name, [definition.sql(), format!("DROP TABLE {table};\n")], Some(name));
        added.doubt = definition.may_be_misprinted().then_some(MAY_BE_MISPRINTED);
        for key in keys {
            let own = key.name();
            let drop = format!("ALTER TABLE {table} DROP FOREIGN KEY {};\n", quote_name(&own));
            let add = format!("ALTER TABLE {table} ADD {};\n", key.0);
            self.add(FOREIGN_KEY, &format!("{name} {own}"), [add, drop], Some(name));
        }
        Ok(())
    }

    async fn show(&mut self, kind: &str, name: &str) -> Result<TextRow> {
        match self.mysql.query_one(format!("SHOW CREATE {kind} {}", quote_name(name))).await {
            Err(error) if error.code == Code::Denied => {
                Err(error.remedy(self.mysql.grant_sql("SELECT, SHOW VIEW", Some(self.schema)).await?))
            }
            shown => shown.map_err(|error| error.context(format_args!("cannot read the definition of {name}"))),
        }
    }

    async fn read(&mut self) -> Result<()> {
        self.mysql.execute(format!("USE {}", quote_name(self.schema))).await?;
        let collation = self.mysql.query_one("SELECT @@collation_database".into()).await?;
        let sql = format!("ALTER DATABASE COLLATE {};\n", quote_name(collation.text(0)));
        self.add(DATABASE, "", [sql, String::new()], None);
        for list in LISTS {
            for row in self.mysql.query(list.into()).await?.iter().filter(|row| !row.text(1).starts_with(OWN_PREFIX)) {
                let kind = row.text(0);
                let name = row.text(1);
                let drop_sql = format!("DROP {kind} {};\n", quote_name(name));
                let sql = match (self.show(kind, name).await, kind) {
                    (Err(error), _) if error.code == Code::Unreadable => {
                        let sql = format!("SHOW CREATE {kind} {};\n", quote_name(name));
                        self.add(kind, name, [sql, drop_sql], (kind == TABLE).then_some(name)).doubt = Some(IS_NO_TEXT);
                        continue;
                    }
                    (shown, TABLE) => {
                        self.add_table(name, shown?.text(1))?;
                        continue;
                    }
                    (shown, SEQUENCE) => format!("{};\n", shown?.text(1)),
                    (shown, _) => with_settings(kind, &shown?),
                };
                self.add(kind, name, [sql, drop_sql], None);
            }
        }
        Ok(())
    }
}

pub async fn read(login: &Login, others: &BTreeSet<String>) -> Result<Inventory> {
    let mut mysql = MySql::connect(login).await?;
    let mut schemas = vec![&login.path];
    schemas.extend(others.iter().filter(|schema| **schema != login.path));
    check_rights(&mut mysql, &schemas).await?;
    // Other modes change how definitions are printed.
    mysql.execute("SET sql_mode = ''".into()).await?;
    let mut inventory = Inventory::default();
    for schema in schemas {
        Reader { mysql: &mut mysql, inventory: &mut inventory, schema }.read().await?;
    }
    Ok(inventory)
}
