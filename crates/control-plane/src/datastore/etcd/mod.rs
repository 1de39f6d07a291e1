//! In etcd, a control plane has a user, and a role for the keys under its prefix.

mod connection;
mod member;
mod messages;
mod window;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};

use self::connection::Connection;
pub use self::member::{Member, Status};
use self::messages::*;
use self::window::{PAGE, Window};
use super::{Account, Entry, Settings, Store};

pub const ROOT: &str = "root";
const READ_WRITE: i32 = 2;
const WRITES_AT_ONCE: usize = 128;
/// What an API server gives to events.
const LEASE_SECONDS: i64 = 3600;
/// etcd's revision rises only by writes, of which it takes some thousands a second.
const MOST_RAISED: i64 = 10_000_000;

pub struct Etcd {
    connection: Connection,
    account: Account,
    lease: Option<i64>,
    /// At which it reads. Zero: the latest.
    frozen_at: i64,
    window: Window,
}

/// For an etcd that Slipway runs itself.
pub async fn demand_identities(settings: &Settings) -> Result<()> {
    let connection = Connection::open(settings).await?;
    add_user_and_role(&connection, ROOT, ROOT).await?;
    give_role(&connection, ROOT, ROOT).await?;
    connection.call("/etcdserverpb.Auth/AuthEnable", ()).await
}

async fn add_user_and_role(connection: &Connection, user: &str, role: &str) -> Result<()> {
    let user = AddUser { name: user.to_owned(), options: Some(UserOptions { no_password: true }) };
    ((), ()) = tokio::try_join!(
        connection.call("/etcdserverpb.Auth/UserAdd", user),
        connection.call("/etcdserverpb.Auth/RoleAdd", Named { name: role.to_owned() }),
    )?;
    Ok(())
}

async fn give_role(connection: &Connection, user: &str, role: &str) -> Result<()> {
    connection
        .call("/etcdserverpb.Auth/UserGrantRole", GrantRole { user: user.to_owned(), role: role.to_owned() })
        .await
}

impl Etcd {
    pub async fn connect(settings: &Settings, account: Account) -> Result<Self> {
        let connection = Connection::open(settings).await?;
        Ok(Self { connection, account, lease: None, frozen_at: 0, window: Window::default() })
    }

    /// The closing slash keeps `/a` from covering `/ab`; `0` is the character after it. With no schema, it is every key.
    fn own_range(&self) -> Range {
        let start = Some(&self.account.schema).filter(|schema| !schema.is_empty()).map(|schema| format!("/{schema}"));
        let [key, range_end] =
            ['/', '0'].map(|last| format!("{}{last}", start.as_deref().unwrap_or_default()).into_bytes());
        Range { key, range_end, ..Range::default() }
    }

    async fn header(&self) -> Result<Header> {
        let one = Range { range_end: Vec::new(), ..self.own_range() };
        Ok(self.connection.call::<_, Page>("/etcdserverpb.KV/Range", one).await?.header)
    }

    async fn put_all(&self, puts: impl Iterator<Item = Put> + Send) -> Result<()> {
        let calls = stream::iter(puts).map(|put| self.connection.call::<_, ()>("/etcdserverpb.KV/Put", put));
        calls.buffer_unordered(WRITES_AT_ONCE).boxed().try_collect().await
    }
}

#[async_trait]
impl Store for Etcd {
    async fn grant(&mut self) -> Result<()> {
        let (Account { user, schema: role, .. }, Range { key, range_end, .. }) = (&self.account, self.own_range());
        let permission = Permission { kind: READ_WRITE, key, range_end };
        // Each change of a user or role makes etcd refuse the others' calls that are under way. So there are few, in pairs.
        let asked = self.connection.call::<_, Role>("/etcdserverpb.Auth/RoleGet", Named { name: role.clone() });
        let is_permitted = asked.await.is_ok_and(|known| known.permissions.contains(&permission));
        add_user_and_role(&self.connection, user, role).await?;
        let request = GrantPermission { role: role.clone(), permission: Some(permission) };
        let permit = async {
            if is_permitted {
                Ok(())
            } else {
                self.connection.call("/etcdserverpb.Auth/RoleGrantPermission", request).await
            }
        };
        tokio::try_join!(give_role(&self.connection, user, role), permit).map(drop)
    }

    async fn revoke(&mut self) -> Result<()> {
        self.connection.call("/etcdserverpb.Auth/UserDelete", Named { name: self.account.user.clone() }).await
    }

    async fn erase(&mut self) -> Result<()> {
        self.revoke().await?;
        () = self.connection.call("/etcdserverpb.Auth/RoleDelete", Named { name: self.account.schema.clone() }).await?;
        self.connection.call("/etcdserverpb.KV/DeleteRange", self.own_range()).await
    }

    async fn identity(&mut self) -> Result<String> {
        Ok(format!("etcd {:x}", self.header().await?.cluster_id))
    }

    async fn revision(&mut self) -> Result<i64> {
        Ok(self.header().await?.revision)
    }

    async fn usage(&mut self) -> Result<u64> {
        let (mut cursor, mut bytes) = (Vec::new(), 0);
        while let Some(entries) = self.read(&mut cursor).await? {
            bytes += entries.iter().map(|entry| (entry.key.len() + entry.value.len()) as u64).sum::<u64>();
        }
        Ok(bytes)
    }

    async fn raise(&mut self, revision: i64) -> Result<()> {
        let lacking = revision - self.revision().await?;
        ensure!(
            lacking <= MOST_RAISED,
            "its revision is {lacking} too low; restore it with `etcdutl snapshot restore --bump-revision`"
        );
        let filler = Put { key: self.own_range().key, value: Vec::new(), lease: 0 };
        self.put_all((0..lacking).map(move |_| filler.clone())).await?;
        self.connection.call("/etcdserverpb.KV/DeleteRange", Range { range_end: Vec::new(), ..self.own_range() }).await
    }

    async fn freeze(&mut self) -> Result<()> {
        self.frozen_at = self.revision().await?;
        Ok(())
    }

    async fn read(&mut self, cursor: &mut Vec<u8>) -> Result<Option<Vec<Entry>>> {
        let Range { key: prefix, range_end, .. } = self.own_range();
        // The first key after the cursor.
        let mut from = [&prefix, &cursor[..], &[0]].concat();
        while from < range_end {
            let end = self.window.end(&prefix, &from);
            let range = Range { key: from, range_end: end.clone(), limit: PAGE, revision: self.frozen_at };
            let page: Page = self.connection.call("/etcdserverpb.KV/Range", range).await?;
            self.window.adjust(page.count);
            let entry =
                |Stored { key, value, lease }| Entry { key: key[prefix.len()..].to_vec(), value, expires: lease != 0 };
            let entries = Vec::from_iter(page.entries.into_iter().map(entry));
            if let Some(last) = entries.last() {
                cursor.clone_from(&last.key);
                return Ok(Some(entries));
            }
            from = end;
        }
        Ok(None)
    }

    async fn write(&mut self, entries: &[Entry]) -> Result<()> {
        if self.lease.is_none() && entries.iter().any(|entry| entry.expires) {
            let wanted = WantedLease { seconds: LEASE_SECONDS };
            self.lease = Some(self.connection.call::<_, Lease>("/etcdserverpb.Lease/LeaseGrant", wanted).await?.id);
        }
        let prefix = self.own_range().key;
        let put = |entry: &Entry| Put {
            key: [&prefix[..], &entry.key].concat(),
            value: entry.value.clone(),
            lease: self.lease.filter(|_| entry.expires).unwrap_or(0),
        };
        self.put_all(Vec::from_iter(entries.iter().map(put)).into_iter()).await
    }
}
