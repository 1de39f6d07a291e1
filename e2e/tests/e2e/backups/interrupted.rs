//! Restores that are cut short, over another cluster, and of a whole installation.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;
use slipway_e2e::{host_or_skip, until};

use super::{note, notes, with_file};

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_restore_that_is_killed_leaves_the_old_state_or_the_new_and_an_installation_comes_back_whole() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let (team, file) = (slipway.create("team"), slipway.path("team.backup"));
    note(&team, "backed-up");
    let (id, new) = (slipway.id_of("team"), notes(&team));
    slipway.run("sleep team");
    with_file(&slipway, "backup team --to", &file).unwrap();
    assert_eq!(slipway.json("describe team")["cluster"]["status"]["phase"], "Asleep");

    for (is_handed_over, pause) in [(false, 150), (true, 0), (true, 700), (true, 1600)] {
        team.run("delete configmaps -l notes");
        note(&team, "old");
        let old = notes(&team);
        let mut restore = slipway.command("restore team --replace --no-wait --from").arg(&file).spawn().unwrap();
        assert!(!is_handed_over || restore.wait().unwrap().success());
        sleep(Duration::from_millis(pause));
        slipway.signal(Signal::KILL);
        restore.wait().unwrap();
        slipway.up();
        slipway.run("wake team");
        let now = notes(&team);
        assert!(now == new || (now == old && !is_handed_over), "{now:?} after {pause} ms");
    }

    slipway.run("delete team");
    slipway.run("create team --asleep");
    with_file(&slipway, "restore team --replace --from", &file).unwrap();
    assert_eq!((slipway.id_of("team"), notes(&team)), (id.clone(), new.clone()));

    let (management, whole) = (slipway.management(), slipway.path("whole.backup"));
    with_file(&slipway, "backup --to", &whole).unwrap();
    slipway.run("down");
    slipway.reap();
    assert!(with_file(&slipway, "restore --from", &whole).unwrap_err().1.contains("has data of its own"));
    slipway.run("down --purge");
    with_file(&slipway, "restore --from", &whole).unwrap();
    slipway.up();
    assert_eq!((management.names("clusters"), management.names("tcp -A")), (vec!["team".to_owned()], vec![id]));
    until("the cluster answers", || team.try_run("get namespaces"), Result::is_ok).unwrap();
    assert_eq!(notes(&team), new);
}
