use serde_json::{Value, json};
use slipway_user_data::{Eks, Format, Node, for_eks, for_hosted};

use crate::*;

const SCRIPT: &str = "text/x-shellscript";
const NODE_CONFIG: &str = "application/node.eks.aws";
const FLAGS: &str = "--node-labels=\"node.kubernetes.io/pool=a,team=web\" \
    --register-with-taints=\"gpu:NoExecute,gpu=yes:NoSchedule\" --cpu-cfs-quota=false \
    --eviction-hard=\"memory.available<5%,nodefs.available<1Gi\" --image-gc-high-threshold=80 \
    --kube-reserved=\"cpu=1\" --max-pods=29";

#[test]
fn al2_calls_the_bootstrap_script_after_the_users_own() {
    let own = "\u{feff}\r\n#!/bin/sh\r\necho one\r\n";
    let text = for_eks(Format::Al2, &eks(), &Node { raid0: true, ..node() }, Some(own)).unwrap();
    assert!(text.starts_with("MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"//\"\n"), "{text}");
    assert_eq!(parts(&text)[0], (SCRIPT.to_owned(), "#!/bin/sh\necho one\n".to_owned()));
    let plain = "shop --apiserver-endpoint https://shop.example --b64-cluster-ca Y2E= --dns-cluster-ip 10.100.0.10 \
        --use-max-pods false --kubelet-extra-args";
    let expected = Vec::from_iter(plain.split(' ').chain([FLAGS, "--local-disks", "raid0"]));
    assert_eq!(bootstrap_arguments(&text), expected);
}

#[test]
fn al2_takes_its_address_family_from_the_dns_address() {
    let tail = |range: Option<&str>, settings| {
        let cluster = Eks { service_range: range.map(str::to_owned), ..eks() };
        bootstrap_arguments(&for_eks(Format::Al2, &cluster, &with_kubelet(settings), None).unwrap())[5..].join(" ")
    };
    assert_eq!(tail(None, json!({})), "");
    assert_eq!(tail(Some("fd00::/108"), json!({})), "--ip-family ipv6 --dns-cluster-ip fd00::a");
    assert_eq!(tail(Some("fd00::/108"), json!({"clusterDNS": ["10.0.0.2"]})), "--dns-cluster-ip 10.0.0.2");
}

#[test]
fn the_users_parts_keep_their_order_headers_and_encoding() {
    let own = "Content-Type: multipart/mixed;\n boundary=k\n\npreamble\n\
        --k\nContent-Type: text/cloud-boothook\nContent-Disposition: attachment; filename=\"a\"\n\nrun \\\n--keep\n\
        --k \nContent-Type: text/x-shellscript\nContent-Transfer-Encoding: base64\n\nZWNobw==\n\
        --k\n";
    let text = for_eks(Format::Al2, &eks(), &node(), Some(own)).unwrap();
    let expected = [("text/cloud-boothook", "run \\\n--keep"), (SCRIPT, "echo")];
    assert_eq!(parts(&text)[..2], expected.map(|(kind, body)| (kind.to_owned(), body.to_owned())));
    assert_eq!(parts(&text).len(), 3);
    assert!(text.contains("\nContent-Disposition: attachment; filename=\"a\"\n"), "{text}");
}

#[test]
fn al2023_ends_with_a_node_config() {
    let mut node = Node { raid0: true, ..node() };
    node.kubelet.insert("registryPullQPS".to_owned(), json!(20));
    let config: Value =
        serde_saphyr::from_str(&last_part(&for_eks(Format::Al2023, &eks(), &node, None).unwrap())).unwrap();
    let spec = json!({
        "cluster": {
            "name": "shop",
            "apiServerEndpoint": "https://shop.example",
            "certificateAuthority": "Y2E=",
            "cidr": "10.100.0.0/16",
        },
        "instance": {"localStorage": {"strategy": "RAID0"}},
        "kubelet": {
            "flags": ["--node-labels=node.kubernetes.io/pool=a,team=web"],
            "config": {
                "maxPods": 29,
                "cpuCFSQuota": false,
                "imageGCHighThresholdPercent": 80,
                "evictionHard": {"memory.available": "5%", "nodefs.available": "1Gi"},
                "kubeReserved": {"cpu": "1"},
                "registryPullQPS": 20,
                "registerWithTaints": [
                    {"key": "gpu", "effect": "NoExecute"},
                    {"key": "gpu", "value": "yes", "effect": "NoSchedule"},
                ],
            },
        },
    });
    assert_eq!(config, json!({"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec}));
}

#[test]
fn al2023_tells_a_node_config_from_a_script() {
    for (own, kind) in [
        ("---\napiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\n", NODE_CONFIG),
        (r#"{"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig"}"#, NODE_CONFIG),
        ("echo hello", SCRIPT),
        ("# nothing yet", SCRIPT),
        ("#!/bin/sh\necho state: good", SCRIPT),
        ("#cloud-config\nruncmd: [date]", "text/cloud-config"),
    ] {
        let parts = parts(&for_eks(Format::Al2023, &eks(), &node(), Some(own)).unwrap());
        assert_eq!((&parts[0], parts[1].0.as_str()), (&(kind.to_owned(), own.to_owned()), NODE_CONFIG));
    }
}

#[test]
fn bottlerocket_merges_labels_and_replaces_taints() {
    let own = "\u{feff}[settings]\r\nmotd = 'hi'\r\n[settings.kubernetes]\r\ncluster-name = 'old'\r\n\
        kube-api-qps = 30\r\nnode-labels = {team = 'old', own = 'kept'}\r\nnode-taints = {old = ['a:NoSchedule']}\r\n";
    let mut node = Node { raid0: true, ..node() };
    node.kubelet.extend([("podsPerCore".to_owned(), json!(2)), ("clusterDNS".to_owned(), json!(["10.0.0.2"]))]);
    let all: Value = toml::from_str(&for_eks(Format::Bottlerocket, &eks(), &node, Some(own)).unwrap()).unwrap();
    let kubernetes = json!({
        "cluster-name": "shop",
        "api-server": "https://shop.example",
        "cluster-certificate": "Y2E=",
        "cluster-dns-ip": "10.0.0.2",
        "kube-api-qps": 30,
        "max-pods": 29,
        "cpu-cfs-quota-enforced": false,
        "image-gc-high-threshold-percent": "80",
        "eviction-hard": {"memory.available": "5%", "nodefs.available": "1Gi"},
        "kube-reserved": {"cpu": "1"},
        "node-labels": {"team": "web", "own": "kept", "node.kubernetes.io/pool": "a"},
        "node-taints": {"gpu": [":NoExecute", "yes:NoSchedule"]},
    });
    assert_eq!((&all["settings"]["kubernetes"], &all["settings"]["motd"]), (&kubernetes, &json!("hi")));
    let command = &all["settings"]["bootstrap-commands"]["000-mount-instance-storage"];
    assert_eq!(command["commands"][0], json!(["apiclient", "ephemeral-storage", "init"]));
}

#[test]
fn windows_has_one_block() {
    let expected = format!(
        "<powershell>\nGet-Date `\n\n& \"$env:ProgramFiles\\Amazon\\EKS\\Start-EKSBootstrap.ps1\" \
        -EKSClusterName 'shop' -APIServerEndpoint 'https://shop.example' -Base64ClusterCA 'Y2E=' \
        -KubeletExtraArgs '{FLAGS}' -DNSClusterIP '10.100.0.10'\n</powershell>\n"
    );
    assert_eq!(for_eks(Format::Windows, &eks(), &node(), Some("Get-Date `\r\n")), Ok(expected));
}

#[test]
fn custom_is_untouched() {
    let own = "\u{feff}\r\nMIME-Version: broken";
    assert_eq!(for_eks(Format::Custom, &eks(), &node(), Some(own)).unwrap(), own);
    assert_eq!(for_eks(Format::Custom, &eks(), &node(), None).unwrap(), "");
}

#[test]
fn hosted_keeps_the_token_in_one_private_file() {
    let text = for_hosted(&hosted(), &node(), None).unwrap();
    let (mode, kubeconfig) = written(&text, "/etc/kubernetes/bootstrap-kubelet.conf");
    assert_eq!((mode.as_str(), kubeconfig.contains(TOKEN), text.matches(TOKEN).count()), ("0600", true, 1));
    assert_eq!(written(&text, "/etc/kubernetes/pki/ca.crt").1, hosted().authority_pem);
    assert!(!format!("{:?}", hosted()).contains(TOKEN));
    assert!(text.len() < 5_500, "{} bytes leave the user less than the docs say", text.len());
}

#[test]
fn a_hosted_class_may_choose_its_own_dns() {
    let dns =
        |settings| kubelet_file(&for_hosted(&hosted(), &with_kubelet(settings), None).unwrap())["clusterDNS"].take();
    assert_eq!(dns(json!({})), json!(["10.96.0.10"]));
    assert_eq!(dns(json!({"clusterDNS": ["10.0.0.2", "10.0.0.3"]})), json!(["10.0.0.2", "10.0.0.3"]));
}

#[test]
fn karpenters_examples_merge() {
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/data/karpenter/examples");
    if !std::path::Path::new(examples).exists() {
        return eprintln!("skipped: there is no {examples}");
    }
    let files = walkdir::WalkDir::new(examples).into_iter().map(|entry| entry.unwrap().into_path());
    let texts = files.filter(|path| path.is_file()).map(|path| std::fs::read_to_string(path).unwrap());
    let (mut present, mut merged) = (0, 0);
    for text in texts.filter(|text| text.contains(" userData:")) {
        present += text.matches(" userData:").count();
        for object in serde_saphyr::from_multiple::<Value>(&text).unwrap() {
            let spec = &object["spec"];
            let Some(own) = spec["userData"].as_str() else { continue };
            let family = spec["amiFamily"].as_str().or(spec["amiSelectorTerms"][0]["alias"].as_str()).unwrap_or("AL2");
            let format = match family.to_lowercase().split('@').next().unwrap() {
                "al2" | "ubuntu" => Format::Al2,
                "al2023" => Format::Al2023,
                "bottlerocket" => Format::Bottlerocket,
                "windows2022" => Format::Windows,
                "custom" => Format::Custom,
                other => panic!("no format for {other}"),
            };
            let mut results = vec![for_eks(format, &eks(), &Node::default(), Some(own)).unwrap()];
            if own.starts_with("MIME") {
                results.push(for_hosted(&hosted(), &node(), Some(own)).unwrap());
            }
            for line in own.lines().filter(|line| !line.starts_with("--") && !line.contains("boundary=")) {
                assert!(results.iter().all(|result| result.contains(line)), "{line:?} is lost: {results:?}");
            }
            merged += 1;
        }
    }
    assert!(merged > 0 && merged == present, "{merged} of {present}");
}
