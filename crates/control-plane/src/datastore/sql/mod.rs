//! In PostgreSQL and MySQL, a control plane has a user, and a database with the one table that kine keeps there.
//!
//! Each row of that table is a revision of a key, and its id is the resource version. An [`Account`]'s names and
//! password have only letters, digits, dashes and underscores, and all other text goes into statements as hex.

mod account;
mod connection;

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use slipway_api::kamaji::Driver;

use self::connection::Connection;
use super::{Account, Entry, Settings, Store};

/// Kamaji leaves the API server its default.
pub const PREFIX: &str = "/registry";
const PAGE: usize = 100;
/// MariaDB takes statements of 16 MiB.
const STATEMENT_BYTES: usize = 2 << 20;
/// Of a row called `own`.
const IS_LIVE: &str = "deleted = 0 AND NOT EXISTS (SELECT 1 FROM kine WHERE name = own.name AND id > own.id)";
const COLUMNS: &str = "name, created, deleted, create_revision, prev_revision, lease, value";
const INDEXES: [&str; 5] = [
    "INDEX kine_name_index ON kine (name)",
    "INDEX kine_name_id_index ON kine (name, id)",
    "INDEX kine_id_deleted_index ON kine (id, deleted)",
    "INDEX kine_prev_revision_index ON kine (prev_revision)",
    "UNIQUE INDEX kine_name_prev_revision_uindex ON kine (name, prev_revision)",
];

pub struct Kine {
    settings: Arc<Settings>,
    account: Account,
    server: Connection,
    /// To the account's own database.
    own: Option<Connection>,
    is_postgres: bool,
    /// The id of the last row that was written.
    written: i64,
}

impl Kine {
    pub async fn connect(settings: Arc<Settings>, account: Account) -> Result<Self> {
        let (server, is_postgres) = (Connection::open(&settings, None).await?, settings.driver == Driver::PostgreSQL);
        Ok(Self { settings, account, server, own: None, is_postgres, written: 0 })
    }

    /// One whose name compares with `kine` by that operator.
    async fn find_table(&mut self, operator: &str) -> Result<Option<String>> {
        if self.own.is_none() && !self.has_database().await? {
            return Ok(None);
        }
        let query = match self.is_postgres {
            true => format!("SELECT relname FROM pg_stat_user_tables WHERE relname {operator} 'kine'"),
            false => format!(
                "SELECT table_name FROM information_schema.tables WHERE table_name {operator} 'kine' AND table_schema = database()"
            ),
        };
        self.own().await?.value(&query).await
    }

    /// In a table that an early kine has made, a later one would find nothing: it lists by the order of bytes.
    async fn modernise(&mut self) -> Result<()> {
        let is_early = "SELECT 1 FROM information_schema.columns \
            WHERE table_name = 'kine' AND column_name = 'name' AND collation_name IS DISTINCT FROM 'C'";
        let change = r#"ALTER TABLE kine ALTER name TYPE text COLLATE "C", ALTER id TYPE bigint,
            ALTER create_revision TYPE bigint, ALTER prev_revision TYPE bigint; ALTER SEQUENCE kine_id_seq AS bigint"#;
        let own = self.own().await?;
        if own.value(is_early).await?.is_some() { own.run(change).await } else { Ok(()) }
    }

    async fn own(&mut self) -> Result<&mut Connection> {
        let connection = match self.own.take() {
            Some(open) => open,
            None => Connection::open(&self.settings, Some(&self.account.schema)).await?,
        };
        Ok(self.own.insert(connection))
    }

    /// `None` until there is a table.
    async fn table(&mut self) -> Result<Option<&mut Connection>> {
        Ok(self.find_table("=").await?.and(self.own.as_mut()))
    }

    fn literal(&self, bytes: &[u8]) -> String {
        let digits = hex::encode(bytes);
        if self.is_postgres { format!("decode('{digits}', 'hex')") } else { format!("X'{digits}'") }
    }

    async fn insert(&mut self, rows: &str) -> Result<()> {
        let (is_postgres, last) = (self.is_postgres, self.written);
        let own = self.own().await?;
        own.run(&format!("INSERT INTO kine (id, {COLUMNS}) VALUES {rows}")).await?;
        if is_postgres { own.run(&format!("SELECT setval('kine_id_seq', {last})")).await } else { Ok(()) }
    }
}

#[async_trait]
impl Store for Kine {
    async fn grant(&mut self) -> Result<()> {
        self.open_account().await
    }

    async fn revoke(&mut self) -> Result<()> {
        self.lock_account().await
    }

    async fn erase(&mut self) -> Result<()> {
        self.drop_account().await
    }

    async fn identity(&mut self) -> Result<String> {
        let own = if self.is_postgres {
            "extract(epoch FROM pg_postmaster_start_time())"
        } else {
            "concat(@@hostname, @@port)"
        };
        Ok(self.server.value(&format!("SELECT {own}")).await?.unwrap_or_default())
    }

    async fn revision(&mut self) -> Result<i64> {
        let Some(table) = self.table().await? else { return Ok(0) };
        Ok(table.value("SELECT COALESCE(MAX(id), 0) FROM kine").await?.unwrap_or_default().parse()?)
    }

    async fn usage(&mut self) -> Result<u64> {
        let query = format!("SELECT COALESCE(SUM(length(name) + length(value)), 0) FROM kine AS own WHERE {IS_LIVE}");
        let Some(table) = self.table().await? else { return Ok(0) };
        Ok(table.value(&query).await?.unwrap_or_default().parse()?)
    }

    async fn raise(&mut self, revision: i64) -> Result<()> {
        let (id, name, number, bytes) = match self.is_postgres {
            true => ("BIGSERIAL", r#"text COLLATE "C""#, "BIGINT", "bytea"),
            false => {
                ("BIGINT UNSIGNED AUTO_INCREMENT", "VARCHAR(630) CHARACTER SET ascii", "BIGINT UNSIGNED", "MEDIUMBLOB")
            }
        };
        let table = format!(
            "TABLE kine (id {id} PRIMARY KEY, name {name}, created INTEGER, deleted INTEGER, create_revision {number}, \
             prev_revision {number}, lease INTEGER, value {bytes}, old_value {bytes})"
        );
        let as_owner = self.is_postgres.then(|| format!(r#"SET ROLE "{}""#, self.account.user));
        let definitions = [&*table].into_iter().chain(INDEXES).map(|what| format!("CREATE {what}"));
        for statement in
            Vec::from_iter(as_owner.into_iter().chain(["DROP TABLE IF EXISTS kine".to_owned()]).chain(definitions))
        {
            self.own().await?.run(&statement).await?;
        }
        // It tells kine that all earlier revisions have been compacted.
        self.written = revision + 1;
        self.insert(&format!("({0}, 'compact_rev_key', 1, 0, 0, {0}, 0, '')", self.written)).await
    }

    async fn freeze(&mut self) -> Result<()> {
        let begin: &[&str] = match self.is_postgres {
            true => &["BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"],
            false => &["SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "START TRANSACTION WITH CONSISTENT SNAPSHOT"],
        };
        let Some(table) = self.table().await? else { return Ok(()) };
        for statement in begin {
            table.run(statement).await?;
        }
        // PostgreSQL takes its snapshot at the first query.
        self.revision().await.map(drop)
    }

    async fn read(&mut self, cursor: &mut Vec<u8>) -> Result<Option<Vec<Entry>>> {
        let after = <[u8; 8]>::try_from(&cursor[..]).map_or(0, i64::from_be_bytes);
        let value = if self.is_postgres { "encode(value, 'hex')" } else { "hex(value)" };
        let query = format!(
            "SELECT id, name, lease, {value} FROM kine AS own WHERE id > {after} AND {IS_LIVE} \
             AND name LIKE '{PREFIX}/%' AND name <> '{PREFIX}/health' ORDER BY id LIMIT {PAGE}"
        );
        let Some(table) = self.table().await? else { return Ok(None) };
        let mut entries = Vec::new();
        for row in table.rows(&query).await? {
            let [id, name, lease, value] = <[String; 4]>::try_from(row).ok().context("a row has lost a column")?;
            *cursor = id.parse::<i64>()?.to_be_bytes().into();
            let key = name.as_bytes()[PREFIX.len() + 1..].to_vec();
            entries.push(Entry { key, value: hex::decode(value)?, expires: !["", "0"].contains(&lease.as_str()) });
        }
        Ok(Some(entries).filter(|entries| !entries.is_empty()))
    }

    async fn write(&mut self, entries: &[Entry]) -> Result<()> {
        let mut rows = String::new();
        for (place, entry) in entries.iter().enumerate() {
            self.written += 1;
            let name = self.literal(&[PREFIX.as_bytes(), b"/", &entry.key].concat());
            let name = if self.is_postgres { format!("convert_from({name}, 'UTF8')") } else { name };
            let (lease, value) = (if entry.expires { 3600 } else { 0 }, self.literal(&entry.value));
            rows += &format!(", ({}, {name}, 1, 0, 0, 0, {lease}, {value})", self.written);
            if rows.len() > STATEMENT_BYTES || place + 1 == entries.len() {
                self.insert(&std::mem::take(&mut rows)[1..]).await?;
            }
        }
        Ok(())
    }
}
