//! A control plane's user and database.

use anyhow::{Context, Result, ensure};

use super::{Account, Kine};

impl Kine {
    pub(super) async fn has_database(&mut self) -> Result<bool> {
        let place = if self.is_postgres {
            "pg_database WHERE datname"
        } else {
            "information_schema.schemata WHERE schema_name"
        };
        Ok(self.server.value(&format!("SELECT 1 FROM {place} = '{}'", self.account.schema)).await?.is_some())
    }

    async fn has_user(&mut self) -> Result<bool> {
        let place = if self.is_postgres { "pg_roles WHERE rolname" } else { "mysql.user WHERE host = '%' AND user" };
        Ok(self.server.value(&format!("SELECT 1 FROM {place} = '{}'", self.account.user)).await?.is_some())
    }

    /// A user or a database that serves something else is never changed or deleted.
    async fn check_they_are_kine_s(&mut self) -> Result<()> {
        let Account { schema, user, .. } = self.account.clone();
        let other_rights = if self.is_postgres {
            format!(
                "SELECT 1 FROM pg_roles AS own WHERE rolname = '{user}' \
                 AND (rolsuper OR rolcreaterole OR rolcreatedb OR rolreplication \
                 OR EXISTS (SELECT 1 FROM pg_auth_members WHERE member = own.oid) \
                 OR EXISTS (SELECT 1 FROM pg_shdepend WHERE refobjid = own.oid AND NOT EXISTS \
                 (SELECT 1 FROM pg_database WHERE datname = '{schema}' AND oid IN (dbid, objid))))"
            )
        } else {
            format!(
                "SELECT 1 FROM information_schema.user_privileges \
                 WHERE grantee = '''{user}''@''%''' AND privilege_type <> 'USAGE' \
                 UNION SELECT 1 FROM mysql.tables_priv WHERE host = '%' AND user = '{user}' \
                 UNION SELECT 1 FROM mysql.db WHERE host = '%' AND user = '{user}' AND '{schema}' NOT LIKE db"
            )
        };
        let is_foreign = self.server.value(&other_rights).await?.is_some();
        ensure!(!is_foreign, "dataStoreUsername: the user {user} has rights outside the database {schema}");
        let foreign = self.find_table("<>").await?;
        ensure!(foreign.is_none(), "dataStoreSchema: the database {schema} has other tables than kine's");
        Ok(())
    }

    pub(super) async fn open_account(&mut self) -> Result<()> {
        self.check_they_are_kine_s().await?;
        let (has_user, has_database) = (self.has_user().await?, self.has_database().await?);
        let Account { schema, user, password } = &self.account;
        let statements = if self.is_postgres {
            vec![
                (!has_user).then(|| format!(r#"CREATE ROLE "{user}""#)),
                Some(format!(r#"ALTER ROLE "{user}" LOGIN PASSWORD '{password}'"#)),
                // An administrator who is no superuser needs this to give away a database, and to read it.
                Some(format!(r#"GRANT "{user}" TO CURRENT_USER"#)),
                (!has_database).then(|| format!(r#"CREATE DATABASE "{schema}" OWNER "{user}""#)),
                Some(format!(r#"REVOKE ALL ON DATABASE "{schema}" FROM PUBLIC"#)),
            ]
        } else {
            // In a grant, an underscore would stand for any character.
            let exactly = schema.replace('_', r"\_");
            vec![
                (!has_user).then(|| format!("CREATE USER '{user}'@'%' IDENTIFIED BY '{password}'")),
                Some(format!("ALTER USER '{user}'@'%' IDENTIFIED BY '{password}' ACCOUNT UNLOCK")),
                (!has_database).then(|| format!("CREATE DATABASE `{schema}`")),
                Some(format!(
                    "GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, INDEX ON `{exactly}`.* TO '{user}'@'%'"
                )),
            ]
        };
        for statement in statements.into_iter().flatten() {
            self.server.run(&statement).await?;
        }
        if self.is_postgres && has_database { self.modernise().await } else { Ok(()) }
    }

    pub(super) async fn lock_account(&mut self) -> Result<()> {
        if !self.has_user().await? {
            return Ok(());
        }
        let user = &self.account.user;
        let (lock, sessions) = match self.is_postgres {
            true => (format!(r#"ALTER ROLE "{user}" NOLOGIN"#), "pid FROM pg_stat_activity WHERE usename"),
            false => {
                (format!("ALTER USER '{user}'@'%' ACCOUNT LOCK"), "id FROM information_schema.processlist WHERE user")
            }
        };
        self.server.run(&lock).await?;
        let mut failure = Ok(());
        for _ in 0..50 {
            let open = self.server.rows(&format!("SELECT {sessions} = '{user}'")).await?;
            if open.is_empty() {
                return Ok(());
            }
            for id in open.into_iter().flatten().filter_map(|id| id.parse::<u64>().ok()) {
                let end =
                    if self.is_postgres { format!("SELECT pg_terminate_backend({id})") } else { format!("KILL {id}") };
                // It may have ended meanwhile.
                failure = self.server.run(&end).await;
            }
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        failure.and(Err(anyhow::anyhow!("they go on"))).with_context(|| format!("cannot end the sessions of {user}"))
    }

    pub(super) async fn drop_account(&mut self) -> Result<()> {
        self.check_they_are_kine_s().await?;
        self.lock_account().await?;
        self.own = None;
        let Account { schema, user, .. } = &self.account;
        let statements = match self.is_postgres {
            true => [
                format!(r#"DROP DATABASE IF EXISTS "{schema}" WITH (FORCE)"#),
                format!(r#"DROP ROLE IF EXISTS "{user}""#),
            ],
            false => [format!("DROP DATABASE IF EXISTS `{schema}`"), format!("DROP USER IF EXISTS '{user}'@'%'")],
        };
        self.server.run(&statements[0]).await?;
        self.server.run(&statements[1]).await
    }
}
