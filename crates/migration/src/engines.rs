//! From a login to its engine. No other module outside the engines' folders names them.

use crate::dialect::Dialect;
use crate::mysql::MySqlDialect;
use crate::postgres::PostgresDialect;
use strait_runtime::{Code, Error, Login, Result};
use strait_schemas::Engine;

pub fn dialect(login: &Login) -> Result<&'static dyn Dialect> {
    match login.engine() {
        Some(Engine::Postgres) => Ok(&PostgresDialect),
        Some(Engine::MySql) => Ok(&MySqlDialect),
        _ => Err(Error::new(Code::Usage, format!("Strait cannot list the schema of {login}")).remedy(
            "that takes PostgreSQL, MySQL or MariaDB. Carry the schema over by hand, and run `strait wait --sequences`",
        )),
    }
}
