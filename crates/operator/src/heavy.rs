//! A pass over a large cluster computes for long between two awaits. On a worker thread, that holds up the tasks that
//! are queued there, and can keep every socket and timer from being looked at.

use std::future::poll_fn;
use std::pin::pin;
use std::time::{Duration, Instant};

use tokio::runtime::{Handle, RuntimeFlavor};

/// Handing a worker's tasks to another thread takes far less.
const LONG: Duration = Duration::from_millis(5);
/// A large cluster changes all the time. Its controller computes for one part in this many, and leaves the rest to others.
const PARTS: u32 = 4;

/// What one controller's last pass says of its next.
#[derive(Default)]
pub(crate) struct Weight {
    is_heavy: bool,
    /// How long to rest for the computing that the waits within the pass have not made up for.
    pub owed: Duration,
}

impl Weight {
    pub async fn carry<T>(&mut self, pass: impl Future<Output = T>) -> T {
        let (mut pass, was_heavy) = (pin!(pass), std::mem::take(&mut self.is_heavy));
        let has_workers = Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread;
        let (start, mut busy) = (Instant::now(), Duration::ZERO);
        let outcome = poll_fn(|context| {
            let (began, mut poll) = (Instant::now(), || pass.as_mut().poll(context));
            let steps_aside = has_workers && (was_heavy || self.is_heavy);
            let outcome = if steps_aside { tokio::task::block_in_place(poll) } else { poll() };
            self.is_heavy |= began.elapsed() > LONG;
            busy += began.elapsed();
            outcome
        })
        .await;
        self.owed = (busy * PARTS).saturating_sub(start.elapsed());
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn after_a_heavy_pass_other_tasks_run_while_the_next_computes() {
        let controller = async {
            let (mut weight, (sender, receiver)) = (Weight::default(), std::sync::mpsc::channel());
            weight.carry(async { std::thread::sleep(LONG * 2) }).await;
            let pass = async move {
                tokio::spawn(async move { sender.send("its turn") });
                receiver.recv_timeout(Duration::from_secs(20))
            };
            weight.carry(pass).await
        };
        assert_eq!(tokio::spawn(controller).await.unwrap(), Ok("its turn"));
    }

    #[tokio::test]
    async fn rest_is_owed_for_computing_and_not_for_waiting() {
        let (mut weight, time) = (Weight::default(), Duration::from_millis(200));
        weight.carry(async { std::thread::sleep(time) }).await;
        assert!(weight.owed > time, "{:?}", weight.owed);
        weight.carry(tokio::time::sleep(time * 2)).await;
        assert_eq!(weight.owed, Duration::ZERO);
    }
}
