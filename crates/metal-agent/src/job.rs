//! A job on a thread of its own.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use slipway_metal_protocol::{Job, JobReport, Outcome, Task};

use crate::{Failure, Machine, Progress};

/// A thread that waits on a dead disk must not keep the machine from rebooting. It keeps its hold on that disk.
const LONGEST_STOP: Duration = Duration::from_secs(15);

impl Machine {
    pub fn perform(&self, task: &Task, progress: &Arc<Progress>) -> Result<(), Failure> {
        match task {
            Task::Install { disk, url, checksum, config_drive } => {
                self.install(disk, url, checksum.as_deref(), config_drive, progress)
            }
            Task::Wipe { disks, level } => self.wipe(disks, *level, progress),
        }
    }
}

/// Dropping it stops the job.
pub struct Running {
    pub id: String,
    progress: Arc<Progress>,
    ended: Receiver<Outcome>,
    outcome: Option<Outcome>,
}

impl Running {
    pub fn start(machine: &Machine, job: Job) -> Self {
        let (end, ended) = mpsc::channel();
        let running = Self { id: job.id.clone(), progress: Arc::default(), ended, outcome: None };
        let (machine, progress) = (machine.clone(), running.progress.clone());
        std::thread::spawn(move || {
            let started = Instant::now();
            log!("job {} starts", job.id);
            let _ = end.send(match machine.perform(&job.task, &progress) {
                Ok(()) => {
                    log!("job {} is done after {:.1?}", job.id, started.elapsed());
                    Outcome::Done
                }
                Err(Failure { fault, message }) => {
                    log!("job {} has ended: {message}", job.id);
                    Outcome::Failed { fault, message }
                }
            });
        });
        running
    }

    /// Returns early when the job has ended.
    pub fn wait(&mut self, at_most: Duration) {
        self.outcome = self.outcome.take().or_else(|| self.ended.recv_timeout(at_most).ok());
    }

    pub fn report(&mut self) -> JobReport {
        self.wait(Duration::ZERO);
        JobReport {
            id: self.id.clone(),
            done_bytes: self.progress.done_bytes(),
            total_bytes: self.progress.total_bytes(),
            outcome: self.outcome.clone(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.progress.stop();
        self.wait(LONGEST_STOP);
    }
}
