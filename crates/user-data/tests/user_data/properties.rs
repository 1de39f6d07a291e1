use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use slipway_user_data::Format::{Al2, Al2023, Bottlerocket, Windows};
use slipway_user_data::{Eks, Node, for_eks, for_hosted, for_hosted_machine};

use crate::*;

/// Text made of what means something to one of the parsers.
fn awkward(most: usize) -> impl Strategy<Value = String> {
    let pieces = "'|\"|$HOME|`|\\|%|,|=|:| |\n|\n\n|\r|\t|#|[|]|{|é|’|😀|\u{85}|\u{7f}|\u{feff}|a|\
        \n--//|\n--//--\n|\n--//1|\n--b\n|\n--b--|Content-Type: text/plain|</powershell>|[settings]|\
        kubernetes|apiVersion: ";
    vec(select(Vec::from_iter(pieces.split('|'))), 0..most).prop_map(|pieces| pieces.concat())
}

/// Often a good name, and otherwise one with something awkward in the middle.
fn word() -> impl Strategy<Value = String> {
    prop_oneof![4 => "[a-z0-9][a-zA-Z0-9_.-]{0,6}[a-z0-9]", 1 => awkward(3).prop_map(|middle| format!("a{middle}z"))]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_script_stays_one_part(text in awkward(20)) {
        let own = format!("#!/bin/sh\n{text}");
        let results = [
            (for_eks(Al2, &eks(), &node(), Some(&own)), 2),
            (for_eks(Al2023, &eks(), &node(), Some(&own)), 2),
            (for_hosted(&hosted(), &node(), Some(&own)), 3),
        ];
        for (result, count) in results {
            let result = result.unwrap();
            prop_assert!(result.is_ascii());
            prop_assert_eq!((parts(&result).len(), &parts(&result)[0].1), (count, &own.replace('\r', "")));
        }
    }

    #[test]
    fn a_cloud_config_is_refused_or_keeps_all_that_it_says(text in awkward(6), layout in 0..3_usize) {
        let files = ["", "write_files:\n  - path: /own\n", "write_files: [{path: /own}]\n"][layout];
        let own = format!("#cloud-config\nruncmd:\n- a{}\n{files}", text.replace('\r', ""));
        if let Ok(merged) = for_hosted_machine(&hosted(), "a", &node(), Some(&own)) {
            let [own, merged] = [own, merged].map(|text| serde_saphyr::from_str::<Value>(&text).unwrap());
            prop_assert_eq!(&merged["runcmd"], &own["runcmd"]);
            let all = merged["write_files"].as_array().unwrap();
            prop_assert!(all.len() >= 9 && all.ends_with(own["write_files"].as_array().map_or(&[], Vec::as_slice)));
        }
    }

    #[test]
    fn names_are_refused_or_arrive_whole(name in word(), key in word(), value in word()) {
        let cluster = Eks { name: name.clone(), ..eks() };
        let taints = vec![taint(&value, &key, "NoSchedule")];
        let node = Node { labels: [(key.clone(), value.clone())].into(), taints, ..Node::default() };
        let is_plain = |one: char| one.is_ascii_alphanumeric() || "-_.".contains(one);
        let is_good = [&name, &key, &value].iter().all(|word| word.chars().all(is_plain));
        for format in [Al2, Al2023, Bottlerocket, Windows] {
            prop_assert_eq!(for_eks(format, &cluster, &node, None).is_ok(), is_good);
        }
        if is_good {
            let arguments = bootstrap_arguments(&for_eks(Al2, &cluster, &node, None).unwrap());
            let flags = format!(r#"--node-labels="{key}={value}" --register-with-taints="{value}={key}:NoSchedule""#);
            prop_assert_eq!((arguments.len(), &arguments[0], &arguments[8]), (9, &name, &flags));
        }
    }

    #[test]
    fn other_kubelet_settings_stay_text(text in awkward(20)) {
        let node = with_kubelet(json!({"podLogsDir": text}));
        prop_assert_eq!(&kubelet_file(&for_hosted(&hosted(), &node, None).unwrap())["podLogsDir"], &text);
        let config: Value = serde_json::from_str(&last_part(&for_eks(Al2023, &eks(), &node, None).unwrap())).unwrap();
        prop_assert_eq!(&config["spec"]["kubelet"]["config"]["podLogsDir"], &text);
    }

    #[test]
    fn toml_strings_stay_text(text in awkward(20)) {
        let own = toml::to_string(&json!({"settings": {"motd": text}})).unwrap();
        let all: Value = toml::from_str(&for_eks(Bottlerocket, &eks(), &node(), Some(&own)).unwrap()).unwrap();
        prop_assert_eq!(&all["settings"]["motd"], &text);
    }

    #[test]
    fn whatever_is_accepted_ends_with_our_part(is_mime: bool, text in awkward(12)) {
        let own = if is_mime { format!("Content-Type: multipart/mixed; boundary=b\n\n--b\n{text}") } else { text };
        for format in [Al2, Al2023] {
            if let Ok(result) = for_eks(format, &eks(), &node(), Some(&own)) {
                prop_assert_eq!(last_part(&result), last_part(&for_eks(format, &eks(), &node(), None).unwrap()));
            }
        }
        if let Ok(result) = for_eks(Windows, &eks(), &node(), Some(&own)) {
            prop_assert_eq!(result.matches("</powershell>").count(), 1);
        }
        if let Ok(result) = for_eks(Bottlerocket, &eks(), &node(), Some(&own)) {
            let all: Value = toml::from_str(&result).unwrap();
            prop_assert_eq!(&all["settings"]["kubernetes"]["cluster-name"], "shop");
        }
    }

    #[test]
    fn the_order_of_taints_does_not_matter(keys in Just(vec!["a", "b", "b", "c"]).prop_shuffle()) {
        let render = |keys: &[&str]| {
            let taints = keys.iter().map(|key| taint(key, "", "NoSchedule")).collect();
            for_hosted(&hosted(), &Node { taints, ..node() }, None).unwrap()
        };
        prop_assert_eq!(render(&keys), render(&["a", "b", "c"]));
    }
}
