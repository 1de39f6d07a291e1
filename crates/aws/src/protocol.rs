//! The two shapes of call, a form answered in XML and JSON answered in JSON, and paging.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::error::Cause;
use crate::send::Call;
use crate::service::Service;
use crate::xml::Element;
use crate::{Aws, Filter, Result, Tags};

/// Ends a listing that never would.
pub const MAX_PAGES: usize = 2000;
const MAX_ITEMS: usize = 200_000;

/// An action that lists things.
pub struct Listing {
    pub service: Service,
    pub action: &'static str,
    /// The path of the list in a reply.
    pub items: &'static str,
}

impl Listing {
    pub const fn ec2(action: &'static str, items: &'static str) -> Self {
        Self { service: Service::Ec2, action, items }
    }
}

impl Aws {
    /// `input` has the names that go on the wire. Nulls and empty lists in it are left out.
    pub(crate) async fn query(&self, service: Service, action: &'static str, input: &Value) -> Result<Element> {
        let headers = &[("content-type", "application/x-www-form-urlencoded; charset=utf-8")];
        let body = self.send(Call { service, action, path: &[], headers, body: Some(form(service, action, input)) });
        let root = Element::parse(&body.await?).map_err(|cause| cause.of(action))?;
        // Some other server's page must not pass for an empty list.
        if root.name().strip_suffix("Response") != Some(action) {
            return Err(Cause::BadReply(format!("it is a {:.100}", root.name())).of(action));
        }
        Ok(if service == Service::Ec2 { root } else { root.take(&format!("{action}Result")).unwrap_or_default() })
    }

    /// For an action whose reply says nothing of use.
    pub(crate) async fn change(&self, service: Service, action: &'static str, input: Value) -> Result<()> {
        self.query(service, action, &input).await.map(drop)
    }

    /// Reads each item of each page.
    pub(crate) async fn list<T>(
        &self,
        Listing { service, action, items }: Listing,
        mut input: Value,
        read: impl Fn(&Element) -> Result<T, Cause>,
    ) -> Result<Vec<T>> {
        let (asked, answered) = match service {
            Service::Iam => ("Marker", "Marker"),
            Service::Elb => ("Marker", "NextMarker"),
            _ => ("NextToken", "nextToken"),
        };
        let mut all = Vec::new();
        for _ in 0..MAX_PAGES {
            let page = self.query(service, action, &input).await?;
            for item in page.items(items) {
                all.push(read(item).map_err(|cause| cause.of(action))?);
            }
            match page.optional::<String>(answered) {
                Some(_) if all.len() > MAX_ITEMS => break,
                Some(token) => input[asked] = token.into(),
                None => return Ok(all),
            }
        }
        Err(Cause::BadReply(format!("it lists more than {MAX_ITEMS} items or {MAX_PAGES} pages")).of(action))
    }

    /// Lists what matches all the filters.
    pub(crate) async fn describe<T>(
        &self,
        listing: Listing,
        mut input: Value,
        filters: &[Filter],
        read: impl Fn(&Element) -> Result<T, Cause>,
    ) -> Result<Vec<T>> {
        // It has no form on the wire, where it could be taken for no filter at all.
        if filters.iter().any(|filter| filter.values.is_empty()) {
            return Ok(Vec::new());
        }
        input["Filter"] = filters.iter().map(|filter| json!({"Name": filter.name, "Value": filter.values})).collect();
        self.list(listing, input, read).await
    }

    pub(crate) async fn json<T: DeserializeOwned>(
        &self,
        service: Service,
        action: &'static str,
        input: &Value,
    ) -> Result<T> {
        let (prefix, content_type) = match service {
            Service::Sqs => ("AmazonSQS", "application/x-amz-json-1.0"),
            Service::Ssm => ("AmazonSSM", "application/x-amz-json-1.1"),
            _ => ("AWSPriceListService", "application/x-amz-json-1.1"),
        };
        let target = format!("{prefix}.{action}");
        let headers = &[("content-type", content_type), ("x-amz-target", &target)];
        let body = self.send(Call { service, action, path: &[], headers, body: Some(input.to_string()) }).await?;
        from_json(action, &body)
    }
}

pub fn from_json<T: DeserializeOwned>(action: &'static str, body: &str) -> Result<T> {
    let body = if body.is_empty() { "{}" } else { body };
    serde_json::from_str(body).map_err(|error| Cause::BadReply(format!("{:.200}", error.to_string())).of(action))
}

pub fn tag_list(tags: &Tags) -> Value {
    tags.iter().map(|(key, value)| json!({"Key": key, "Value": value})).collect()
}

fn form(service: Service, action: &str, input: &Value) -> String {
    let (version, before_index) = match service {
        Service::Iam => ("2010-05-08", "member."),
        Service::Elb => ("2015-12-01", "member."),
        Service::Sts => ("2011-06-15", "member."),
        _ => ("2016-11-15", ""),
    };
    let mut form = form_urlencoded::Serializer::new(String::new());
    form.append_pair("Action", action).append_pair("Version", version);
    for (name, value) in input.as_object().into_iter().flatten() {
        flatten(name, value, before_index, &mut |name, text| _ = form.append_pair(name, text));
    }
    form.finish()
}

fn flatten(name: &str, value: &Value, before_index: &str, add: &mut dyn FnMut(&str, &str)) {
    match value {
        Value::Null => {}
        Value::String(text) => add(name, text),
        Value::Bool(_) | Value::Number(_) => add(name, &value.to_string()),
        Value::Array(items) => {
            for (index, item) in (1..).zip(items) {
                flatten(&format!("{name}.{before_index}{index}"), item, before_index, add);
            }
        }
        Value::Object(members) => {
            for (key, member) in members {
                flatten(&format!("{name}.{key}"), member, before_index, add);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_form_numbers_its_lists_and_keeps_text_as_text() {
        let input = json!({"A": [{"B": "x&C=1 +"}, {"B": 2}], "Empty": [], "Nothing": null});
        assert_eq!(form(Service::Ec2, "Do", &input), "Action=Do&Version=2016-11-15&A.1.B=x%26C%3D1+%2B&A.2.B=2");
        assert!(form(Service::Iam, "Do", &input).ends_with("&A.member.2.B=2"));
    }
}
