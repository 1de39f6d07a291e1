//! A running `slipway console`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::Slipway;
use crate::tools::Daemon;

pub struct Console {
    /// Such as `http://127.0.0.1:4000`.
    pub origin: String,
    pub token: String,
    _process: Daemon,
}

impl Console {
    /// The files of [`Slipway::path`] are in its working directory.
    pub fn start(slipway: &Slipway, flags: &str) -> Self {
        let mut command = slipway.command(format!("console --no-open {flags}").trim_end());
        let mut process = Daemon(command.current_dir(slipway.path("")).stdout(Stdio::piped()).spawn().unwrap());
        let url = BufReader::new(process.0.stdout.as_mut().unwrap()).lines().next().expect("it has ended").unwrap();
        let (origin, token) = url.split_once("/#token=").unwrap();
        Self { origin: origin.to_owned(), token: token.to_owned(), _process: process }
    }

    pub fn url(&self, page: &str) -> String {
        format!("{}{page}#token={}", self.origin, self.token)
    }
}
