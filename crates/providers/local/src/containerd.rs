//! containerd's configuration.

use std::net::SocketAddrV4;

use slipway_host::Mount;
use slipway_programs::PAUSE_IMAGE;

const UNUSED_PLUGINS: [&str; 5] = [
    "internal.v1.opt",
    "snapshotter.v1.aufs",
    "snapshotter.v1.btrfs",
    "snapshotter.v1.devmapper",
    "snapshotter.v1.zfs",
];
const CRI: &str = r#"plugins."io.containerd.grpc.v1.cri""#;
const HOSTS_DIR: &str = "/etc/containerd/certs.d";
/// The first version that reads `_default` there. The older way to name one mirror for all is on its way out.
const HAS_DEFAULT_HOST: (u32, u32) = (1, 7);

/// `registry` is where every image is pulled from, with the version of containerd that must be told so.
pub fn settings(registry: Option<(SocketAddrV4, (u32, u32))>, cni_template: Option<&str>) -> Vec<Mount> {
    let mut config = format!(
        r#"version = 2
disabled_plugins = {:?}
[debug]
level = "warn"
[{CRI}]
sandbox_image = "{PAUSE_IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
"#,
        UNUSED_PLUGINS.map(|plugin| format!("io.containerd.{plugin}"))
    );
    config.extend(cni_template.map(|path| format!("[{CRI}.cni]\nconf_template = \"{path}\"\n")));
    let mut files = Vec::new();
    match registry {
        Some((address, version)) if version >= HAS_DEFAULT_HOST => {
            config += &format!("[{CRI}.registry]\nconfig_path = \"{HOSTS_DIR}\"\n");
            let content = format!("server = \"http://{address}\"\n[host]\n");
            files.push(Mount::File { at: format!("{HOSTS_DIR}/_default/hosts.toml").into(), content });
        }
        Some((address, _)) => config += &format!("[{CRI}.registry.mirrors.\"*\"]\nendpoint = [\"http://{address}\"]\n"),
        None => {}
    }
    files.push(Mount::File { at: "/etc/containerd/config.toml".into(), content: config });
    files
}
