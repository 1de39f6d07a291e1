//! The docs' links and manifests. Their commands are checked beside the command line.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use slipway_e2e::{eventually, host_or_skip, in_workspace};
use slipway_host::files::entries;

use crate::manifests::text;

fn files_under(dir: &Path, extension: &str) -> Vec<PathBuf> {
    let (dirs, files): (Vec<_>, Vec<_>) = entries(dir).unwrap().into_iter().partition(|path| path.is_dir());
    let own = files.into_iter().filter(|file| file.extension().is_some_and(|kind| kind == extension));
    own.chain(dirs.iter().flat_map(|dir| files_under(dir, extension))).collect()
}

fn pages() -> Vec<(PathBuf, String)> {
    let all = files_under(&in_workspace("docs"), "md").into_iter().chain([in_workspace("README.md")]);
    all.map(|page| (page.clone(), fs::read_to_string(page).unwrap())).collect()
}

fn anchors(page: &str) -> Vec<String> {
    let headings = page.lines().filter(|line| line.starts_with('#')).map(|line| line.trim_start_matches('#').trim());
    headings
        .map(|heading| heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-', ""))
        .collect()
}

#[test]
fn every_link_leads_somewhere_and_the_readme_to_every_page() {
    let (readme, mut broken) = (fs::read_to_string(in_workspace("README.md")).unwrap(), Vec::new());
    for (page, content) in pages() {
        let links = content.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists()
                || !(anchor.is_empty()
                    || anchors(&fs::read_to_string(&target).unwrap()).iter().any(|one| one == anchor))
            {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
        let name = page.file_name().unwrap().to_str().unwrap();
        assert!(name == "README.md" || readme.contains(&format!("(docs/{name})")), "the README does not list {name}");
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn every_manifest_in_the_docs_and_examples_is_accepted() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let (management, team) = (slipway.management(), slipway.create("team"));
    let of_management = management.run("get crds -o jsonpath={.items[*].spec.names.kind}");
    let examples = files_under(&in_workspace("examples"), "yaml")
        .into_iter()
        .map(|file| (file.clone(), fs::read_to_string(file).unwrap()));
    let blocks = pages().into_iter().flat_map(|(page, content)| {
        Vec::from_iter(
            content.split("```yaml\n").skip(1).map(|rest| (page.clone(), rest.split("```").next().unwrap().to_owned())),
        )
    });
    let (mut accepted, mut refused) = (0, Vec::new());
    for (source, yaml) in examples.chain(blocks) {
        let documents: Vec<Value> =
            serde_saphyr::from_multiple(&yaml).unwrap_or_else(|error| panic!("{source:?}: {error}"));
        for mut object in documents.into_iter().filter(|document| document["apiVersion"].is_string()) {
            object["metadata"].as_object_mut().map(|metadata| metadata.remove("namespace"));
            let server =
                if of_management.split(' ').any(|kind| kind == text(&object["kind"])) { &management } else { &team };
            let apply = || {
                server.attempt(
                    "apply --server-side --force-conflicts --dry-run=server -f -",
                    &[],
                    object.to_string().as_bytes(),
                )
            };
            match eventually("its kind is served", || {
                Some(apply()).filter(|outcome| !format!("{outcome:?}").contains("ensure CRDs")).ok_or(&object["kind"])
            }) {
                Ok(_) => accepted += 1,
                Err(complaint) => refused.push(format!("{}: {complaint}", source.display())),
            }
        }
    }
    assert!(refused.is_empty() && accepted > 20, "{accepted} are accepted, but not: {refused:#?}");
}
