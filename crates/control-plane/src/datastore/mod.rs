//! The databases that control planes share, each under a user and with data of its own.

mod controller;
mod copy;
mod direct;
mod embedded;
mod etcd;
mod meter;
pub mod moving;
mod own_etcd;
mod settings;
mod sql;
mod upkeep;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use ring::rand::{SystemRandom, generate};
use slipway_api::TenantControlPlane;
use slipway_api::kamaji::StorageSetup;
use slipway_api::names::MANAGEMENT_ID;
use slipway_api::quantity::Size;

pub use self::controller::DataStores;
pub use self::direct::{DirectAccess, RootKeys, check_root_keys};
pub use self::embedded::EmbeddedEtcd;
pub use self::own_etcd::OwnEtcd;
pub use self::settings::Settings;
use crate::pki::Pki;

/// Users, databases and prefixes that servers have for themselves.
const RESERVED: &str =
    "etcd information_schema mysql performance_schema postgres registry root sys template0 template1";

/// The `tenantQuota` of the etcds that Slipway runs itself.
const USUAL_QUOTA: Size = Size(1 << 30);

/// One control plane's place in any DataStore.
#[derive(Clone)]
pub struct Account {
    pub schema: String,
    pub user: String,
    pub password: String,
}

impl Account {
    /// Its names become a path and parts of statements, so not even an administrator's edit may make them odd ones.
    pub fn of(plane: &TenantControlPlane) -> Result<Self> {
        Self::named(&plane.status.as_ref().map(|status| status.storage.setup.clone()).unwrap_or_default())
    }

    /// For what concerns the whole DataStore. In etcd, its data is everybody's.
    fn nobody() -> Self {
        Self { schema: String::new(), user: String::new(), password: String::new() }
    }

    pub fn named(setup: &StorageSetup) -> Result<Self> {
        let schema = setup.schema.clone().unwrap_or_default();
        let user = setup.user.clone().unwrap_or_else(|| schema.clone());
        for (field, name) in [("dataStoreSchema", &schema), ("dataStoreUsername", &user)] {
            let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'));
            ensure!(
                is_plain && (1..=63).contains(&name.len()) && !name.starts_with('-'),
                "{field} {name:?} must have up to 63 lower-case letters, digits, underscores and inner dashes"
            );
            ensure!(
                name != MANAGEMENT_ID && !RESERVED.split(' ').any(|own| own == name),
                "{field} {name:?} is reserved"
            );
        }
        Ok(Self { schema, user, password: String::new() })
    }

    /// With the password that the control plane has, or a new one.
    pub fn with_password_from(self, pki: &Pki) -> Result<Self> {
        let is_plain =
            |text: &&String| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let password = match pki.0.get("DB_PASSWORD").filter(is_plain) {
            Some(stored) => stored.clone(),
            None => hex::encode(generate::<[u8; 16]>(&SystemRandom::new()).map_err(anyhow::Error::msg)?.expose()),
        };
        Ok(Self { password, ..self })
    }
}

/// One object. Its key is without the control plane's prefix.
pub struct Entry {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    /// It has a time to live, as events do.
    pub expires: bool,
}

/// An administrator's connection to a DataStore, on behalf of one [`Account`]. Every operation can be repeated.
#[async_trait]
pub trait Store: Send {
    /// Lets the account's user read and write its data, and no other.
    async fn grant(&mut self) -> Result<()>;

    /// From when this returns, the user can write nothing, also on connections that are open.
    async fn revoke(&mut self) -> Result<()>;

    /// Deletes the user and the data.
    async fn erase(&mut self) -> Result<()>;

    /// Differs between servers, except perhaps between a server and its clone.
    async fn identity(&mut self) -> Result<String>;

    /// No resource version that the account has seen is higher.
    async fn revision(&mut self) -> Result<i64>;

    /// The bytes of the keys and values of the account's objects, without their history.
    async fn usage(&mut self) -> Result<u64>;

    /// Has what is written from now on get higher revisions than this. The account must have no data.
    async fn raise(&mut self, revision: i64) -> Result<()>;

    /// From now on, [`Self::read`] gives what there is at this moment. Nothing may be written afterwards.
    async fn freeze(&mut self) -> Result<()>;

    /// The next few entries, in an order of the store's own. `cursor` starts empty. `None` at the end.
    async fn read(&mut self, cursor: &mut Vec<u8>) -> Result<Option<Vec<Entry>>>;

    async fn write(&mut self, entries: &[Entry]) -> Result<()>;
}
