//! A connection to PostgreSQL or MySQL that speaks text alone, which is all that they have in common.

use std::time::Duration;

use anyhow::{Context, Result};
use mysql_async::prelude::Queryable;
use mysql_async::{ClientIdentity, OptsBuilder, SslOpts};
use slipway_api::kamaji::Driver;
use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::{NoTls, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use crate::datastore::Settings;
use crate::datastore::settings::host_and_port;

const CALL_LIMIT: Duration = Duration::from_secs(60);

pub enum Connection {
    Postgres { client: tokio_postgres::Client, _task: AbortOnDropHandle<Result<(), tokio_postgres::Error>> },
    MySql(mysql_async::Conn),
}

impl Connection {
    pub async fn open(settings: &Settings, database: Option<&str>) -> Result<Self> {
        let (host, port) = host_and_port(settings.endpoints.first().context("it has no endpoint")?)?;
        let is_postgres = settings.driver == Driver::PostgreSQL;
        let (user, password) = match &settings.login {
            Some([user, password]) => (user.as_str(), password.as_str()),
            None => (if is_postgres { "postgres" } else { "root" }, ""),
        };
        if !is_postgres {
            let options = OptsBuilder::default().ip_or_hostname(host).tcp_port(port).prefer_socket(false);
            let options = options.user(Some(user)).pass(Some(password)).db_name(database).ssl_opts(mysql_tls(settings));
            return Ok(Self::MySql(mysql_async::Conn::new(options).await?));
        }
        let mut config = tokio_postgres::Config::new();
        config.host(host).port(port).user(user).password(password).dbname(database.unwrap_or("postgres"));
        let (client, task) = match settings.tls()? {
            Some(tls) => {
                let (client, work) = config.ssl_mode(SslMode::Require).connect(MakeRustlsConnect::new(tls)).await?;
                (client, tokio::spawn(work))
            }
            None => config.connect(NoTls).await.map(|(client, work)| (client, tokio::spawn(work)))?,
        };
        Ok(Self::Postgres { client, _task: AbortOnDropHandle::new(task) })
    }

    /// A null is empty.
    pub async fn rows(&mut self, statement: &str) -> Result<Vec<Vec<String>>> {
        timeout(CALL_LIMIT, self.ask(statement)).await.context("the database does not answer")?
    }

    pub async fn run(&mut self, statement: &str) -> Result<()> {
        self.rows(statement).await.map(drop)
    }

    /// The first column of the first row.
    pub async fn value(&mut self, statement: &str) -> Result<Option<String>> {
        Ok(self.rows(statement).await?.into_iter().flatten().next())
    }

    async fn ask(&mut self, statement: &str) -> Result<Vec<Vec<String>>> {
        match self {
            Self::Postgres { client, .. } => {
                let texts = |message: SimpleQueryMessage| {
                    let SimpleQueryMessage::Row(row) = message else { return None };
                    Some((0..row.len()).map(|column| row.get(column).unwrap_or_default().to_owned()).collect())
                };
                Ok(client.simple_query(statement).await?.into_iter().filter_map(texts).collect())
            }
            Self::MySql(connection) => {
                let text = |row: &mysql_async::Row, column| match row.as_ref(column) {
                    Some(mysql_async::Value::Bytes(bytes)) => String::from_utf8_lossy(bytes).into_owned(),
                    _ => String::new(),
                };
                let texts = |row: mysql_async::Row| (0..row.len()).map(|column| text(&row, column)).collect();
                Ok(connection.query(statement).await?.into_iter().map(texts).collect())
            }
        }
    }
}

fn mysql_tls(settings: &Settings) -> Option<SslOpts> {
    let bytes = |text: &String| text.as_bytes().to_vec();
    let identity = settings
        .identity
        .as_ref()
        .map(|own| ClientIdentity::new(bytes(&own.certificate).into(), bytes(&own.key).into()));
    let trusted = SslOpts::default().with_disable_built_in_roots(true);
    Some(trusted.with_root_certs(vec![bytes(settings.authority.as_ref()?).into()]).with_client_identity(identity))
}
