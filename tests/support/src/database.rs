use crate::{Process, Stack, block_on, eventually};
use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection, PgConnection, Row};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Postgres,
    MySql,
}

pub type Rows = Vec<Vec<Option<String>>>;

/// One connection.
pub struct Session(Option<Link>);

enum Link {
    Postgres(PgConnection),
    MySql(MySqlConnection),
}

impl Session {
    pub fn open(url: &str) -> Result<Self, sqlx::Error> {
        block_on(async {
            Ok(Self(Some(if url.starts_with("postgres") {
                Link::Postgres(PgConnection::connect(&format!("{url}?sslmode=disable")).await?)
            } else {
                Link::MySql(MySqlConnection::connect(&format!("{url}?ssl-mode=disabled")).await?)
            })))
        })
    }

    pub fn try_rows(&mut self, sql: &str) -> Result<Rows, sqlx::Error> {
        macro_rules! rows {
            ($connection:expr) => {
                block_on($connection.fetch_all(AssertSqlSafe(sql)))?
                    .iter()
                    .map(|row| (0..row.len()).map(|index| row.try_get_unchecked(index)).collect())
                    .collect()
            };
        }
        match self.0.as_mut().unwrap() {
            Link::Postgres(connection) => rows!(connection),
            Link::MySql(connection) => rows!(connection),
        }
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) -> Rows {
        self.try_rows(sql).map_err(|error| format!("{error} in: {sql:.300}")).unwrap()
    }
}

/// A database with a name of its own, which is dropped with this.
pub struct Database {
    pub engine: Engine,
    pub name: String,
    pub url: String,
    pub stack: Arc<Stack>,
}

impl Database {
    pub fn create(stack: &Arc<Stack>, engine: Engine, name: &str) -> Self {
        let variable = if engine == Engine::Postgres { "STRAIT_TEST_POSTGRES" } else { "STRAIT_TEST_MYSQL" };
        let database = Self {
            engine,
            name: name.into(),
            url: format!("{}/{name}", stack.setting(variable)),
            stack: stack.clone(),
        };
        database.administer().unwrap().run(&format!("CREATE DATABASE {name}"));
        database
    }

    fn administer(&self) -> Result<Session, sqlx::Error> {
        let server = self.url.rsplit_once('/').unwrap().0;
        Session::open(&format!("{server}/{}", if self.engine == Engine::Postgres { "postgres" } else { "mysql" }))
    }

    /// The schema that the source's `public` maps to.
    pub fn schema(&self) -> &str {
        if self.engine == Engine::Postgres { "public" } else { &self.name }
    }

    pub fn url_as(&self, user: &str, password: &str) -> String {
        format!("{}://{user}:{password}@{}", self.url.split_once("://").unwrap().0, self.url.split_once('@').unwrap().1)
    }

    /// From here on, its URL is that of a PostgreSQL role that owns it and may replicate, and is no superuser.
    pub fn give_to_plain_owner(&mut self) {
        let name = &self.name;
        self.run(&format!("CREATE ROLE {name} LOGIN REPLICATION PASSWORD 'pw'; ALTER DATABASE {name} OWNER TO {name}"));
        self.url = self.url_as(name, "pw");
    }

    pub fn session(&self) -> Session {
        Session::open(&self.url).unwrap()
    }

    #[track_caller]
    pub fn run(&self, sql: &str) -> Rows {
        self.session().run(sql)
    }

    /// Rows as `a|b`, one to a line.
    #[track_caller]
    pub fn text(&self, sql: &str) -> String {
        let line = |row: &Vec<Option<String>>| {
            row.iter().map(|cell| cell.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|")
        };
        self.run(sql).iter().map(line).collect::<Vec<_>>().join("\n")
    }

    #[track_caller]
    pub fn number(&self, sql: &str) -> i64 {
        self.text(sql).parse().unwrap()
    }

    /// Waits for a query's first value to be true. An error, as while a table is missing, counts as false.
    #[track_caller]
    pub fn await_true(&self, sql: &str) {
        let mut kept = None;
        eventually(sql, || {
            let Some(mut session) = kept.take().or_else(|| Session::open(&self.url).ok()) else { return false };
            let Ok(rows) = session.try_rows(sql) else { return false };
            kept = Some(session);
            rows.first().is_some_and(|row| matches!(row[0].as_deref(), Some("t" | "1")))
        });
    }

    /// Runs statements one by one on one connection, as typed into `psql`.
    pub fn script(&self, sql: &str) {
        if self.engine == Engine::MySql {
            return drop(self.run(&format!("DO 0; {}", sql.trim())));
        }
        self.client("psql", &["-Xq", "-v", "ON_ERROR_STOP=1", "-f", "-"], Some(sql)).finish().expect_status(0);
    }

    /// Those of its default schema, without partitions and Strait's own.
    pub fn tables(&self) -> Vec<String> {
        let rows = self.run(match self.engine {
            Engine::Postgres => "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p') AND NOT relispartition",
            Engine::MySql => "SELECT table_name FROM information_schema.tables WHERE table_schema = database() AND table_type = 'BASE TABLE'",
        });
        let mut names: Vec<_> =
            rows.into_iter().flatten().flatten().filter(|name| !name.starts_with("strait_")).collect();
        names.sort();
        names
    }

    /// Each with the name of its type.
    pub fn columns(&self, table: &str) -> Vec<(String, String)> {
        let schema = self.schema();
        let table = table.replace('\'', "''");
        let rows = self.run(&format!(
            "SELECT column_name, data_type FROM information_schema.columns
             WHERE table_schema = '{schema}' AND table_name = '{table}' ORDER BY ordinal_position"
        ));
        rows.into_iter().map(|row| (row[0].clone().unwrap(), row[1].clone().unwrap())).collect()
    }

    /// The user, password, host and port of its URL.
    pub fn login(&self) -> [&str; 4] {
        let mut parts = self.url.split([':', '@', '/']).filter(|part| !part.is_empty()).skip(1);
        [(); 4].map(|()| parts.next().unwrap())
    }

    pub fn sysbench(&self, arguments: &[&str]) -> Process {
        let names = ["user", "password", "host", "port"].into_iter().zip(self.login()).chain([("db", &*self.name)]);
        let mut command = Command::new("sysbench");
        command
            .args(names.map(|(name, value)| format!("--mysql-{name}={value}")))
            .arg("oltp_write_only")
            .args(arguments);
        Process::start(&mut command, None)
    }

    pub fn pgbench(&self, arguments: &[&str]) -> Process {
        self.client("pgbench", arguments, None)
    }

    /// Has the engine's own client run a script in its folder.
    pub fn run_file(&self, folder: &Path, file: &str) -> Process {
        let [user, password, host, port] = self.login();
        let mut command = Command::new(if self.engine == Engine::Postgres { "psql" } else { "mariadb" });
        match self.engine {
            Engine::Postgres => command.args(["-X", "--file", file, &format!("{}?sslmode=disable", self.url)]),
            Engine::MySql => command.args(["--no-defaults", "--local-infile", "-h", host, "-P", port, "-u", user]),
        };
        let script = std::fs::read_to_string(folder.join(file)).unwrap();
        Process::start(command.env("MYSQL_PWD", password).current_dir(folder), Some(&script))
    }

    fn client(&self, program: &str, arguments: &[&str], input: Option<&str>) -> Process {
        Process::start(Command::new(program).args(arguments).arg(format!("{}?sslmode=disable", self.url)), input)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let link = self.0.take();
        block_on(async move { drop(link) });
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let (Ok(mut session), name) = (self.administer(), &self.name) else { return };
        if self.engine == Engine::Postgres {
            let _ = session.try_rows(&format!(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'"
            ));
        }
        let _ = session.try_rows(&format!("DROP DATABASE {name}"));
    }
}
