//! Connections to the file, its transactions, and its errors in an operator's terms. Every call blocks.

use super::{lock, tables};
use futures_executor::block_on;
use sqlx::sqlite::{SqliteConnectOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, SqliteConnection, query, query_scalar, raw_sql};
use std::fmt::Display;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use strait_runtime::{Code, Error, Result};

/// What `statfs` gives for NFS, SMB, CIFS and SMB2. SQLite's readers and writers meet in shared memory, which those
/// do not share between hosts.
const NETWORK_DISKS: [u32; 4] = [0x6969, 0x517b, 0xff53_4d42, 0xfe53_4d42];

struct Connection {
    db: SqliteConnection,
    /// A connection goes on with a file that has been deleted or replaced.
    inode: u64,
}

pub struct File {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
}

impl File {
    pub fn new(path: PathBuf) -> Self {
        Self { path, idle: Mutex::default() }
    }

    fn beside(&self, ending: &str) -> PathBuf {
        let mut name = self.path.clone().into_os_string();
        name.push(ending);
        name.into()
    }

    pub fn size(&self) -> u64 {
        ["", "-wal"].iter().filter_map(|ending| fs::metadata(self.beside(ending)).ok()).map(|meta| meta.len()).sum()
    }

    pub fn lacks(&self, what: impl Display) -> Error {
        Error::new(Code::Unavailable, format!("{} has no {what}", self.path.display()))
    }

    pub fn damaged(&self, why: impl Display) -> Error {
        Error::new(Code::Unreadable, format!("{} is damaged: {why}", self.path.display())).remedy(
            "its streams need a new load: stop their groups, move the file away with its -wal and -shm, run \
             `strait drop` on each, empty the target tables, and start again",
        )
    }

    pub fn outdated(&self, topic: &str) -> Error {
        let message =
            format!("{} is an older copy: {topic} ends before what has been read from it", self.path.display());
        Error::new(Code::Unreadable, message).remedy(
            "put the latest file back; or run `strait drop` on the stream, empty the target tables, and start again",
        )
    }

    fn unusable(&self, code: Code, why: impl Display) -> Error {
        Error::new(code, format!("cannot use {}: {why}", self.path.display())).remedy(match code {
            Code::Denied => "run Strait as the file's owner, or set STRAIT_HOME to a folder that you can write",
            _ => "check its disk, and make room there. A running group then goes on by itself; run a command again",
        })
    }

    fn io_error(&self, error: &std::io::Error) -> Error {
        let is_denied = matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem);
        self.unusable(if is_denied { Code::Denied } else { Code::Unavailable }, error)
    }

    fn error(&self, error: &sqlx::Error) -> Error {
        let Some(refusal) = error.as_database_error() else { return self.damaged(error) };
        // The low byte of an extended result code is its primary one.
        match refusal.code().and_then(|code| code.parse::<u32>().ok()).map(|code| code & 0xff) {
            // PERM, READONLY, CANTOPEN
            Some(3 | 8 | 14) => self.unusable(Code::Denied, refusal.message()),
            // BUSY, LOCKED, NOMEM, IOERR, FULL, PROTOCOL
            Some(5 | 6 | 7 | 10 | 13 | 15) => self.unusable(Code::Unavailable, refusal.message()),
            _ => self.damaged(refusal.message()),
        }
    }

    fn open(&self) -> Result<SqliteConnection> {
        let options = SqliteConnectOptions::new()
            .filename(&self.path)
            .synchronous(SqliteSynchronous::Full)
            .busy_timeout(Duration::from_secs(10))
            .pragma("journal_size_limit", "8388608")
            .disable_statement_logging();
        block_on(options.connect()).map_err(|error| self.error(&error))
    }

    fn format_of(&self, db: &mut SqliteConnection) -> Result<i64> {
        let found = block_on(query_scalar("PRAGMA user_version").fetch_one(db)).map_err(|error| self.error(&error))?;
        if found > tables::FORMAT {
            let path = self.path.display();
            let known = tables::FORMAT;
            let message = format!("{path} is in format {found}, but this Strait reads formats up to {known}");
            return Err(Error::new(Code::NewerFormat, message).remedy("run the newer Strait that wrote it"));
        }
        Ok(found)
    }

    /// None while there is no file, or it has no tables yet.
    fn connection(&self) -> Result<Option<Connection>> {
        let inode = match fs::metadata(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            found => found.map_err(|error| self.io_error(&error))?.ino(),
        };
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        idle.retain(|connection| connection.inode == inode);
        if let Some(connection) = idle.pop() {
            return Ok(Some(connection));
        }
        drop(idle);
        let mut db = self.open()?;
        Ok((self.format_of(&mut db)? > 0).then_some(Connection { db, inode }))
    }

    /// A connection that has failed is closed, which rolls its transaction back.
    fn run<T>(
        &self,
        mut connection: Connection,
        work: impl AsyncFnOnce(&mut SqliteConnection) -> sqlx::Result<T>,
    ) -> Result<T> {
        match block_on(work(&mut connection.db)) {
            Ok(outcome) => {
                self.idle.lock().unwrap_or_else(PoisonError::into_inner).push(connection);
                Ok(outcome)
            }
            Err(error) => {
                let _ = block_on(sqlx::Connection::close(connection.db));
                Err(self.error(&error))
            }
        }
    }

    /// Where there is no file, there is nothing to read.
    pub fn read<T: Default>(&self, work: impl AsyncFnOnce(&mut SqliteConnection) -> sqlx::Result<T>) -> Result<T> {
        self.connection()?.map_or(Ok(T::default()), |connection| self.run(connection, work))
    }

    fn lock(&self) -> Result<lock::WriteLock> {
        lock::acquire(&self.beside("-lock")).map_err(|error| match error.kind() {
            ErrorKind::TimedOut => Error::new(Code::Unavailable, format!("{}: {error}", self.path.display()))
                .remedy("end that process; nothing is lost"),
            _ => self.io_error(&error),
        })
    }

    pub fn write<T>(&self, work: impl AsyncFnOnce(&mut SqliteConnection) -> sqlx::Result<T>) -> Result<T> {
        let connection = self.connection()?.ok_or_else(|| self.lacks("streams"))?;
        let _lock = self.lock()?;
        self.run(connection, async |db| {
            query("BEGIN IMMEDIATE").execute(&mut *db).await?;
            let outcome = work(db).await?;
            query("COMMIT").execute(db).await.map(|_| outcome)
        })
    }

    /// Makes the file, unless it is there. SQLite gives the files beside it the same rights.
    pub fn create(&self) -> Result<()> {
        if self.connection()?.is_some() {
            return Ok(());
        }
        let folder = self.path.parent().unwrap_or(Path::new("."));
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(|error| self.io_error(&error))?;
        if rustix::fs::statfs(folder).is_ok_and(|disk| NETWORK_DISKS.contains(&(disk.f_type as u32))) {
            return Err(Error::new(Code::Parameters, format!("{} is on a network disk", folder.display()))
                .remedy("make it a link to a folder on a local disk, or keep the stream in Kafka with --kafka"));
        }
        let _lock = self.lock()?;
        match fs::File::options().write(true).create_new(true).mode(0o600).open(&self.path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(self.io_error(&error)),
            _ => {}
        }
        let mut db = self.open()?;
        if self.format_of(&mut db)? == 0 {
            let making = async {
                raw_sql("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; BEGIN").execute(&mut db).await?;
                raw_sql(tables::SCHEMA).execute(&mut db).await?;
                raw_sql("COMMIT").execute(&mut db).await
            };
            block_on(making).map_err(|error| self.error(&error))?;
        }
        let sync = |folder: &Path| fs::File::open(folder)?.sync_all();
        folder.ancestors().take(2).try_for_each(sync).map_err(|error| self.io_error(&error))
    }

    /// Deletes a topic's records before an offset, in transactions that keep no other writer waiting for long.
    pub fn free(&self, topic: i64, before: i64) -> Result<()> {
        while self.write(async |db| tables::free(db, topic, before).await)? {
            lock::let_others_in();
        }
        Ok(())
    }

    /// Gives the space of what has been deleted back to the disk.
    pub fn shrink(&self) -> Result<()> {
        if self.connection()?.is_none() {
            return Ok(());
        }
        while self.write(async |db| tables::shrink(db).await)? {
            lock::let_others_in();
        }
        // The file is cut only as its journal is copied into it. Writers wait meanwhile, so a slow reader is not waited for.
        let _lock = self.lock()?;
        let cut = "PRAGMA busy_timeout = 100; PRAGMA wal_checkpoint(TRUNCATE); PRAGMA busy_timeout = 10000";
        self.read(async |db| raw_sql(cut).execute(db).await.map(drop))
    }
}
