//! Karpenter's older manifests as v1. Nothing is printed before all of the input has been found good.

mod class;
mod links;
mod pool;
mod renamed;
mod source;
mod yaml;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use serde_json::Value;
use slipway_api::ec2::{self, ClassKind};
use slipway_manifests::{BadManifest, Spool};

use self::class::Class;
use self::pool::Pool;
use self::source::Source;
use crate::{BadInput, output};

const CORE_GROUP: &str = "karpenter.sh";
/// Of pools and classes, which refer to each other and so are held together. Other objects wait in a spool.
const MOST_HELD: usize = 5000;
const MOST_HELD_BYTES: usize = 32 << 20;

#[derive(Args)]
pub struct Options {
    /// Manifests: files, directories, or - for standard input. Give pools together with their classes
    #[arg(short, long = "filename", value_name = "PATH", num_args = 1.., required = true)]
    files: Vec<PathBuf>,
    /// The nodes' IAM role, for templates that name no instance profile [default: $KARPENTER_NODE_ROLE, for envsubst]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    role: Option<String>,
    /// An instance profile for those templates, in place of a role
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new(), conflicts_with = "role")]
    instance_profile: Option<String>,
    /// Leave out the requirements that Karpenter's webhook added to Provisioners
    #[arg(long)]
    ignore_defaults: bool,
}

pub fn run(options: &Options) -> Result<()> {
    convert(options).map_err(|error| match error.downcast::<BadManifest>() {
        Ok(fault) => BadInput(fault.to_string()).into(),
        Err(other) => other,
    })
}

fn convert(options: &Options) -> Result<()> {
    let (mut pools, mut classes, mut held) = (Vec::new(), Vec::new(), Held::default());
    // In the input's order, with a gap for each pool and class.
    let mut others = Spool::<Option<(String, Value)>>::default();
    for (position, manifest) in slipway_manifests::read(&options.files)?.enumerate() {
        let source = Source { position, manifest: manifest? };
        match role_of(&source)? {
            Role::Other => {
                others.push(&Some((source.manifest.source.to_string(), source.manifest.object)))?;
                continue;
            }
            Role::Pool => {
                held.add(&source.manifest.object)?;
                let (pool, inline_class) = Pool::read(source, options)?;
                pools.push(pool);
                classes.extend(inline_class);
            }
            Role::Class(kind) => {
                held.add(&source.manifest.object)?;
                classes.push(Class::read(source, kind, options)?);
            }
        }
        others.push(&None)?;
    }
    links::resolve(&mut pools, &mut classes);

    let (mut results, mut held) = (BTreeMap::<usize, Vec<_>>::new(), Held::default());
    for (source, object) in pools.iter().map(Pool::result).chain(classes.iter().flat_map(Class::results)) {
        held.add(&object)?;
        results.entry(source.position).or_default().push((source.manifest.source.to_string(), object));
    }
    let mut separator = "";
    for (position, other) in others.replay()?.enumerate() {
        for (file, object) in other?.into_iter().chain(results.remove(&position).unwrap_or_default()) {
            renamed::warn(&file, &object);
            output::result(format_args!("{separator}{}", yaml::document(&object)?))?;
            separator = "---\n";
        }
    }
    if separator.is_empty() {
        output::note("warning: the input has no objects");
    }
    Ok(())
}

enum Role {
    Pool,
    Class(ClassKind),
    Other,
}

fn role_of(source: &Source) -> Result<Role, BadManifest> {
    let manifest = &source.manifest;
    if ![CORE_GROUP, ec2::GROUP].iter().any(|group| group.eq_ignore_ascii_case(manifest.group())) {
        return Ok(Role::Other);
    }
    let (kind, role, group, versions) = match manifest.kind().to_ascii_lowercase().as_str() {
        "provisioner" => ("Provisioner", Role::Pool, CORE_GROUP, &["v1alpha5"][..]),
        "nodepool" => ("NodePool", Role::Pool, CORE_GROUP, &["v1beta1", "v1"][..]),
        "awsnodetemplate" => {
            ("AWSNodeTemplate", Role::Class(ClassKind::AwsNodeTemplate), ec2::GROUP, &["v1alpha1"][..])
        }
        "ec2nodeclass" => ("EC2NodeClass", Role::Class(ClassKind::Ec2NodeClass), ec2::GROUP, &["v1beta1", "v1"][..]),
        "machine" | "nodeclaim" if !source.is_v1() => {
            source.warn("it records a running node, and is passed through as it is; do not apply it");
            return Ok(Role::Other);
        }
        "nodeclaim" | "nodeoverlay" => return Ok(Role::Other),
        _ => {
            source.warn("kind: is not one that is known of Karpenter, so it is passed through as it is");
            return Ok(Role::Other);
        }
    };
    let versions = Vec::from_iter(versions.iter().map(|version| format!("{group}/{version}")));
    if manifest.kind() != kind {
        Err(manifest.fault(format_args!("kind: write {kind}")))
    } else if !versions.iter().any(|version| version == manifest.api_version()) {
        Err(manifest.fault(format_args!("apiVersion: is {:?}, not {}", manifest.api_version(), versions.join(" or "))))
    } else if manifest.name().is_none() {
        Err(manifest.fault("metadata.name: is missing, or is not a string"))
    } else {
        Ok(role)
    }
}

#[derive(Default)]
struct Held {
    objects: usize,
    bytes: usize,
}

impl Held {
    fn add(&mut self, object: &Value) -> Result<()> {
        self.objects += 1;
        self.bytes += object.to_string().len();
        let limit = || format!("the limit is {MOST_HELD} pools and classes, of {} MiB together", MOST_HELD_BYTES >> 20);
        ensure!(self.objects <= MOST_HELD && self.bytes <= MOST_HELD_BYTES, BadInput(limit()));
        Ok(())
    }
}
