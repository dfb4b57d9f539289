//! An Oracle server for one test: the stand-in of `tests/oracle`, or the real one that `STRAIT_TEST_ORACLE` names.

use crate::{Database, Engine, Process, Stack, eventually, root, tool};
use oracledb::{Config, Connection};
use std::process::Command;

pub struct OracleSession(Connection);

impl OracleSession {
    /// Statements are written as LogMiner gives them, since the stand-in puts their text in its log.
    #[track_caller]
    pub fn run(&self, statements: &[&str]) {
        for sql in statements {
            let done = if *sql == "commit" { self.0.commit() } else { self.0.execute(sql, &[]).map(drop) };
            done.map_err(|error| format!("{error} in: {sql:.300}")).unwrap();
        }
    }

    pub fn roll_back(&self) {
        self.0.rollback().unwrap();
    }
}

pub struct Oracle {
    /// A login that may capture.
    pub url: String,
    /// The login of [`Self::schema`].
    pub owner_url: String,
    pub schema: String,
    address: String,
    /// With the database that holds its rows and its script.
    stand_in: Option<(Process, Database)>,
}

fn connect(user: &str, password: &str, address: &str) -> OracleSession {
    let config = Config::default().set_credentials(user, password).set_connect_string(address).unwrap();
    OracleSession(oracledb::connect(config).unwrap())
}

impl Oracle {
    pub fn stand_in() -> Self {
        let database = Database::create(&Stack::shared(), Engine::Postgres, &format!("o{:08x}", fastrand::u32(..)));
        let mut command = Command::new(tool("python/bin/python"));
        command.arg(root().join("tests/oracle/stand_in.py")).args([
            &format!("{}?sslmode=disable", database.url),
            "c##strait",
            "test_ogg",
        ]);
        let mut process = Process::start(&mut command, None);
        process.await_log("listening on port");
        let port = process.log().split(['.', ' ']).nth(3).unwrap().to_owned();
        Self::at(&format!("c##strait:tiger@127.0.0.1:{port}/ORCLPDB"), "TEST_OGG", Some((process, database)))
    }

    /// Makes a user of its own there.
    pub fn real() -> Self {
        let url = std::env::var("STRAIT_TEST_ORACLE").expect("STRAIT_TEST_ORACLE is not set");
        let oracle = Self::at(url.strip_prefix("oracle://").unwrap(), &format!("T{:08X}", fastrand::u32(..)), None);
        oracle.administer().run(&[
            &format!("CREATE USER {} IDENTIFIED BY tiger", oracle.schema),
            &format!(
                "GRANT CREATE SESSION, CREATE TABLE, UNLIMITED TABLESPACE, ALTER SYSTEM, SELECT_CATALOG_ROLE TO {}",
                oracle.schema
            ),
            &format!("GRANT EXECUTE ON SYS.DBMS_LOCK TO {}", oracle.schema),
        ]);
        oracle
    }

    fn at(login: &str, schema: &str, stand_in: Option<(Process, Database)>) -> Self {
        let address = login.rsplit_once('@').unwrap().1.to_owned();
        let url = format!("oracle://{login}");
        let owner_url = format!("oracle://{schema}:tiger@{address}");
        Self { url, owner_url, schema: schema.into(), address, stand_in }
    }

    fn administer(&self) -> OracleSession {
        let (user, password) = self.url["oracle://".len()..].rsplit_once('@').unwrap().0.split_once(':').unwrap();
        connect(user, password, &self.address)
    }

    pub fn session(&self) -> OracleSession {
        let session = connect(&self.schema, "tiger", &self.address);
        session.run(&[
            "BEGIN DBMS_SESSION.SET_IDENTIFIER('application'); END;",
            "ALTER SESSION SET TIME_ZONE = '+00:00'",
            "ALTER SESSION SET NLS_TIMESTAMP_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF'",
        ]);
        session
    }

    /// With `"S".` as the schema.
    pub fn spelt(&self, sql: &str) -> String {
        sql.replace("\"S\".", &format!("\"{}\".", self.schema))
    }

    /// Runs each line, and commits.
    #[track_caller]
    pub fn run(&self, lines: &str) {
        self.session().run(&self.spelt(lines).lines().map(str::trim).chain(["commit"]).collect::<Vec<_>>());
    }

    /// Rows as `a|b`, one to a line. The query must give text or numbers.
    #[track_caller]
    pub fn text(&self, sql: &str) -> String {
        let session = self.session();
        let rows = session.0.query(sql, &[]).map_err(|error| format!("{error} in: {sql}")).unwrap().map(Result::unwrap);
        let cell = |row: &oracledb::Row, at| row.get::<Option<String>>(at).unwrap().unwrap_or("NULL".into());
        let line = |row: oracledb::Row| (0..row.columns().len()).map(|at| cell(&row, at)).collect::<Vec<_>>().join("|");
        rows.map(line).collect::<Vec<_>>().join("\n")
    }

    /// Runs SQL on the tables of `tests/oracle/stand_in.sql`.
    #[track_caller]
    pub fn script(&self, sql: &str) -> String {
        self.stand_in.as_ref().unwrap().1.text(&format!("SET search_path = stand_in; {}", self.spelt(sql)))
    }

    /// The next statement that holds `pattern` fails with this ORA number.
    pub fn fail(&self, pattern: &str, number: u32) {
        self.script(&format!("INSERT INTO faults (pattern, code) VALUES ($${pattern}$$, {number})"));
    }

    #[track_caller]
    pub fn await_faults(&self) {
        eventually("every fault has been met", || self.script("SELECT count(*) FROM faults") == "0");
    }
}

impl Drop for Oracle {
    fn drop(&mut self) {
        if self.stand_in.is_none() && !std::thread::panicking() {
            self.administer().run(&[&format!("DROP USER {} CASCADE", self.schema)]);
        }
    }
}
