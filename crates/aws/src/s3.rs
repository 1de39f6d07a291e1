//! A bucket of S3, or of a server like it. It is named in the path, which all of those understand.

use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use aws_credential_types::Credentials as Keys;
use aws_sigv4::http_request::{
    PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings, UriPathNormalizationMode,
    sign,
};
use aws_sigv4::sign::v4::SigningParams;
use quick_xml::escape::escape;
use reqwest::{Method, Url};

use crate::protocol::MAX_PAGES;
use crate::send::{Http, read};
use crate::service::{check_region, endpoint};
use crate::xml::Element;

pub struct Bucket {
    url: Url,
    region: String,
    keys: Keys,
    http: Http,
}

/// An object that appears only once it is whole.
pub struct Upload<'a> {
    bucket: &'a Bucket,
    key: String,
    id: String,
    /// Of the parts so far.
    tags: Vec<String>,
}

impl Bucket {
    /// `keys` are an access key's ID and its secret.
    pub fn new(name: &str, region: &str, server: Option<&str>, [id, secret]: [&str; 2]) -> Result<Self> {
        check_region(region)?;
        ensure!(
            id.bytes().all(|byte| byte.is_ascii_graphic()),
            "the access key ID has spaces or other stray characters"
        );
        let of_aws = format!("https://s3.{region}.amazonaws.com{}", if region.starts_with("cn-") { ".cn" } else { "" });
        let url = below(&endpoint(server.unwrap_or(&of_aws)).context("endpoint")?, name);
        Ok(Self {
            url,
            region: region.to_owned(),
            keys: Keys::new(id, secret, None, None, "Secret"),
            http: Http::new()?,
        })
    }

    pub async fn upload(&self, key: &str) -> Result<Upload<'_>> {
        let (reply, _) = self.send(Method::POST, key, &[("uploads", "")], Vec::new()).await?;
        Ok(Upload { bucket: self, key: key.to_owned(), id: reply.required("UploadId")?, tags: Vec::new() })
    }

    pub async fn keys(&self, prefix: &str) -> Result<Vec<String>> {
        let (mut keys, mut token) = (Vec::new(), None::<String>);
        for _ in 0..MAX_PAGES {
            let mut query = vec![("list-type", "2"), ("prefix", prefix)];
            query.extend(token.as_deref().map(|token| ("continuation-token", token)));
            let (page, _) = self.send(Method::GET, "", &query, Vec::new()).await?;
            ensure!(page.name() == "ListBucketResult", "the server answers with a {:.100}", page.name());
            keys.extend(page.each("Contents").map(|object| object.text("Key")));
            token = page.optional("NextContinuationToken");
            if token.is_none() {
                return Ok(keys);
            }
        }
        bail!("the bucket lists more than {MAX_PAGES} pages")
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        self.send(Method::DELETE, key, &[], Vec::new()).await.map(drop)
    }

    /// Returns the reply, and its ETag.
    async fn send(
        &self,
        method: Method,
        key: &str,
        query: &[(&str, &str)],
        body: Vec<u8>,
    ) -> Result<(Element, String)> {
        let mut url = below(&self.url, key);
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        let mut settings = SigningSettings::default();
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        let identity = self.keys.clone().into();
        let parameters = SigningParams::builder().identity(&identity).region(&self.region).name("s3");
        let parameters = parameters.time(SystemTime::now()).settings(settings).build()?;
        let signable = SignableRequest::new(method.as_str(), url.as_str(), [].into_iter(), SignableBody::Bytes(&body))?;
        let (signature, _) = sign(signable, &parameters.into())?.into_parts();

        let request = self.http.request(method, url).header("content-type", "application/octet-stream");
        let request = request.header("content-length", body.len()).body(body);
        let response =
            signature.headers().fold(request, |request, (name, value)| request.header(name, value)).send().await?;
        let (status, tag) = (response.status(), response.headers().get("etag").cloned());
        let reply = Element::parse(&read(response).await?).unwrap_or_default();
        // An upload can fail after its status has been sent.
        ensure!(reply.name() != "Error", "{:.100}: {:.600}", reply.text("Code"), reply.text("Message"));
        ensure!(status.is_success(), "the server answers {status}");
        Ok((reply, tag.as_ref().and_then(|tag| tag.to_str().ok()).unwrap_or_default().to_owned()))
    }
}

impl Upload<'_> {
    /// Every part but the last must have 5 MiB.
    pub async fn add(&mut self, part: Vec<u8>) -> Result<()> {
        let number = (self.tags.len() + 1).to_string();
        let query = [("partNumber", number.as_str()), ("uploadId", &self.id)];
        let (_, tag) = self.bucket.send(Method::PUT, &self.key, &query, part).await?;
        self.tags.push(tag);
        Ok(())
    }

    pub async fn complete(&self) -> Result<()> {
        let part = |(tag, number): (&String, usize)| {
            format!("<Part><PartNumber>{number}</PartNumber><ETag>{}</ETag></Part>", escape(tag))
        };
        let parts = String::from_iter(self.tags.iter().zip(1..).map(part));
        let body = format!("<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>");
        self.bucket.send(Method::POST, &self.key, &[("uploadId", &self.id)], body.into()).await.map(drop)
    }

    pub async fn abort(&self) -> Result<()> {
        self.bucket.send(Method::DELETE, &self.key, &[("uploadId", &self.id)], Vec::new()).await.map(drop)
    }
}

fn below(url: &Url, path: &str) -> Url {
    let mut url = url.clone();
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().extend(path.split('/').filter(|segment| !segment.is_empty()));
    }
    url
}
