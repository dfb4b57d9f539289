//! An inventory from the table of contents of a `pg_dump` archive, which has each object's text and what it depends on.

use crate::inventory::{FOREIGN_KEY, Inventory, OWN_PREFIX, Object, SEQUENCE, TABLE, closure, dependents};
use libpgdump::Entry;
use std::collections::HashMap;
use strait_databases::Database;
use strait_databases::postgres::{Postgres, client_command, quote_name};
use strait_runtime::process::blocking;
use strait_runtime::{Code, Error, Login, Result};
use strait_schemas::TableName;

/// An object's owner is an object of its own here, since giving it away may fail where making it does not.
pub const OWNER: &str = "OWNER OF";
pub const DATABASE: &str = "DATABASE";
pub const DATABASE_SETTINGS: &str = "DATABASE PROPERTIES";
pub const MATERIALIZED_VIEW: &str = "MATERIALIZED VIEW";

/// The kinds that make up a table before it has any rows.
pub const BODY_KINDS: [&str; 5] = [TABLE, "TABLE ATTACH", "DEFAULT", SEQUENCE, "SEQUENCE OWNED BY"];
pub const INDEX_KINDS: [&str; 3] = ["INDEX", "CONSTRAINT", "INDEX ATTACH"];
/// Their texts hold passwords.
pub const SECRET_KINDS: [&str; 2] = ["SUBSCRIPTION", "USER MAPPING"];
const SESSION_KINDS: [&str; 3] = ["ENCODING", "STDSTRINGS", "SEARCHPATH"];

/// The kinds that `ALTER … OWNER TO` takes under the name by which they are dropped.
const OWNED_KINDS: [&str; 21] = [
    "AGGREGATE",
    "COLLATION",
    "CONVERSION",
    "DOMAIN",
    "EVENT TRIGGER",
    "FOREIGN DATA WRAPPER",
    "FOREIGN TABLE",
    "FUNCTION",
    MATERIALIZED_VIEW,
    "OPERATOR",
    "OPERATOR CLASS",
    "OPERATOR FAMILY",
    "PROCEDURE",
    SEQUENCE,
    "SERVER",
    "STATISTICS",
    TABLE,
    "TEXT SEARCH CONFIGURATION",
    "TEXT SEARCH DICTIONARY",
    "TYPE",
    "VIEW",
];

async fn entries(login: &Login) -> Result<Vec<Entry>> {
    let mut command = client_command("pg_dump", login)?;
    command.args(["--schema-only", "--format=custom", "--encoding=UTF8", "--lock-wait-timeout=60s"]);
    let install =
        "install PostgreSQL's client programs, of a version no older than either server, and put them first in PATH";
    let output = blocking(move || {
        let missing = |error| Error::new(Code::Usage, format!("cannot run pg_dump: {error}")).remedy(install);
        command.output().map_err(missing)
    })
    .await?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(Error::new(Code::Database, format!("cannot read the schema of {login}: {}", said.trim()))
            .remedy(format!("let this login read every table. If the versions do not match, {install}")));
    }
    let archive = libpgdump::format::custom::read_metadata(&mut &output.stdout[..]).map_err(|error| {
        Error::new(Code::Unreadable, format!("cannot read what pg_dump has written for {login}: {error}"))
            .remedy("use a pg_dump of versions 14 to 18")
    })?;
    Ok(archive.entries)
}

fn object(entry: &Entry, places: &HashMap<i32, usize>) -> Object {
    let text = |text: &Option<String>| text.clone().unwrap_or_default();
    Object {
        kind: entry.desc.as_str().into(),
        schema: text(&entry.namespace),
        name: text(&entry.tag),
        sql: text(&entry.defn),
        drop_sql: text(&entry.drop_stmt),
        needs: entry.dependencies.iter().filter_map(|id| places.get(id).copied()).collect(),
        table: None,
        owner: text(&entry.owner),
        is_private: [DATABASE_SETTINGS, "FOREIGN DATA WRAPPER", "FOREIGN TABLE", "SERVER"]
            .contains(&entry.desc.as_str()),
        doubt: None,
    }
}

/// What gives an object to its owner on the source. None for a kind that has no owner of its own.
pub fn owner_sql(object: &Object) -> Option<String> {
    let named = match &*object.kind {
        "SCHEMA" => format!("SCHEMA {}", quote_name(&object.name)),
        // One that a column owns goes with its table.
        SEQUENCE if object.table.is_some() => return None,
        kind if OWNED_KINDS.contains(&kind) => {
            object.drop_sql.strip_prefix("DROP ")?.trim_end().trim_end_matches(';').trim_end_matches(" CASCADE").into()
        }
        _ => return None,
    };
    Some(format!("ALTER {named} OWNER TO {};\n", quote_name(&object.owner)))
}

/// The table that an object is a part of, given that of each object before it.
fn table_of(object: &Object, objects: &[Object], roots: &HashMap<TableName, TableName>) -> Option<TableName> {
    let needs = || object.needs.iter().map(|need| &objects[*need]);
    let is_named = |need: &&Object| {
        need.kind == TABLE && need.schema == object.schema && object.name.starts_with(&format!("{} ", need.name))
    };
    match &*object.kind {
        TABLE => {
            let name = TableName::new(&object.schema, &object.name);
            Some(roots.get(&name).cloned().unwrap_or(name))
        }
        // These may depend on other tables too, and are named after their own. A view may have defaults.
        FOREIGN_KEY | "DEFAULT" => needs().filter(is_named).max_by_key(|need| need.name.len())?.table.clone(),
        kind if BODY_KINDS.contains(&kind) || INDEX_KINDS.contains(&kind) => {
            needs().find_map(|need| need.table.clone())
        }
        _ => None,
    }
}

/// Takes out what differs between any two databases, and what must not be shown.
fn neutralise(object: &mut Object, database: &str) {
    match &*object.kind {
        DATABASE_SETTINGS => {
            object.sql = object.sql.replace(&format!("DATABASE {database} "), "DATABASE :name ");
            object.name.clear();
            object.drop_sql.clear();
            object.needs.clear();
        }
        "ACL" | "COMMENT" | "SECURITY LABEL" => {
            let schema = std::mem::take(&mut object.schema);
            object.name = format!("on {}{}{schema}", object.name, if schema.is_empty() { "" } else { " in " });
        }
        "DEFAULT ACL" => object.name += &format!(" OF {}", object.owner),
        kind if SECRET_KINDS.contains(&kind) => {
            object.sql = "-- Its text is left out, since it may hold a password.\n".into()
        }
        _ => {}
    }
}

pub async fn read(login: &Login) -> Result<Inventory> {
    let mut postgres = Postgres::connect_to_source(login).await?;
    let sql = "SELECT current_user, quote_ident(datname),
          format('-- ENCODING %L LC_COLLATE %L LC_CTYPE %L', pg_encoding_to_char(encoding), datcollate, datctype),
          (SELECT json_agg(rolname) FROM pg_roles WHERE pg_has_role(oid, 'USAGE')),
          (SELECT json_agg(ARRAY[n.nspname, c.relname, rn.nspname, r.relname])
           FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
             JOIN pg_class r ON r.oid = pg_partition_root(c.oid) JOIN pg_namespace rn ON rn.oid = r.relnamespace
           WHERE c.relispartition AND c.relkind IN ('r', 'p')),
          EXISTS (SELECT FROM pg_replication_slots WHERE database = datname AND slot_type = 'logical')
        FROM pg_database WHERE datname = current_database()";
    let facts = postgres.query_one(sql.into()).await?;
    let root = |[schema, table, root_schema, root]: [String; 4]| {
        (TableName::new(schema, table), TableName::new(root_schema, root))
    };
    let roots = facts.json::<Vec<_>>(4)?.into_iter().map(root).collect();

    let entries = entries(login).await?;
    let places = entries.iter().enumerate().map(|(place, entry)| (entry.dump_id, place)).collect();
    let mut objects: Vec<_> = entries.iter().map(|entry| object(entry, &places)).collect();
    for place in 0..objects.len() {
        neutralise(&mut objects[place], facts.text(1));
        objects[place].table = table_of(&objects[place], &objects, &roots);
    }
    let is_hidden = |place: &usize| {
        let Object { kind, schema, name, .. } = &objects[*place];
        // The archive does not have a user mapping depend on its server, but names it after that.
        let server = name.rsplit_once(" SERVER ").filter(|_| kind == "USER MAPPING").unwrap_or_default().1;
        let is_own = [&**schema, &**name, server].iter().any(|name| name.starts_with(OWN_PREFIX));
        is_own || kind == DATABASE || SESSION_KINDS.contains(&&**kind)
    };
    let dependents = dependents(&objects);
    let hidden = closure((0..objects.len()).filter(is_hidden), |place| dependents[place].clone());

    let mut inventory = Inventory::default();
    inventory.user = facts.text(0).into();
    inventory.roles = facts.json(3)?;
    inventory.is_captured = facts.flag(5);
    inventory.add(Object { kind: DATABASE.into(), sql: format!("{}\n", facts.text(2)), ..Object::default() });
    let mut new_places = HashMap::new();
    for (place, mut object) in objects.into_iter().enumerate().filter(|(place, _)| !hidden.contains(place)) {
        // The archive has each object after those that it needs.
        object.needs = object.needs.iter().filter_map(|need| new_places.get(need).copied()).collect();
        let ownership = owner_sql(&object).map(|sql| Object {
            kind: OWNER.into(),
            name: object.label(),
            sql,
            owner: object.owner.clone(),
            ..Object::default()
        });
        // Every database has this schema, and the archive names it only for its owner's sake.
        if (&*object.kind, &*object.name) != ("SCHEMA", "public") {
            new_places.insert(place, inventory.add(object));
        }
        if let Some(ownership) = ownership {
            inventory.add(Object { needs: new_places.get(&place).copied().into_iter().collect(), ..ownership });
        }
    }
    Ok(inventory)
}
