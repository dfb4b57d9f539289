//! What a capture and a load ask of a server that is a source.

use super::position::{Gtids, Location, Place, Restart, Server};
use super::sql::{Dialect, Session, Shape, Statement};
use super::{Collations, MySql, quote_name};
use crate::Database;
use strait_runtime::{Code, Error, Login, Result};
use strait_schemas::{RestartPoint, TableName, stable_hash};

const ENGINES_WITHOUT_OWN_ROWS: [&str; 4] = ["MRG_MYISAM", "FEDERATED", "CONNECT", "SPIDER"];

pub const SYSTEM_SCHEMAS: [&str; 4] = ["mysql", "sys", "performance_schema", "information_schema"];

/// What the catalog has under a name.
pub enum Found {
    /// No table, or a view or a sequence.
    Nothing,
    Table(Shape),
    /// A table that cannot be captured, with the reason and its remedy.
    Unusable(&'static str, &'static str),
}

/// A statement without the bytes that are no text. It serves only to look for keywords.
fn readable_parts(statement: &[u8]) -> String {
    statement.utf8_chunks().map(|chunk| chunk.valid()).collect()
}

impl MySql {
    /// Fails unless it is the server that a stream was last captured from, whose places that stream can number.
    pub(crate) async fn connect_to_captured(login: &Login, restart: &RestartPoint) -> Result<(Self, Restart)> {
        let mut mysql = Self::connect(login).await?;
        let restart = Restart::parse(restart)?;
        if mysql.server().await? == restart.server {
            return Ok((mysql, restart));
        }
        let message = format!("SOURCEDB {login} is not the server that the stream was last captured from");
        Err(Error::new(Code::Unavailable, message).remedy("name the one that the capture reads, and run that"))
    }

    pub fn is_mariadb(&self) -> bool {
        self.is_mariadb
    }

    /// A stream refuses another source by this, and then by whether the log continues.
    pub fn source_identity(&self) -> String {
        format!("mysql/{}", self.login.path)
    }

    pub async fn server(&mut self) -> Result<Server> {
        let id = if self.is_mariadb { "@@server_id" } else { "@@server_uuid" };
        let row = self.query_one(format!("SELECT {id}, CONCAT_WS(' ', @@hostname, @@port, @@datadir)")).await?;
        Ok(Server { id: row.text(0).into(), home: stable_hash(row.text(1)) })
    }

    async fn log_status(&mut self) -> Result<crate::TextRow> {
        let is_new = !self.is_mariadb && self.version >= (8, 2);
        let rows = self.query(if is_new { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" }.into()).await?;
        rows.into_iter().next().ok_or_else(|| {
            Error::new(Code::SourceSetup, format!("{} writes no binlog", self.login))
                .remedy("put log_bin in the server's configuration, and restart it")
        })
    }

    pub async fn log_end(&mut self) -> Result<Location> {
        let status = self.log_status().await?;
        Ok(Location { file: status.text(0).into(), offset: status.parse(1)? })
    }

    /// The lists of `binlog_do_db` and `binlog_ignore_db`.
    pub async fn log_filters(&mut self) -> Result<[Vec<String>; 2]> {
        let status = self.log_status().await?;
        Ok([2, 3].map(|at| status.text(at).split(',').filter(|name| !name.is_empty()).map(Into::into).collect()))
    }

    /// Whether the log begins just where `place` ends, with every earlier file gone.
    pub async fn log_begins_at(&mut self, place: &Place) -> Result<bool> {
        let Some(had) = &place.gtids else { return Ok(false) };
        let before = if self.is_mariadb {
            let file = self.query("SHOW BINARY LOGS".into()).await?.first().map(|row| row.text(0).to_owned());
            self.gtids_at(&Location { file: file.unwrap_or_default(), offset: 4 }).await?
        } else {
            Gtids::parse(self.query_one("SELECT @@global.gtid_purged".into()).await?.text(0))
        };
        // A log that was reset also begins with nothing.
        Ok(*had != Gtids::default() && before.is_some_and(|before| before.covers(had) && had.covers(&before)))
    }

    /// MariaDB's GTIDs at a location. None if no event of its log begins there.
    pub async fn gtids_at(&mut self, Location { file, offset }: &Location) -> Result<Option<Gtids>> {
        let found = self.query_one(format!("SELECT BINLOG_GTID_POS({}, {offset})", self.quote_text(file))).await?;
        Ok(found.optional(0).and_then(Gtids::parse))
    }

    /// All that the server has logged. None where GTIDs are off.
    pub async fn gtids(&mut self) -> Result<Option<Gtids>> {
        let sql =
            if self.is_mariadb { "@@gtid_binlog_pos" } else { "IF(@@gtid_mode = 'ON', @@global.gtid_executed, NULL)" };
        Ok(self.query_one(format!("SELECT {sql}")).await?.optional(0).and_then(Gtids::parse))
    }

    /// Where a new stream starts. MySQL counts a GTID only once its transaction has ended, so those that are under way
    /// are waited for.
    pub async fn starting_place(&mut self) -> Result<Place> {
        let location = self.log_end().await?;
        let sql = "SELECT @@global.gtid_owned";
        let owned = if self.is_mariadb { String::new() } else { self.query_one(sql.into()).await?.text(0).to_owned() };
        for under_way in owned.split([',', ':']).filter(|part| part.contains('#')) {
            while self.query_one(sql.into()).await?.text(0).contains(under_way) {
                tokio::time::sleep(std::time::Duration::from_millis(5)).await;
            }
        }
        let gtids = self.gtids().await?;
        Ok(Place { gtids: if self.is_mariadb { self.gtids_at(&location).await? } else { gtids }, location })
    }

    pub fn session<'a>(&self, collations: &'a Collations, database: &'a str, sql_mode: u64) -> Session<'a> {
        Session {
            dialect: Dialect { is_mariadb: self.is_mariadb, sql_mode },
            database,
            collations,
            ignores_name_case: self.ignores_name_case,
            keeps_inline_references: self.is_mariadb || self.version >= (9, 0),
            has_explicit_timestamps: self.has_explicit_timestamps,
            is_catalog: false,
        }
    }

    /// None if there is no such table. It is bytes, since a server may print a binary column's default as it is.
    async fn create_statement(&mut self, name: &TableName) -> Result<Option<Vec<u8>>> {
        match self.query_bytes(format!("SHOW CREATE TABLE {}", self.quote_table(name))).await {
            Err(error) if matches!(error.native.as_deref(), Some("1146" | "1049")) => Ok(None),
            rows => Ok(rows?.pop().and_then(|mut row| row.get_mut(1)?.take())),
        }
    }

    pub async fn find_table(&mut self, name: &TableName) -> Result<Found> {
        let statement = self.create_statement(name).await?.unwrap_or_default();
        let text = readable_parts(&statement);
        let collations = self.collations().await?;
        let session =
            Session { is_catalog: true, has_explicit_timestamps: true, ..self.session(&collations, &name.schema, 0) };
        let options = text.rsplit_once("\n)").unwrap_or_default().1.split(" COMMENT=").next().unwrap_or_default();
        let engine = options
            .split_whitespace()
            .find_map(|option| option.strip_prefix("ENGINE="))
            .unwrap_or_default()
            .to_uppercase();
        Ok(match session.parse(&statement) {
            _ if options.contains(" SEQUENCE=1") => Found::Nothing,
            _ if ENGINES_WITHOUT_OWN_ROWS.contains(&&*engine) => Found::Unusable(
                "its rows are those of other tables, and the log shows a change under only one name",
                "make it a plain table, or write only to the tables behind it and exclude it",
            ),
            _ if text.contains("\n  PERIOD FOR SYSTEM_TIME") => Found::Unusable(
                "it is system-versioned, with a period in columns of its own",
                "Strait follows only tables that keep their period in hidden columns: rebuild it as one",
            ),
            Some(Statement::Create { body, .. }) => body
                .shape(&name.schema, "binary", &session)
                .map_or(Found::Unusable("Strait does not understand its definition", "please report it"), Found::Table),
            _ => Found::Nothing,
        })
    }

    /// Also true of a table that is not there.
    pub(super) async fn has_transactions(&mut self, name: &TableName) -> Result<bool> {
        let name = self.folded(name);
        let sql = format!(
            "SELECT 1 FROM information_schema.tables JOIN information_schema.engines USING (engine)
             WHERE table_schema = {} AND table_name = {} AND transactions <> 'YES'",
            self.quote_text(&name.schema),
            self.quote_text(&name.table)
        );
        Ok(self.query(sql).await?.is_empty())
    }

    pub async fn database_collation(&mut self, schema: &str) -> Result<Option<String>> {
        let sql = "SELECT default_collation_name FROM information_schema.schemata WHERE schema_name = ";
        let rows = self.query(format!("{sql}{}", self.quote_text(schema))).await?;
        Ok(rows.first().map(|row| row.text(0).replacen("utf8_", "utf8mb3_", 1)))
    }

    /// The catalog's own copy of it may be a day old.
    pub(super) async fn next_auto_increment(&mut self, name: &TableName) -> Result<Option<u64>> {
        let text = readable_parts(&self.create_statement(name).await?.unwrap_or_default());
        let options = text.split_once("\n) ").unwrap_or_default().1.split(" COMMENT=").next().unwrap_or_default();
        Ok(options.split(' ').find_map(|option| option.strip_prefix("AUTO_INCREMENT=")?.parse().ok()))
    }

    /// The account that this login has come in by, as a GRANT names it.
    pub async fn account(&mut self) -> Result<String> {
        let account = self.query_one("SELECT current_user()".into()).await?;
        let (user, host) = account.text(0).rsplit_once('@').unwrap_or_default();
        Ok(format!("{}@{}", self.quote_text(user), self.quote_text(host)))
    }

    /// The statement that gives this login a right on the server, or on one of its databases.
    pub async fn grant_sql(&mut self, rights: &str, schema: Option<&str>) -> Result<String> {
        let scope = schema.map_or("*".into(), quote_name);
        Ok(format!("GRANT {rights} ON {scope}.* TO {};", self.account().await?))
    }
}
