//! Writes Slipway's own container image, for `cargo xtask image`.

use anyhow::{Result, bail};

fn main() -> Result<()> {
    let [program, archive] = &Vec::from_iter(std::env::args_os().skip(1))[..] else {
        bail!("give the path of slipway, and of the archive to write");
    };
    slipway_programs::own_image(program.into())?.write(archive.as_ref())
}
