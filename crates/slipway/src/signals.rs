//! The signals that end a command which runs until it is interrupted.

use anyhow::Result;
use futures::future::select_all;
use tokio::signal::unix::{SignalKind, signal};

/// Ctrl-C, a request to end, or a terminal that closes, unless `nohup` has said otherwise.
pub fn interruption() -> Result<impl Future<Output = ()>> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    let hangup = ignored.is_none_or(|mask| mask & 1 == 0).then(SignalKind::hangup);
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
    let mut signals = kinds.map(signal).collect::<Result<Vec<_>, _>>()?;
    Ok(async move { drop(select_all(signals.iter_mut().map(|one| Box::pin(one.recv()))).await) })
}
