use std::collections::BTreeMap;
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::Deserialize;
use serde_json::{Value, json};
use slipway_manifests::{MAX_OBJECT_BYTES, Manifest};

fn read_path(path: &Path) -> Result<Vec<Manifest>, String> {
    let manifests = slipway_manifests::read(&[path.to_owned()]).expect("a thread");
    manifests.collect::<Result<_, _>>().map_err(|error| error.to_string())
}

fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<Manifest>, String> {
    let directory = tempfile::tempdir().expect("a directory");
    let path = directory.path().join("input");
    std::fs::write(&path, bytes).expect("room for the input");
    read_path(&path)
}

fn objects(bytes: impl AsRef<[u8]>) -> Result<Vec<Value>, String> {
    Ok(read(bytes)?.into_iter().map(|manifest| manifest.object).collect())
}

fn pod(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}})
}

#[test]
fn every_way_to_write_two_pods_gives_the_same_objects() {
    let (a, b) = (pod("a"), pod("b"));
    let bare = json!([{"metadata": {"name": "a"}}, {"metadata": {"name": "b"}}]);
    let yaml = "---\n# Nothing.\n---\napiVersion: v1\nkind: Pod\nmetadata: {name: a}\n---\n---\n\
                {apiVersion: v1, kind: Pod, metadata: {name: b}}\n---\n";
    for text in [
        yaml.to_owned(),
        format!("\u{feff}{}", yaml.replace('\n', "\r\n")),
        format!("{a}{b}"),
        format!("\u{feff}\n{a:#}\r\n{b:#}\n"),
        format!("{a}\n---\n{b}\n"),
        format!("[{a}, {b}]"),
        format!("apiVersion: v1\nitems:\n- {a}\n- {b}\nkind: List\n---\nkind: List\nitems:\n"),
        format!("kind: PodList\napiVersion: v1\nitems: {bare}"),
        format!(r#"{{"apiVersion": "v1", "items": {bare}, "kind": "PodList"}}"#),
        format!("kind: List\nitems:\n- {{kind: PodList, apiVersion: v1, items: {bare}}}"),
        "items:\n- &a {apiVersion: v1, kind: Pod, metadata: {name: a}}\n- {<<: *a, metadata: {name: b}}".to_owned(),
    ] {
        assert_eq!(objects(&text), Ok(vec![a.clone(), b.clone()]), "{text}");
        let utf16 = format!("\u{feff}{}", text.trim_start_matches('\u{feff}'));
        let utf16: Vec<u8> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(objects(utf16), Ok(vec![a.clone(), b.clone()]), "{text} in UTF-16");
    }
}

#[test]
fn scalars_are_read_as_kubectl_reads_them() {
    let found =
        objects("apiVersion: v1\nkind: X\nitems: [0644, 0.5, 3.0, 129e6, 500m, '7', yes]\ndata: {80: a, on: b}");
    let found = &found.unwrap()[0];
    assert_eq!(found["items"], json!([420, 0.5, 3, 129_000_000, "500m", "7", true]));
    assert_eq!(found["data"], json!({"80": "a", "on": "b"}));
}

#[test]
fn a_directory_is_read_in_order_without_hidden_and_other_files() {
    let directory = tempfile::tempdir().unwrap();
    assert!(read_path(directory.path()).unwrap_err().contains("no .yaml"));
    for name in ["b/c.JSON", "a.yml", "README.md", ".git/d.yaml", "e.yaml"] {
        let path = directory.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, pod(name).to_string()).unwrap();
    }
    let found = read_path(directory.path()).unwrap();
    assert_eq!(found.iter().filter_map(Manifest::name).collect::<Vec<_>>(), ["a.yml", "b/c.JSON", "e.yaml"]);
}

#[test]
fn a_fault_is_named_with_its_place() {
    let a = pod("a");
    let wide = format!("a: &a [{}]\nb: [{}]", "1,".repeat(1000), "*a,".repeat(1000));
    for (text, message) in [
        (format!("{a}\n---\nmetadata: {{}}"), "input: document 2: it has no kind"),
        (format!("kind: List\nitems: [{a}, {{kind: Pod}}]"), "document 1, items[1]: it has no apiVersion"),
        (format!("{a}\n{a}\n{{\"a\": ]"), "input: line 3: expected value"),
        (format!("{a}\n---\nkind: a\nkind: b"), "line 4"),
        (r#"{"kind": "a", "kind": "b"}"#.to_owned(), "\"kind\" is given twice"),
        ("name,cpu\nweb,2".to_owned(), "it is plain text"),
        (format!("a: {}{}", "[".repeat(200), "]".repeat(200)), "100 deep"),
        (format!("{{\"a\": {}", "[".repeat(200)), "100 deep"),
        (format!("{{\"a\": \"{}", "x".repeat(MAX_OBJECT_BYTES)), "larger than 8 MiB"),
        (wide, "more than 250000 values"),
    ] {
        let error = read(&text).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn parsing_names_the_object_and_the_field() {
    #[derive(Debug, Deserialize)]
    struct Labelled {
        labels: Vec<BTreeMap<String, String>>,
    }
    let manifest = |labels: &str| read(format!("{{apiVersion: v1, kind: X, metadata: {{name: a}}, labels: {labels}}}"));
    let mut unknown = Vec::new();
    let good: Labelled = manifest("[{a: b}]").unwrap()[0].parse(&mut |field| unknown.push(field)).unwrap();
    assert_eq!(good.labels[0]["a"], "b");
    assert_eq!(unknown, ["apiVersion", "kind", "metadata"]);
    let error = manifest("[{a: 1}]").unwrap()[0].parse::<Labelled>(&mut drop).unwrap_err().to_string();
    assert!(
        error.ends_with("X a: labels[0].a: invalid type: integer `1`, expected a string; put it in quotes"),
        "{error}"
    );
}

#[test]
fn a_stream_may_have_thousands_of_documents() {
    assert_eq!(read(format!("---\n{}\n", pod("a")).repeat(3000)).unwrap().len(), 3000);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn names_survive_both_syntaxes(names in prop::collection::vec("[ -~é\n]{0,12}", 0..4)) {
        let pods: Vec<Value> = names.iter().map(|name| pod(name)).collect();
        let list = json!({"kind": "List", "items": pods});
        prop_assert_eq!(objects(list.to_string()), Ok(pods.clone()));
        prop_assert_eq!(objects(serde_saphyr::to_string(&list).unwrap()), Ok(pods));
    }

    #[test]
    fn any_text_gives_typed_objects_or_names_its_file(
        text in r#"(kind: List|kind: a|apiVersion: v1|items:|- |\n|\n|---|[\[\]{}",: &*a])*"#
    ) {
        match read(text) {
            Ok(found) => prop_assert!(found.iter().all(|one| !one.kind().is_empty() && !one.api_version().is_empty())),
            Err(error) => prop_assert!(error.contains("input: ")),
        }
    }
}
