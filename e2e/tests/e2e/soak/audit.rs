//! What must hold once the faults have stopped. Machines are counted where they really are, and not only in the records.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::Value;
use slipway_e2e::api::Api;
use slipway_e2e::{http_get, within};

use super::tenants::{Diary, Kind, Tenant};
use super::{World, faults};
use crate::leftovers::Footprint;
use crate::manifests::text;

/// An instance whose launch was never answered is looked for once a minute.
const PATIENCE: Duration = Duration::from_mins(6);
const OWN: &str = "/apis/slipway.dev/v1alpha1";
const PLANES: &str = "/apis/kamaji.clastix.io/v1alpha1/tenantcontrolplanes";

fn same<T: Debug + PartialEq>(what: &str, found: T, wanted: T) -> Result<(), String> {
    if found == wanted { Ok(()) } else { Err(format!("{what}: {found:?}, and not {wanted:?}")) }
}

/// In order, and with any that is there twice.
fn all<'a>(objects: impl IntoIterator<Item = &'a Value>, pointer: &str) -> Vec<String> {
    let mut values =
        Vec::from_iter(objects.into_iter().map(|one| text(one.pointer(pointer).unwrap_or(&Value::Null)).to_owned()));
    values.sort();
    values
}

/// Returns how long it took until every wish was fulfilled. The clusters that sleep are then woken, to be read.
pub fn settle(world: &mut World, tenants: &mut [Tenant], diary: &Diary) -> Duration {
    let began = Instant::now();
    let mut wait = |tenants: &mut [Tenant]| {
        within(PATIENCE, "everything settles", || {
            faults::restart_what_has_ended(world);
            let outcome = audit(world, tenants, diary);
            outcome.inspect_err(|_| std::thread::sleep(Duration::from_secs(1))).map_err(|cause| {
                match began.elapsed() > PATIENCE {
                    true => format!(
                        "{cause}\n{}",
                        String::from_utf8_lossy(&world.hub.command("doctor").output().unwrap().stdout)
                    ),
                    false => cause,
                }
            })
        });
    };
    wait(tenants);
    let took = began.elapsed();
    tenants.iter_mut().filter(|tenant| tenant.is_to_sleep).for_each(|tenant| tenant.set_sleep(false));
    wait(tenants);
    took
}

fn audit(world: &World, tenants: &mut [Tenant], diary: &Diary) -> Result<(), String> {
    let management = &world.management;
    Vec::from_iter(tenants.iter_mut().map(|tenant| tenant.pursue(management)))
        .into_iter()
        .collect::<Result<(), _>>()?;
    diary.verify(management)?;
    let (clusters, machines) =
        (management.list(&format!("{OWN}/clusters"))?, management.list(&format!("{OWN}/machines"))?);
    let [remote_machines, remote_planes] = ["machines", "tcp"].map(|kind| {
        let listed = world.site.there(|site| site.attempt(&format!("kubectl -- get {kind} -A -o json")));
        listed
            .map(|list| serde_json::from_str::<Value>(&list).unwrap()["items"].as_array().unwrap().clone())
            .map_err(|(_, said)| said)
    });
    let machines = [machines, remote_machines?].concat();
    let mut living = Vec::from_iter(tenants.iter_mut().filter(|tenant| !tenant.is_retired));
    living.sort_by_key(|tenant| tenant.name());
    let names = all(&clusters, "/metadata/name");
    assert!(
        living.iter().all(|tenant| names.contains(&tenant.name()) || !tenant.is_created),
        "a Cluster is lost: {names:?}"
    );
    same("Clusters", names, living.iter().map(|tenant| tenant.name()).collect())?;

    for tenant in &mut living {
        let cluster = clusters.iter().find(|cluster| cluster["metadata"]["name"] == tenant.name()).unwrap();
        audit_cluster(tenant, &cluster["status"], &machines).map_err(|cause| format!("{}: {cause}", tenant.name()))?;
    }
    let at = |site: &'static str| clusters.iter().filter(move |cluster| cluster["status"]["site"] == site);
    same("control planes", all(&management.list(PLANES)?, "/metadata/name"), all(at("local"), "/status/id"))?;
    same("the Site's Clusters", world.site.clusters(), all(at("east"), "/metadata/name"))?;
    same("its control planes", all(&remote_planes?, "/metadata/name"), all(at("east"), "/status/id"))?;
    let rate = |uid: &Value, machines: &Value| {
        machines
            .as_u64()
            .filter(|count| *count > 0)
            .map(|count| (text(uid).split('.').next().unwrap().to_owned(), count))
    };
    let usages = management.list(&format!("{OWN}/usages"))?;
    same(
        "what is being charged",
        BTreeSet::from_iter(
            usages.iter().filter_map(|one| rate(&one["metadata"]["name"], &one["spec"]["rate"]["machines"])),
        ),
        clusters.iter().filter_map(|one| rate(&one["metadata"]["uid"], &one["status"]["machines"])).collect(),
    )?;
    let counted = clusters.iter().map(|cluster| cluster["status"]["machines"].as_u64().unwrap_or(0) as usize).sum();
    same("Machines", machines.len(), counted)?;

    let of = |provider: &'static str| machines.iter().filter(move |machine| machine["spec"]["provider"] == provider);
    let on_disk = slipway_host::files::names(&world.hub.state_dir().join("machines")).unwrap();
    same("local machines", on_disk, all(of("local"), "/metadata/name"))?;
    let ids = all(of("ec2"), "/status/providerID").into_iter().map(|id| id.rsplit('/').next().unwrap().to_owned());
    same("instances", BTreeSet::from_iter(all(&world.account.instances(), "/InstanceId")), ids.collect())?;
    let processes = Footprint::of(&world.hub).processes;
    let awake = at("local").filter(|cluster| cluster["status"]["phase"] == "Ready").count();
    let running =
        ["etcd", "kube-apiserver", "kubelet"].map(|name| processes.iter().filter(|(_, own)| own == name).count());
    same("etcds, API servers and kubelets", running, [1, 1 + awake, of("local").count()])?;

    let pools = management.list(&format!("{OWN}/addresspools"))?;
    let allocated = all(pools[0]["status"]["allocations"].as_array().into_iter().flatten(), "/address");
    match living.iter().find(|tenant| tenant.kind == Kind::Local && tenant.is_to_sleep && tenant.address.is_none()) {
        // Its Service may or may not have had its address when it fell asleep.
        Some(_) => same("addresses", allocated.len().max(1), 1),
        None => same("addresses", allocated, living.iter().filter_map(|tenant| tenant.address.clone()).collect()),
    }
}

fn audit_cluster(tenant: &mut Tenant, status: &Value, machines: &[Value]) -> Result<(), String> {
    let (phase, nodes) = if tenant.is_to_sleep { ("Asleep", 0) } else { ("Ready", tenant.nodes) };
    if tenant.is_to_sleep && status["phase"] == "Ready" {
        // A request that was still on its way has woken it, as it should.
        tenant.set_sleep(true);
    }
    same(&format!("its phase ({})", status["conditions"]), text(&status["phase"]), phase)?;
    same("its machines", status["machines"].as_u64().unwrap_or(0), nodes as u64)?;
    let Some(api) = tenant.api.clone().filter(|_| !tenant.is_to_sleep) else { return Ok(()) };
    tenant.diary.verify(&api)?;
    tenant.verified_now = tenant.diary.acknowledged();

    let (claims, own) = (
        api.list("/apis/karpenter.sh/v1/nodeclaims")?,
        machines.iter().filter(|one| one["spec"]["clusterID"] == status["id"]),
    );
    same("its NodeClaims", claims.len(), nodes)?;
    same("its Machines", all(own.clone(), "/status/providerID"), all(&claims, "/status/providerID"))?;
    if [Kind::Local, Kind::Ec2].contains(&tenant.kind) {
        let addresses = all(own, "/status/addresses/0").into_iter().filter(|address| !address.is_empty());
        same("their addresses", BTreeSet::from_iter(addresses).len(), nodes)?;
    }
    if tenant.kind != Kind::Ec2 {
        same("its Nodes", all(&api.list("/api/v1/nodes")?, "/spec/providerID"), all(&claims, "/status/providerID"))?;
        let web = api.list("/apis/apps/v1/namespaces/default/deployments")?;
        same("its ready pods", web[0]["status"]["readyReplicas"].as_u64().unwrap_or(0), nodes as u64)?;
    }
    if tenant.kind == Kind::Local { audit_balancer(tenant, &api) } else { Ok(()) }
}

fn audit_balancer(tenant: &mut Tenant, api: &Api) -> Result<(), String> {
    let service = api.list("/api/v1/namespaces/default/services?fieldSelector=metadata.name=web")?.remove(0);
    let address = service["status"]["loadBalancer"]["ingress"][0]["ip"].as_str().ok_or("its Service has no address")?;
    assert_eq!(tenant.address.get_or_insert(address.to_owned()), address, "its Service's address has changed");
    let page = || http_get(format!("{address}:80").parse().unwrap()).map_err(|error| error.to_string());
    if tenant.nodes > 0 { same("its page", page(), Ok("web".to_owned())) } else { Ok(()) }
}

pub fn expect_no_writes(world: &World) {
    let kinds =
        ["clusters", "machines", "usages", "sites", "providers", "addresspools"].map(|kind| format!("{OWN}/{kind}"));
    let versions = || {
        let objects = kinds
            .iter()
            .map(String::as_str)
            .chain([PLANES, "/api/v1/events"])
            .flat_map(|path| world.management.list(path).unwrap());
        BTreeSet::from_iter(
            objects.map(|one| format!("{} {}", one["metadata"]["name"], one["metadata"]["resourceVersion"])),
        )
    };
    let changes_within = |seconds| {
        let before = versions();
        std::thread::sleep(Duration::from_secs(seconds));
        same("what has been written", Vec::from_iter(versions().difference(&before)), Vec::new())
    };
    within(PATIENCE, "the last writes are over", || changes_within(15));
    changes_within(70).unwrap();
}

/// A footprint without the ids of its processes.
#[derive(Debug, PartialEq)]
pub struct Traces(Vec<String>, BTreeSet<PathBuf>);

impl Traces {
    pub fn of(world: &World) -> Self {
        let (mut names, mut paths) = (Vec::new(), BTreeSet::new());
        for Footprint { processes, mounts, cgroups, files } in
            [Footprint::of(&world.hub), world.site.there(Footprint::of)]
        {
            names.extend(processes.into_iter().map(|(_, name)| name));
            paths.extend(mounts.into_iter().chain(cgroups).chain(files));
        }
        names.sort();
        Self(names, paths)
    }

    pub fn expect_again(&self, world: &World) {
        within(PATIENCE, "nothing is left", || {
            let now = Self::of(world);
            same("processes", &now.0, &self.0)?;
            same("files, mounts and cgroups", Vec::from_iter(now.1.difference(&self.1)), Vec::new())
        });
    }
}
