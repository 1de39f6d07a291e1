use proptest::prelude::*;
use slipway_metal_protocol::Fault as AgentFault;

use super::*;

/// What the world does before a move.
#[derive(Clone, Copy, Debug)]
enum Luck {
    Good,
    BmcFails,
    NoBoot,
    JobFails,
    Silence,
    DiskHangs,
    Reboot,
}

struct Run {
    work: Option<Work>,
    is_dirty: bool,
    calls: Vec<Power>,
    jobs: Vec<String>,
}

/// Plays the work to its end. The machine starts with an agent from long ago, which only one without a BMC may use.
fn play(action: Action, has_bmc: bool, luck: impl IntoIterator<Item = Luck>) -> Run {
    let hour = Duration::from_hours(1);
    let boot = |at: Timestamp| Boot { booted_at: MicroTime(at), ip: String::new(), key_digest: at.to_string() };
    let mut seen = Seen { has_bmc, boot_timeout: hour, agent_timeout: hour, ..Seen::default() };
    let mut run = Run { work: None, is_dirty: action == Action::Clean, calls: Vec::new(), jobs: Vec::new() };
    let (mut switched_off, mut luck) = (None, luck.into_iter());
    seen.boot = Some(boot(seen.now));
    for _ in 0..200 {
        let luck = luck.next().unwrap_or(Luck::Good);
        (seen.now, seen.waited) = (seen.now + hour * 2, hour * 2);
        seen.goal = Some(Goal { action, instance_uid: None }).filter(|_| action == Action::Install || run.is_dirty);
        (seen.report, seen.silent_for, seen.stalled_for) = (None, Duration::ZERO, Duration::ZERO);
        if let Some(work) = run.work.as_ref().filter(|work| work.step == Step::Working) {
            let report = |outcome| Some(JobReport { id: job_id(work), done_bytes: 1, total_bytes: 1, outcome });
            match luck {
                Luck::JobFails => {
                    seen.report = report(Some(Outcome::Failed { fault: AgentFault::DiskFailed, message: "".into() }));
                }
                Luck::Silence => seen.silent_for = hour * 2,
                Luck::DiskHangs => (seen.report, seen.stalled_for) = (report(None), hour * 16),
                Luck::Reboot => seen.boot = Some(boot(seen.now)),
                _ => seen.report = report(Some(Outcome::Done)),
            }
        }
        let after = match next(run.work.as_ref(), &seen) {
            Move::Wait(Next::OnChange) => return run,
            Move::Wait(_) => continue,
            Move::Record(work) => work.unwrap(),
            Move::Power(power) => {
                run.calls.push(power);
                match (power, luck) {
                    (_, Luck::BmcFails | Luck::NoBoot) if power != Power::Off => {}
                    (Power::Off, Luck::BmcFails) => {}
                    (Power::Off, _) => switched_off = Some(seen.now),
                    _ => seen.boot = Some(boot(seen.now)),
                }
                let fault = Fault { reason: BMC_FAULT.into(), message: String::new() };
                let outcome = if matches!(luck, Luck::BmcFails) { Err(fault) } else { Ok(()) };
                after_power(run.work.as_ref().unwrap(), outcome, seen.now)
            }
        };
        if after.step == Step::Working {
            let boot = seen.boot.as_ref().unwrap();
            assert!(!has_bmc || switched_off.is_some_and(|off| boot.booted_at.0 >= off), "a stale agent got the job");
            run.jobs.push(job_id(&after));
        }
        let has_succeeded = seen.report.as_ref().is_some_and(|report| report.outcome == Some(Outcome::Done));
        let was_dirty = run.is_dirty;
        run.is_dirty = is_dirty_after(was_dirty, &after);
        assert!(run.is_dirty || !was_dirty || (action == Action::Clean && has_succeeded), "clean without a wipe");
        run.work = Some(after);
    }
    panic!("it never ends");
}

#[test]
fn an_install_boots_the_network_once_and_then_the_disk() {
    let run = play(Action::Install, true, []);
    assert_eq!(run.calls, [Power::Off, Power::FromNetwork { is_persistent: false }, Power::Off, Power::FromDisk]);
    assert_eq!((run.work.unwrap().step, run.is_dirty), (Step::Done, true));
}

#[test]
fn a_wipe_ends_with_the_machine_off() {
    let run = play(Action::Clean, true, []);
    assert_eq!((run.calls.last(), run.work.unwrap().step, run.is_dirty), (Some(&Power::Off), Step::Done, false));
}

#[test]
fn an_override_that_was_dropped_is_asked_for_as_a_lasting_one() {
    let run = play(Action::Install, true, [Luck::Good, Luck::Good, Luck::NoBoot]);
    assert_eq!((run.calls[3], run.work.unwrap().attempt), (Power::FromNetwork { is_persistent: true }, 2));
}

#[test]
fn a_dead_bmc_is_given_up_and_its_machine_stays_dirty() {
    let run = play(Action::Clean, true, [Luck::BmcFails; 100]);
    assert_eq!((run.calls, run.work.unwrap().step, run.is_dirty), (vec![Power::Off; 3], Step::Failed, true));
}

#[test]
fn a_disk_that_hangs_is_given_up() {
    let work = play(Action::Clean, true, [Luck::DiskHangs; 100]).work.unwrap();
    assert_eq!((work.step, work.fault.unwrap().reason.as_str()), (Step::Failed, "AgentStalled"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn whatever_happens_work_ends_after_a_few_jobs(
        action in prop::sample::select(&[Action::Install, Action::Clean][..]),
        has_bmc: bool,
        luck in prop::collection::vec(
            prop::sample::select(&[Luck::Good, Luck::BmcFails, Luck::NoBoot, Luck::JobFails, Luck::Silence, Luck::DiskHangs, Luck::Reboot][..]),
            0..40,
        ),
    ) {
        let mut run = play(action, has_bmc, luck);
        prop_assert!(matches!(run.work.unwrap().step, Step::Done | Step::Failed));
        prop_assert!(has_bmc || run.calls.is_empty());
        let count = run.jobs.len();
        run.jobs.dedup();
        prop_assert!(count == run.jobs.len() && count <= MOST_ATTEMPTS as usize);
        prop_assert!(action == Action::Clean || run.is_dirty == (count > 0));
    }
}
