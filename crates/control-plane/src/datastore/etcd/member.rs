//! The maintenance of one member of an etcd.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::timeout;

use super::connection::Connection;
use super::messages::{AlarmAction, Alarms, Compaction, MemberStatus};
use crate::datastore::Settings;

/// A defragmentation copies the whole database.
const CHORE_LIMIT: Duration = Duration::from_mins(10);
const STATUS_LIMIT: Duration = Duration::from_secs(10);
const DISARM: i32 = 2;
const NO_SPACE: i32 = 1;

#[derive(Clone)]
pub struct Member(Connection);

#[derive(Clone, Copy, Debug, Default)]
pub struct Status {
    pub revision: i64,
    /// Of its file, which only a defragmentation makes smaller.
    pub size: u64,
    /// By objects and their history.
    pub in_use: u64,
    pub is_leader: bool,
    /// The whole etcd refuses writes, until it is told that there is room again.
    pub is_full: bool,
}

impl Member {
    /// The one of these that answers first.
    pub async fn any_of(endpoints: &[String], settings: &Settings) -> Result<Self> {
        Connection::to_any_of(endpoints, settings, CHORE_LIMIT).await.map(Self)
    }

    pub async fn status(&self) -> Result<Status> {
        let call = self.0.call::<_, MemberStatus>("/etcdserverpb.Maintenance/Status", ());
        let own = timeout(STATUS_LIMIT, call).await.context("etcd does not tell its status")??;
        Ok(Status {
            revision: own.header.revision,
            size: own.size,
            in_use: own.size_in_use,
            is_leader: own.leader == own.header.member_id,
            is_full: own.errors.iter().any(|error| error.contains("NOSPACE")),
        })
    }

    /// Has every member forget the history before a revision.
    pub async fn compact(&self, revision: i64) -> Result<()> {
        self.0.call("/etcdserverpb.KV/Compact", Compaction { revision, physical: true }).await
    }

    /// The member answers nobody meanwhile.
    pub async fn defragment(&self) -> Result<()> {
        self.0.call("/etcdserverpb.Maintenance/Defragment", ()).await
    }

    /// Clears every member's alarm that there is no space, and no other.
    pub async fn disarm(&self) -> Result<()> {
        let path = "/etcdserverpb.Maintenance/Alarm";
        let alarms: Alarms = self.0.call(path, AlarmAction::default()).await?;
        for alarm in alarms.raised.iter().filter(|alarm| alarm.kind == NO_SPACE) {
            () = self.0.call(path, AlarmAction { action: DISARM, member_id: alarm.member_id, kind: NO_SPACE }).await?;
        }
        Ok(())
    }
}
