//! The examples at the end of each command's help.

use clap::Command;

/// Each belongs to the commands that it names.
const EXAMPLES: &str = "\
slipway fetch --kubernetes 1.33
sudo slipway up --demo
sudo slipway up --detach --spares 1 --metrics-address 127.0.0.1:9464
slipway down --purge
slipway run --kubeconfig management.yaml --log-format json
slipway create team-a
slipway create ci-42 --if-not-exists --ttl 2h --limits cpu=8,memory=16Gi
slipway create prod --attach prod.kubeconfig
slipway delete ci-42 --ignore-not-found
slipway upgrade team-a --version 1.34
slipway sleep team-a
slipway wake team-a --no-wait
slipway backup team-a --to team-a.backup --passphrase-file passphrase.txt
slipway restore team-a --from team-a.backup --replace
slipway clone team-a experiment
slipway list --workspace root:shop -o json
slipway describe team-a
slipway kubeconfig team-a --merge
slipway kubectl --cluster team-a -- get pods
slipway console
slipway console --listen 127.0.0.1:8400 --no-open
slipway usage --by workspace
slipway usage --from 2027-01-01 --to 2027-03-31 -o csv
sudo slipway doctor
slipway plan -f examples/web.yaml --catalog examples/catalog.csv
slipway plan --context prod --aws
slipway convert -f provisioner.yaml --role nodes
slipway catalog --aws --region eu-west-1
slipway cloud-controller --cloud-provider=nutanix --cloud-config=nutanix.json
slipway workspace create root:shop --group shop --quota clusters=5,cpu=64
slipway workspace list
slipway workspace kubeconfig root:shop --user ci --group shop
slipway workspace delete root:shop --with-clusters
slipway site add eu-1 --from eu-1.kubeconfig --label region=eu
slipway site list
slipway site cordon eu-1
slipway site uncordon eu-1
slipway site drain eu-1
slipway site remove eu-1
docker save app:dev | slipway image load team-a -
slipway metal boot-image
sudo slipway metal node-image --kubernetes 1.34
slipway completions bash > ~/.local/share/bash-completion/completions/slipway
slipway completions fish > ~/.config/fish/completions/slipway.fish";

const FIRST_STEPS: &str = "\
To begin:
  sudo slipway up --detach
  slipway create team-a
  slipway console";

pub fn add(all: Command) -> Command {
    all.after_help(FIRST_STEPS).mut_subcommands(|command| add_to(command, "slipway"))
}

fn add_to(command: Command, parent: &str) -> Command {
    let path = format!("{parent} {}", command.get_name());
    let own = EXAMPLES.lines().filter(|line| format!("{line} ").contains(&format!("{path} ")));
    let help = own.fold("Examples:".to_owned(), |help, line| format!("{help}\n  {line}"));
    command.after_help(help).mut_subcommands(|below| add_to(below, &path))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use clap::CommandFactory;

    use super::*;
    use crate::cli::Cli;

    /// Each call of Slipway in some lines of shell.
    fn calls(script: &str) -> Vec<Vec<String>> {
        let script = script.replace("\\\n", " ").replace("\"$(which slipway)\"", "slipway").replace("$JOB", "1");
        let lines = script.lines().filter_map(shlex::split);
        let commands = lines.flat_map(|words| {
            Vec::from_iter(words.split(|word| ["|", "&&", ">"].contains(&&**word)).map(<[_]>::to_vec))
        });
        let plain = commands
            .map(|words| Vec::from_iter(words.into_iter().skip_while(|word| word == "sudo" || word.contains('='))));
        plain.filter(|words| words.first().is_some_and(|program| program == "slipway")).collect()
    }

    fn assert_usable(source: &str, script: &str) -> usize {
        let all = calls(script);
        for call in &all {
            let parsed = Cli::command().try_get_matches_from(call);
            assert!(parsed.is_ok(), "{source}: {call:?}: {}", parsed.unwrap_err());
        }
        all.len()
    }

    #[test]
    fn every_command_has_an_example_that_parses() {
        assert_eq!(
            assert_usable("the help", EXAMPLES) + assert_usable("the help", FIRST_STEPS),
            EXAMPLES.lines().count() + 3
        );
        let all = add(Cli::command());
        for command in all.get_subcommands().flat_map(|command| command.get_subcommands().chain([command])) {
            assert!(
                command.is_hide_set() || command.get_after_help().unwrap().to_string().contains("slipway"),
                "{command}"
            );
        }
    }

    #[test]
    fn the_commands_in_the_docs_parse_and_their_reference_names_every_command_and_flag() {
        let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
        let mut pages = slipway_host::files::entries(&top.join("docs")).unwrap();
        pages.retain(|page| page.extension().is_some_and(|kind| kind == "md"));
        let (mut count, mut everything) = (0, String::new());
        for page in pages.into_iter().chain([top.join("README.md")]) {
            let text = std::fs::read_to_string(&page).unwrap();
            let scripts = text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
            count += scripts.map(|script| assert_usable(&page.to_string_lossy(), script)).sum::<usize>();
            everything += &text;
        }
        assert!(count > 50, "{count}");
        let (reference, all) = (std::fs::read_to_string(top.join("docs/commands.md")).unwrap(), Cli::command());
        for command in all.get_subcommands().filter(|command| !command.is_hide_set()) {
            assert!(reference.contains(&format!("| `{}", command.get_name())), "{command}");
            let flags = command.get_subcommands().chain([command]).flat_map(Command::get_arguments);
            for flag in flags
                .filter(|flag| !flag.is_hide_set() && flag.get_short().is_none())
                .filter_map(|flag| flag.get_long())
            {
                assert!(everything.contains(&format!("--{flag}")), "{command} --{flag}");
            }
        }
    }
}
