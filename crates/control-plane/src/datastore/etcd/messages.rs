//! The parts of etcd's messages that are needed. They are declared here, so that building Slipway needs no `protoc`.

use prost::Message;

#[derive(Clone, Message)]
pub struct Named {
    #[prost(string, tag = 1)]
    pub name: String,
}

#[derive(Clone, Message)]
pub struct AddUser {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(message, optional, tag = 3)]
    pub options: Option<UserOptions>,
}

#[derive(Clone, Message)]
pub struct UserOptions {
    #[prost(bool, tag = 1)]
    pub no_password: bool,
}

#[derive(Clone, Message)]
pub struct GrantRole {
    #[prost(string, tag = 1)]
    pub user: String,
    #[prost(string, tag = 2)]
    pub role: String,
}

#[derive(Clone, Message)]
pub struct GrantPermission {
    #[prost(string, tag = 1)]
    pub role: String,
    #[prost(message, optional, tag = 2)]
    pub permission: Option<Permission>,
}

#[derive(Clone, Message)]
pub struct Role {
    #[prost(message, repeated, tag = 2)]
    pub permissions: Vec<Permission>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Permission {
    #[prost(int32, tag = 1)]
    pub kind: i32,
    #[prost(bytes = "vec", tag = 2)]
    pub key: Vec<u8>,
    #[prost(bytes = "vec", tag = 3)]
    pub range_end: Vec<u8>,
}

/// For reading, and without a limit for deleting.
#[derive(Clone, Message)]
pub struct Range {
    #[prost(bytes = "vec", tag = 1)]
    pub key: Vec<u8>,
    #[prost(bytes = "vec", tag = 2)]
    pub range_end: Vec<u8>,
    #[prost(int64, tag = 3)]
    pub limit: i64,
    /// Zero: the latest.
    #[prost(int64, tag = 4)]
    pub revision: i64,
}

#[derive(Clone, Message)]
pub struct Page {
    #[prost(message, required, tag = 1)]
    pub header: Header,
    #[prost(message, repeated, tag = 2)]
    pub entries: Vec<Stored>,
    /// Of the keys in the whole range.
    #[prost(int64, tag = 4)]
    pub count: i64,
}

#[derive(Clone, Message)]
pub struct Header {
    #[prost(uint64, tag = 1)]
    pub cluster_id: u64,
    #[prost(uint64, tag = 2)]
    pub member_id: u64,
    #[prost(int64, tag = 3)]
    pub revision: i64,
}

#[derive(Clone, Message)]
pub struct Stored {
    #[prost(bytes = "vec", tag = 1)]
    pub key: Vec<u8>,
    #[prost(bytes = "vec", tag = 5)]
    pub value: Vec<u8>,
    #[prost(int64, tag = 6)]
    pub lease: i64,
}

#[derive(Clone, Message)]
pub struct Put {
    #[prost(bytes = "vec", tag = 1)]
    pub key: Vec<u8>,
    #[prost(bytes = "vec", tag = 2)]
    pub value: Vec<u8>,
    #[prost(int64, tag = 3)]
    pub lease: i64,
}

#[derive(Clone, Message)]
pub struct WantedLease {
    #[prost(int64, tag = 1)]
    pub seconds: i64,
}

#[derive(Clone, Message)]
pub struct Lease {
    #[prost(int64, tag = 2)]
    pub id: i64,
}

#[derive(Clone, Message)]
pub struct MemberStatus {
    #[prost(message, required, tag = 1)]
    pub header: Header,
    #[prost(uint64, tag = 3)]
    pub size: u64,
    #[prost(uint64, tag = 4)]
    pub leader: u64,
    #[prost(string, repeated, tag = 8)]
    pub errors: Vec<String>,
    #[prost(uint64, tag = 9)]
    pub size_in_use: u64,
}

#[derive(Clone, Message)]
pub struct Compaction {
    #[prost(int64, tag = 1)]
    pub revision: i64,
    /// The reply waits until the space is free.
    #[prost(bool, tag = 2)]
    pub physical: bool,
}

#[derive(Clone, Message)]
pub struct AlarmAction {
    #[prost(int32, tag = 1)]
    pub action: i32,
    #[prost(uint64, tag = 2)]
    pub member_id: u64,
    #[prost(int32, tag = 3)]
    pub kind: i32,
}

#[derive(Clone, Message)]
pub struct Alarms {
    #[prost(message, repeated, tag = 2)]
    pub raised: Vec<Alarm>,
}

#[derive(Clone, Message)]
pub struct Alarm {
    #[prost(uint64, tag = 1)]
    pub member_id: u64,
    #[prost(int32, tag = 2)]
    pub kind: i32,
}
