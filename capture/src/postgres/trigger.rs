//! The event triggers, which write a table's definition to the log in the transaction that changes it. They also keep
//! the publication from refusing that transaction's next update, when it has taken a table's key away.
//!
//! Anyone may write a message to the log, and these make targets run DDL. So each carries a key that only the trigger
//! and those who may read the log can know. It is kept in a user mapping: a table would stop dumps
//! by other users, and its row would reach the subscribers of a publication FOR ALL TABLES.

use super::survey::{HAS_VIRTUAL, IS_IDENTIFIED};
use serde::Deserialize;
use strait_databases::Database;
use strait_databases::postgres::{Postgres, describe_as_json_sql};
use strait_params::CaptureConfig;
use strait_runtime::Result;
use strait_schemas::{TableId, stable_hash};

pub const PREFIX: &str = "strait.ddl";
const EVENTS: [&str; 3] = ["ddl_command_end", "sql_drop", "table_rewrite"];
/// A USING that only casts a column to its new type, as Django writes one. It must be on one line, so that no part of it
/// can be in a comment while the rest is not.
const SELF_CAST: &str = concat!(
    r#"\m(?:COLUMN|column) +("[^"\n]+"|\w+) +(?:TYPE|type) +([\w ]+(?:\([\d, ]+\))?)"#,
    r" +(?:USING|using) +\1::\2(?=\s*(?:[,;]|$))"
);

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Announcement {
    key: String,
    pub tables: Option<Vec<Vec<Option<String>>>>,
    /// An index of one of these tables is gone. They are not locked, so nothing else that is said of them is sure.
    pub is_of_indexes: bool,
    pub dropped: Option<Vec<TableId>>,
    /// It comes before the table's definition.
    pub rewritten: Option<TableId>,
    /// The statement only casts columns: any USING is just that cast, and it is not inside a routine.
    pub is_plain: bool,
    /// A partition of this table was made unlogged, or logged again.
    pub unlogged: Option<TableId>,
}

impl Announcement {
    pub fn read(content: &[u8], key: &str) -> Option<Self> {
        serde_json::from_slice(content).ok().filter(|announcement: &Self| announcement.key == key)
    }
}

/// The column and the rest of a query for the key.
fn key_sql(name: &str) -> String {
    format!("umoptions[1] FROM pg_user_mappings WHERE srvname = '{name}'")
}

/// The source of the triggers' function. Whatever goes wrong in it, the user's statement goes ahead. With `may_alter`
/// it has a table that lost its key log whole rows. Otherwise it unpublishes that table, which is loaded again later.
fn function_source(name: &str, may_alter: bool) -> String {
    let described = describe_as_json_sql("c.oid = ANY (changed)");
    let key = key_sql(name);
    let published = format!(
        "SELECT prrelid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE pubname = '{name}'"
    );
    format!(
        r"
DECLARE changed oid[]; touched oid[]; news jsonb; unfit record; is_mended boolean;
BEGIN
  IF tg_event = 'sql_drop' AND tg_tag = 'DROP INDEX' THEN
    SELECT array_agg(c.oid) INTO changed FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE nspname IN (SELECT schema_name FROM pg_event_trigger_dropped_objects()) AND c.oid IN ({published});
    IF changed IS NOT NULL THEN news := jsonb_build_object('tables', ({described}), 'is_of_indexes', true); END IF;
  ELSIF tg_event = 'sql_drop' THEN
    SELECT jsonb_build_object('dropped', jsonb_agg(objid::int8)) INTO news FROM pg_event_trigger_dropped_objects()
    WHERE object_type = 'table' AND NOT is_temporary HAVING count(*) > 0;
  ELSIF tg_event = 'table_rewrite' THEN
    SELECT jsonb_build_object('rewritten', root::int8, 'is_plain', pg_event_trigger_table_rewrite_reason() & 2 = 0
             AND regexp_replace(current_query(), '{SELF_CAST}', '', 'g') !~* '\m(using|do|call|select|execute|expression)\M',
             'unlogged', CASE WHEN pg_event_trigger_table_rewrite_reason() & 1 <> 0 THEN root::int8 END) INTO news
    FROM pg_event_trigger_table_rewrite_oid() leaf, coalesce(pg_partition_root(leaf)::oid, leaf) root
    WHERE pg_event_trigger_table_rewrite_reason() & 7 <> 0 AND root IN ({published});
  ELSE
    WITH RECURSIVE named(id) AS (
      SELECT coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = objid), objid)
      FROM pg_event_trigger_ddl_commands() WHERE classid = 'pg_class'::regclass AND command_tag <> 'COMMENT'
      UNION SELECT inhrelid FROM named JOIN pg_inherits ON inhparent = id)
    SELECT array_agg(id) FILTER (WHERE id IN ({published})), array_agg(coalesce(pg_partition_root(id)::oid, id))
    INTO changed, touched FROM named;
    -- A DROP names nothing here, and may have taken an index or a column along.
    IF tg_tag LIKE 'DROP %' AND tg_tag NOT IN ('DROP TABLE', 'DROP VIEW') THEN touched := ARRAY({published}); END IF;
    FOR unfit IN
      SELECT root.oid::regclass AS root, c.oid::regclass AS leaf, {HAS_VIRTUAL} AS has_virtual
      FROM pg_class root, pg_class c
      WHERE root.oid = ANY (touched) AND root.oid IN ({published}) AND c.relkind = 'r'
        AND c.oid = ANY (root.oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(root.oid) WHERE root.relkind = 'p'))
        AND (NOT {IS_IDENTIFIED} OR c.relreplident = 'f' AND {HAS_VIRTUAL})
    LOOP
      is_mended := {may_alter} AND NOT unfit.has_virtual;
      BEGIN
        IF is_mended THEN EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', unfit.leaf); END IF;
      EXCEPTION WHEN OTHERS THEN is_mended := false;
      END;
      IF NOT is_mended AND unfit.root::oid IN ({published}) THEN
        EXECUTE format('ALTER PUBLICATION {name} DROP TABLE ONLY %s', unfit.root);
      END IF;
    END LOOP;
    IF changed IS NOT NULL THEN news := jsonb_build_object('tables', ({described})); END IF;
  END IF;
  IF news IS NOT NULL THEN
    PERFORM pg_logical_emit_message(true, '{PREFIX}',
      convert_to((news || jsonb_build_object('key', (SELECT {key})))::text, 'UTF8'));
  END IF;
EXCEPTION WHEN OTHERS THEN
  RAISE WARNING 'Strait could not log this change to a table, and will find it in the catalog: %', SQLERRM;
END "
    )
}

fn function_sql(name: &str, may_alter: bool) -> String {
    format!(
        "CREATE OR REPLACE FUNCTION {name}.announce() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET DateStyle = 'ISO, MDY' SET TimeZone = UTC SET IntervalStyle = postgres
SET extra_float_digits = 3 SET bytea_output = hex SET lc_monetary = 'C' SET standard_conforming_strings = on
SET quote_all_identifiers = off SET jit = off
AS $strait${}$strait$;",
        function_source(name, may_alter)
    )
}

/// The schema has the publication's `name`.
fn install_sql(name: &str, may_alter: bool) -> String {
    let key = key_sql(name);
    let function = function_sql(name, may_alter);
    let trigger = |event: &str| {
        let trigger = format!("strait_{:08x}_{event}", stable_hash(name) >> 32);
        format!(
            "CREATE EVENT TRIGGER {trigger} ON {event} EXECUTE FUNCTION {name}.announce();\n\
             ALTER EVENT TRIGGER {trigger} ENABLE ALWAYS;\n"
        )
    };
    format!(
        r"CREATE SCHEMA {name};
CREATE FOREIGN DATA WRAPPER {name};
CREATE SERVER {name} FOREIGN DATA WRAPPER {name};
DO $strait$ BEGIN
  EXECUTE format('CREATE USER MAPPING FOR CURRENT_USER SERVER {name} OPTIONS (key %L)', gen_random_uuid());
END $strait$;
GRANT USAGE ON SCHEMA {name} TO PUBLIC;
CREATE FUNCTION {name}.key() RETURNS text LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $strait$
  SELECT {key} AND (SELECT rolsuper OR rolreplication FROM pg_roles WHERE rolname = session_user)
$strait$;
GRANT EXECUTE ON FUNCTION {name}.key() TO PUBLIC;
{function}
{}",
        EVENTS.map(trigger).concat()
    )
}

/// What the source has under the name of the triggers' schema.
#[derive(Clone)]
pub enum Triggers {
    Missing,
    /// The schema is someone else's, so nothing in it is run or dropped.
    Foreign,
    Disabled,
    /// `is_current` says that their function is the one that this capture would install.
    Enabled {
        key: String,
        is_current: bool,
    },
}

impl Triggers {
    pub fn is_current(&self) -> bool {
        matches!(self, Self::Enabled { is_current: true, .. })
    }

    pub fn key(self) -> Option<String> {
        if let Self::Enabled { key, .. } = self { Some(key) } else { None }
    }
}

/// None if there is no such schema. Otherwise whether it is the one that a capture has made: any role with CREATE on
/// the database can make one of that name, but not one that superusers own with all its functions.
async fn is_genuine(postgres: &mut Postgres, name: &str) -> Result<Option<bool>> {
    let sql = format!(
        "SELECT (SELECT rolsuper FROM pg_roles WHERE oid = nspowner) AND (
           SELECT bool_and(rolsuper) AND bool_or(proname = 'announce') FROM pg_proc JOIN pg_roles r ON r.oid = proowner
           WHERE pronamespace = n.oid)
         FROM pg_namespace n WHERE nspname = '{name}'"
    );
    Ok(postgres.query(sql).await?.pop().map(|row| row.flag(0)))
}

pub async fn is_installed(postgres: &mut Postgres, name: &str) -> Result<bool> {
    Ok(is_genuine(postgres, name).await? == Some(true))
}

pub async fn find(postgres: &mut Postgres, name: &str, config: &CaptureConfig) -> Result<Triggers> {
    match is_genuine(postgres, name).await? {
        None => return Ok(Triggers::Missing),
        Some(false) => return Ok(Triggers::Foreign),
        Some(true) => {}
    }
    let sql = format!(
        "SELECT {name}.key(), prosrc FROM pg_proc p WHERE oid = to_regproc('{name}.announce')
           AND {} = (SELECT count(*) FROM pg_event_trigger WHERE evtfoid = p.oid AND evtenabled <> 'D')",
        EVENTS.len()
    );
    let Some(row) = postgres.query(sql).await?.pop().filter(|row| row.optional(0).is_some()) else {
        return Ok(Triggers::Disabled);
    };
    Ok(Triggers::Enabled {
        key: row.text(0).into(),
        is_current: row.text(1) == function_source(name, config.adds_trandata),
    })
}

async fn may_install(postgres: &mut Postgres) -> Result<bool> {
    let sql = "SELECT current_setting('is_superuser') = 'on'";
    Ok(postgres.query_one(sql.into()).await?.flag(0))
}

/// What installs or upgrades what was `found`, if that is due and rights allow.
pub async fn pending_sql(
    postgres: &mut Postgres,
    name: &str,
    config: &CaptureConfig,
    found: &Triggers,
) -> Result<Option<String>> {
    let sql = match found {
        Triggers::Missing if config.ddl.is_some() => install_sql(name, config.adds_trandata),
        Triggers::Enabled { is_current: false, .. } => function_sql(name, config.adds_trandata),
        _ => return Ok(None),
    };
    Ok(may_install(postgres).await?.then_some(sql))
}

/// Runs that, and gives what is then there.
pub async fn ensure(postgres: &mut Postgres, name: &str, config: &CaptureConfig, found: &Triggers) -> Result<Triggers> {
    let Some(sql) = pending_sql(postgres, name, config, found).await? else { return Ok(found.clone()) };
    postgres.execute(sql).await?;
    find(postgres, name, config).await
}

/// What the user must do for the triggers to work, if a start would not do it.
pub async fn warning(postgres: &mut Postgres, name: &str, config: &CaptureConfig) -> Result<Option<String>> {
    let source = &config.input;
    let is_superuser = may_install(postgres).await?;
    let remedy = match find(postgres, name, config).await? {
        Triggers::Enabled { is_current: false, .. } if !is_superuser => {
            return Ok(Some(format!(
                "the event triggers on {source} are from an earlier release, or from before DDLOPTIONS ADDTRANDATA was \
                 changed. To upgrade them, start the capture once as a superuser"
            )));
        }
        _ if config.ddl.is_none() => return Ok(None),
        Triggers::Missing if !is_superuser => {
            "start the capture once as a superuser; docs/reference/ddl.md says how".into()
        }
        Triggers::Foreign => {
            format!("rename the schema {name}, which is not Strait's, and start the capture as a superuser")
        }
        Triggers::Disabled => "enable Strait's with ALTER EVENT TRIGGER ... ENABLE ALWAYS, and start again".into(),
        Triggers::Missing | Triggers::Enabled { .. } => return Ok(None),
    };
    Ok(Some(format!(
        "{source} has no event trigger for this stream, which takes a superuser to make. DDL is then found in the \
         catalog: up to a second late, with several changes joined into one, and with a load wherever a table may have \
         been rewritten. To have the trigger, {remedy}"
    )))
}
