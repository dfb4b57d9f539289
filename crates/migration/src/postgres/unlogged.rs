//! The data that logical replication does not carry: sequences, large objects and materialized views.

use super::dump::MATERIALIZED_VIEW;
use crate::comparison::TARGET_HAS_ANOTHER;
use crate::inventory::{Inventory, Object, SEQUENCE};
use crate::plan::{Leftover, Stage, Step};
use std::collections::BTreeSet;
use strait_databases::Database;
use strait_databases::postgres::{Postgres, quote_table, quote_text};
use strait_runtime::{Code, Error, Login, Result};
use strait_schemas::TableName;

/// The bytes of a large object that travel in one statement.
const CHUNK: usize = 4 << 20;

fn quoted(object: &Object) -> String {
    quote_table(&TableName::new(&object.schema, &object.name))
}

pub async fn raise_sequences(inventory: &Inventory, source: &Login, target: Option<&Login>) -> Result<()> {
    let mut source = Postgres::connect_to_source(source).await?;
    let mut target = match target {
        Some(login) => Some(Postgres::connect(login).await?),
        None => None,
    };
    for sequence in inventory.of_kind(SEQUENCE).map(quoted) {
        let state = match source.query_one(format!("SELECT last_value, is_called FROM {sequence}")).await {
            Err(error) if error.code == Code::Denied => Err(error.remedy(source.sequence_grants_sql(&sequence).await?)),
            state => state,
        }?;
        let Some(target) = &mut target else { continue };
        let name = quote_text(&sequence);
        // One that has not been made is on the list of what is left.
        if target.query(format!("SELECT FROM pg_sequence WHERE seqrelid = to_regclass({name})")).await?.is_empty() {
            continue;
        }
        let last: i64 = state.parse(0)?;
        let is_called = state.flag(1);
        let sql = format!(
            "SELECT setval({name}, {last}, {is_called}) FROM {sequence}, pg_sequence
             WHERE seqrelid = {name}::regclass AND sign(seqincrement::numeric)
               * ({last}::numeric + {is_called}::int * seqincrement - last_value - is_called::int * seqincrement) > 0"
        );
        target.execute(sql).await.map_err(|error| error.context(format_args!("cannot set sequence {sequence}")))?;
    }
    Ok(())
}

fn unreadable(error: Error) -> Error {
    match error.code {
        Code::Denied => error.remedy("as each one's owner, run: GRANT SELECT ON LARGE OBJECT oid TO this login"),
        _ => error,
    }
}

pub async fn measure_large_objects(source: &Login) -> Result<(u64, u64)> {
    // In a subquery, each is closed before the next is opened.
    let sql = "SELECT count(*), coalesce(sum((SELECT lo_lseek64(fd, 0, 2) + lo_close(fd) FROM lo_open(oid, x'40000'::int) fd)), 0)
        FROM pg_largeobject_metadata";
    let row = Postgres::connect_to_source(source).await?.query_one(sql.into()).await.map_err(unreadable)?;
    Ok((row.parse(0)?, row.parse(1)?))
}

/// As hexadecimal digits.
async fn chunk(postgres: &mut Postgres, oid: u32, offset: usize) -> Result<String> {
    let row = postgres.query_one(format!("SELECT encode(lo_get({oid}, {offset}, {CHUNK}), 'hex')")).await;
    Ok(row.map_err(unreadable)?.text(0).into())
}

/// Returns false if the target has other content under that number. One that is the same is from an earlier run.
async fn copy_content(source: &mut Postgres, target: &mut Postgres, oid: u32, is_new: bool) -> Result<bool> {
    for offset in (0..).step_by(CHUNK) {
        let digits = chunk(source, oid, offset).await?;
        if is_new {
            target.execute(format!("SELECT lo_put({oid}, {offset}, decode({}, 'hex'))", quote_text(&digits))).await?;
        } else if chunk(target, oid, offset).await? != digits {
            return Ok(false);
        }
        if digits.len() < 2 * CHUNK {
            break;
        }
    }
    Ok(true)
}

/// Each large object, with the statements that give it its comment, its grants and its owner.
const LARGE_OBJECTS: &str = "SELECT oid, concat(
      (SELECT format('COMMENT ON LARGE OBJECT %s IS %L;', m.oid, text) FROM obj_description(m.oid, 'pg_largeobject') text
       WHERE text IS NOT NULL),
      (SELECT string_agg(format('GRANT %s ON LARGE OBJECT %s TO %s;', privilege_type, m.oid,
                CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END), '')
       FROM aclexplode(lomacl) WHERE grantee <> lomowner AND pg_get_userbyid(grantee) <> current_user),
      format('ALTER LARGE OBJECT %s OWNER TO %s;', oid, lomowner::regrole))
    FROM pg_largeobject_metadata m";

/// One transaction, so a crash leaves none half copied.
pub async fn copy_large_objects(source: &Login, target: &Login) -> Result<Vec<Leftover>> {
    let mut source = Postgres::connect_to_source(source).await?;
    let objects = source.query(LARGE_OBJECTS.into()).await?;
    let mut failures = Vec::new();
    if objects.is_empty() {
        return Ok(failures);
    }
    let mut target = Postgres::connect(target).await?;
    target.execute("BEGIN".into()).await?;
    let mut copied = Vec::new();
    let failure = |oid, why, sql: &str| Leftover { label: format!("large object {oid}"), why, sql: format!("{sql}\n") };
    for object in &objects {
        let oid: u32 = object.parse(0)?;
        let create =
            format!("SELECT lo_create({oid}) WHERE NOT EXISTS (SELECT FROM pg_largeobject_metadata WHERE oid = {oid})");
        let is_new = !target.query(create).await?.is_empty();
        match copy_content(&mut source, &mut target, oid, is_new).await? {
            true => copied.push((oid, object.text(1))),
            false => failures.push(failure(oid, TARGET_HAS_ANOTHER.into(), "")),
        }
    }
    for (oid, sql) in copied {
        match target.execute(format!("SAVEPOINT own; {sql} RELEASE own")).await {
            Err(error) if error.is_retryable() => return Err(error),
            Err(error) => {
                target.execute("ROLLBACK TO own; RELEASE own".into()).await?;
                failures.push(failure(oid, error.message, sql));
            }
            Ok(_) => {}
        }
    }
    target.execute("COMMIT".into()).await.map(|_| failures)
}

async fn filled_views(login: &Login) -> Result<BTreeSet<TableName>> {
    let sql = "SELECT schemaname, matviewname FROM pg_matviews WHERE ispopulated";
    let rows = Postgres::connect_to_source(login).await?.query(sql.into()).await?;
    Ok(rows.iter().map(|row| TableName::new(row.text(0), row.text(1))).collect())
}

/// In the inventory's order, which has each view after those that it reads.
pub async fn refreshes(inventory: &Inventory, source: &Login, unless_in: Option<&Login>) -> Result<Vec<Step>> {
    let mut wanted = filled_views(source).await?;
    if let Some(target) = unless_in.filter(|_| !wanted.is_empty()) {
        wanted = &wanted - &filled_views(target).await?;
    }
    let is_wanted = |view: &&Object| wanted.contains(&TableName::new(&view.schema, &view.name));
    let refresh = |view: &Object| {
        let sql = format!("REFRESH MATERIALIZED VIEW {};\n", quoted(view));
        Step { label: format!("the rows of {}", view.label()), ..Step::altering(view, Stage::After, sql) }
    };
    Ok(inventory.of_kind(MATERIALIZED_VIEW).filter(is_wanted).map(refresh).collect())
}
