//! The record that makes a directory a state directory, with the choices that were made when it was new.

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use slipway_host::{DIRECTORIES, HELD_ADDRESSES_RECORD, WAY_OUT_RECORD, files};
use slipway_programs::{Programs, Release, find_on_path, version_of};

use crate::BadInput;
use crate::control::SOCKET;
use crate::detach::LOG;
use crate::places::{KUBECONFIG, KUBECTL_LINK};
use crate::transfers::installation::PENDING;

/// The version of everything in the state directory.
const FORMAT: u32 = 1;
pub const RECORD: &str = "installation.json";
const API_PORTS: std::ops::Range<u16> = 7400..7443;
/// The first etcd whose watches can report progress in every patch release that distributions ship.
pub const PREFERRED_ETCD: (u32, u32) = (3, 5);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Installation {
    format: u32,
    pub id: String,
    pub api_port: u16,
    /// `None`: the pinned one.
    pub etcd: Option<PathBuf>,
    /// What AddressPool `local` starts with. Random, so that two installations on one machine hardly ever compete for addresses.
    pub balancer_range: Ipv4Net,
    /// The user who last started it with sudo.
    pub owner: Option<u32>,
}

impl Installation {
    /// `None` when the directory is not a state directory.
    pub fn read(state_dir: &Path) -> Result<Option<Self>> {
        let path = state_dir.join(RECORD);
        let Some(record) = files::read_json::<serde_json::Value>(&path)? else { return Ok(None) };
        let format = &record["format"];
        ensure!(
            *format == FORMAT,
            "{} has format {format}, and this Slipway reads format {FORMAT}; use a newer Slipway",
            path.display()
        );
        serde_json::from_value(record).with_context(|| format!("{} is damaged", path.display()))
    }

    /// Reads or makes the record. A choice changes only when the user makes it anew.
    pub fn open(state_dir: &Path, programs: &Programs, etcd: Option<PathBuf>) -> Result<Self> {
        let mut installation = Self::read(state_dir)?.map_or_else(|| Self::new(state_dir, programs), Ok)?;
        if let Some(etcd) = etcd {
            let banner = std::process::Command::new(&etcd).arg("--version").output();
            let is_etcd = etcd.is_file() && banner.is_ok_and(|banner| banner.stdout.starts_with(b"etcd Version:"));
            ensure!(
                is_etcd,
                BadInput(format!("--etcd {} is not an etcd; give the path of the server program", etcd.display()))
            );
            installation.etcd = Some(std::path::absolute(etcd)?);
        }
        files::remove_partial(state_dir)?;
        installation.save(state_dir)?;
        for name in DIRECTORIES {
            files::create_dir(&state_dir.join(name), 0o700)?;
        }
        Ok(installation)
    }

    pub fn save(&self, state_dir: &Path) -> Result<()> {
        files::write_json(&state_dir.join(RECORD), self)
    }

    fn new(state_dir: &Path, programs: &Programs) -> Result<Self> {
        if let Some(name) = DIRECTORIES.iter().chain(&FILES).find(|name| state_dir.join(name).exists()) {
            bail!(
                "{} has {name} in it but no {RECORD}, so it is not Slipway's; choose another --state-dir",
                state_dir.display()
            );
        }
        let is_free = |port: &u16| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok();
        // From a random start, so that two new installations hardly ever choose the same port.
        let mut ports = API_PORTS.cycle().skip(fastrand::usize(..API_PORTS.len())).take(API_PORTS.len());
        Ok(Self {
            format: FORMAT,
            id: std::iter::repeat_with(|| fastrand::digit(36)).take(8).collect(),
            api_port: ports
                .find(is_free)
                .with_context(|| format!("no port in {API_PORTS:?} is free; give --api-port"))?,
            etcd: Self::first_etcd(programs),
            balancer_range: Ipv4Net::new(Ipv4Addr::new(127, fastrand::u8(64..255), 0, 0), 16)?,
            owner: None,
        })
    }

    /// What a new state directory would take.
    pub fn first_etcd(programs: &Programs) -> Option<PathBuf> {
        let is_preferred = |etcd: &PathBuf| version_of(etcd).is_ok_and(|version| version >= PREFERRED_ETCD);
        programs.supplied("etcd", Release::newest()).or_else(|| find_on_path("etcd").filter(is_preferred))
    }

    pub fn management_server(&self) -> String {
        format!("https://127.0.0.1:{}", self.api_port)
    }

    pub fn etcd_program(&self, programs: &Programs) -> Result<PathBuf> {
        let Some(own) = &self.etcd else {
            return Programs { supplied: None, ..programs.clone() }.path("etcd", Release::newest());
        };
        ensure!(
            own.is_file(),
            "this state directory uses the etcd at {}, which is gone; put it back, or name another with --etcd",
            own.display()
        );
        Ok(own.clone())
    }
}

/// The files of a state directory besides its record and its lock.
pub const FILES: [&str; 9] = [
    PENDING,
    KUBECONFIG,
    KUBECTL_LINK,
    SOCKET,
    LOG,
    "slipway.log.1",
    "cgroups.json",
    HELD_ADDRESSES_RECORD,
    WAY_OUT_RECORD,
];

#[cfg(test)]
mod tests {
    use super::*;

    fn open(dir: &Path, supplied: Option<PathBuf>) -> Result<Installation> {
        Installation::open(dir, &Programs { cache_dir: dir.join("cache"), supplied, mirror: None, offline: true }, None)
    }

    #[test]
    fn the_choice_of_etcd_never_changes_by_itself() {
        let (state, own) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        std::fs::write(own.path().join("etcd"), "").unwrap();
        let first = open(state.path(), Some(own.path().into())).unwrap();
        std::fs::remove_file(own.path().join("etcd")).unwrap();

        let second = open(state.path(), None).unwrap();
        assert_eq!((&second.id, &second.etcd), (&first.id, &Some(own.path().join("etcd"))));
        let programs = Programs { cache_dir: own.path().into(), supplied: None, mirror: None, offline: true };
        assert!(second.etcd_program(&programs).unwrap_err().to_string().contains("--etcd"));
    }

    #[test]
    fn a_write_that_was_cut_short_is_cleared_away() {
        let dir = tempfile::tempdir().unwrap();
        let partial = dir.path().join("cgroups.json.slipway-partial");
        std::fs::write(&partial, "{").unwrap();
        open(dir.path(), None).unwrap();
        assert!(!partial.exists());
    }

    #[test]
    fn a_foreign_or_newer_directory_is_left_alone() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("kubeconfig"), "mine").unwrap();
        assert!(open(dir.path(), None).err().unwrap().to_string().contains("not Slipway's"));
        std::fs::write(dir.path().join(RECORD), r#"{"format": 2}"#).unwrap();
        assert!(open(dir.path(), None).err().unwrap().to_string().contains("use a newer Slipway"));
        assert_eq!(files::names(dir.path()).unwrap(), [RECORD, "kubeconfig"]);
    }
}
