//! The services, and where each is found.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use reqwest::Url;

use crate::Endpoints;
use crate::error::Cause;

const DEFAULT: &str = "default";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    Ec2,
    Eks,
    Elb,
    Iam,
    Pricing,
    Sqs,
    Ssm,
    Sts,
}

impl Service {
    pub const ALL: [Self; 8] =
        [Self::Ec2, Self::Eks, Self::Elb, Self::Iam, Self::Pricing, Self::Sqs, Self::Ssm, Self::Sts];

    /// In signatures, and in the keys of [`Endpoints`].
    pub fn name(self) -> &'static str {
        match self {
            Self::Ec2 => "ec2",
            Self::Eks => "eks",
            Self::Elb => "elasticloadbalancing",
            Self::Iam => "iam",
            Self::Pricing => "pricing",
            Self::Sqs => "sqs",
            Self::Ssm => "ssm",
            Self::Sts => "sts",
        }
    }

    /// In AWS's own settings, such as `AWS_ENDPOINT_URL_EC2`.
    pub fn id(self) -> &'static str {
        if self == Self::Elb { "Elastic Load Balancing v2" } else { self.name() }
    }
}

pub struct Addresses {
    pub region: String,
    chosen: BTreeMap<Service, Url>,
}

impl Addresses {
    pub fn new(region: String, endpoints: &Endpoints) -> anyhow::Result<Self> {
        check_region(&region)?;
        let names = Service::ALL.map(Service::name);
        let mut urls = BTreeMap::new();
        for (key, text) in endpoints {
            let is_known = key == DEFAULT || names.contains(&key.as_str());
            ensure!(is_known, "endpoints: {key:.64} is none of {DEFAULT}, {}", names.join(", "));
            urls.insert(key.as_str(), endpoint(text).with_context(|| format!("endpoints.{key}"))?);
        }
        let url_of = |service: Service| Some((service, urls.get(service.name()).or(urls.get(DEFAULT))?.clone()));
        Ok(Self { chosen: Service::ALL.into_iter().filter_map(url_of).collect(), region })
    }

    /// IAM has one home in each partition, and Pricing a few.
    pub fn signing_region(&self, service: Service) -> &str {
        let is_in = |prefix| self.region.starts_with(prefix);
        match service {
            Service::Iam if is_in("cn-") => "cn-north-1",
            Service::Iam if is_in("us-gov-") => "us-gov-west-1",
            Service::Pricing if is_in("cn-") => "cn-northwest-1",
            Service::Pricing if is_in("ap-") => "ap-south-1",
            Service::Pricing if is_in("eu-") => "eu-central-1",
            Service::Iam | Service::Pricing => "us-east-1",
            _ => &self.region,
        }
    }

    /// The endpoint in our settings, or else the ambient one, or else AWS's own.
    pub fn url(&self, service: Service, ambient: Option<&Url>) -> Result<Url, Cause> {
        if let Some(url) = self.chosen.get(&service).or(ambient) {
            return Ok(url.clone());
        }
        let (is_china, is_government) = (self.region.starts_with("cn-"), self.region.starts_with("us-gov-"));
        let region = self.signing_region(service);
        let host = match service {
            Service::Pricing if is_government => return Err(Cause::NotSent("GovCloud has no Pricing API".to_owned())),
            Service::Pricing => format!("api.pricing.{region}"),
            Service::Iam if is_government => "iam.us-gov".to_owned(),
            Service::Iam if !is_china => "iam".to_owned(),
            _ => format!("{}.{region}", service.name()),
        };
        let url = format!("https://{host}.amazonaws.com{}", if is_china { ".cn" } else { "" });
        url.parse().map_err(|error| Cause::NotSent(format!("{url}: {error}")))
    }
}

/// It becomes part of a host's name.
pub fn check_region(region: &str) -> anyhow::Result<()> {
    let is_plain = region.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
    ensure!(is_plain && (1..64).contains(&region.len()), "region: {region:.64} is not a name like us-east-1");
    Ok(())
}

/// Its errors leave the text out, which may hold a password.
pub fn endpoint(text: &str) -> anyhow::Result<Url> {
    let url = Url::parse(text).context("not a URL")?;
    ensure!(matches!(url.scheme(), "http" | "https"), "must start with https:// or http://");
    let is_bare = url.username().is_empty() && url.password().or(url.query()).or(url.fragment()).is_none();
    ensure!(is_bare, "must have no user, password, query or fragment");
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(region: &str, endpoints: &[(&str, &str)]) -> anyhow::Result<Addresses> {
        let endpoints = endpoints.iter().map(|(key, url)| (key.to_string(), url.to_string())).collect();
        Addresses::new(region.to_owned(), &endpoints)
    }

    #[test]
    fn each_partition_has_its_hosts_and_signing_regions() {
        for (region, service, host, signed) in [
            ("eu-west-1", Service::Ec2, "ec2.eu-west-1.amazonaws.com", "eu-west-1"),
            ("eu-west-1", Service::Iam, "iam.amazonaws.com", "us-east-1"),
            ("eu-west-1", Service::Pricing, "api.pricing.eu-central-1.amazonaws.com", "eu-central-1"),
            ("sa-east-1", Service::Pricing, "api.pricing.us-east-1.amazonaws.com", "us-east-1"),
            ("cn-north-1", Service::Elb, "elasticloadbalancing.cn-north-1.amazonaws.com.cn", "cn-north-1"),
            ("cn-north-1", Service::Pricing, "api.pricing.cn-northwest-1.amazonaws.com.cn", "cn-northwest-1"),
            ("cn-northwest-1", Service::Iam, "iam.cn-north-1.amazonaws.com.cn", "cn-north-1"),
            ("us-gov-east-1", Service::Iam, "iam.us-gov.amazonaws.com", "us-gov-west-1"),
            ("us-gov-east-1", Service::Sts, "sts.us-gov-east-1.amazonaws.com", "us-gov-east-1"),
        ] {
            let addresses = addresses(region, &[]).unwrap();
            assert_eq!(addresses.url(service, None).unwrap().as_str(), format!("https://{host}/"));
            assert_eq!(addresses.signing_region(service), signed);
        }
        assert!(addresses("us-gov-east-1", &[]).unwrap().url(Service::Pricing, None).is_err());
    }

    #[test]
    fn the_most_specific_endpoint_counts() {
        let ambient = Url::parse("http://ambient").unwrap();
        let chosen = addresses("r", &[("default", "http://any"), ("ec2", "http://own")]).unwrap();
        let hosts =
            [Service::Ec2, Service::Sqs].map(|service| chosen.url(service, Some(&ambient)).unwrap().to_string());
        assert_eq!(hosts, ["http://own/", "http://any/"]);
        assert_eq!(addresses("r", &[]).unwrap().url(Service::Ec2, Some(&ambient)), Ok(ambient));
    }

    #[test]
    fn bad_settings_are_refused_with_their_field() {
        for (region, endpoint, message) in [
            ("", ("ec2", "http://a"), "region: "),
            ("US East", ("ec2", "http://a"), "region: US East is not"),
            ("r", ("s3", "http://a"), "endpoints: s3 is none of default, ec2"),
            ("r", ("ec2", "a:4566"), "endpoints.ec2: must start with"),
            ("r", ("ec2", "http://me:hush@a"), "endpoints.ec2: must have no user"),
        ] {
            let error = format!("{:#}", addresses(region, &[endpoint]).err().unwrap());
            assert!(error.starts_with(message) && !error.contains("hush"), "{error}");
        }
    }
}
