//! The server's certificate, and the tickets that it signs. Both outlive a restart, as a machine's boot may.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use ring::hmac;
use ring::rand::{SystemRandom, generate};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use rustls::server::NoServerSessionStorage;
use slipway_api::names::SYSTEM_NAMESPACE;
use slipway_programs::sha256;
use tokio_rustls::TlsAcceptor;

const SECRET: &str = "slipway-metal-keys";
const VERSION: &[u8] = b"1";
const TICKET_LIFE: Duration = Duration::from_mins(30);

pub struct Keys {
    pub acceptor: TlsAcceptor,
    /// The certificate's SHA-256, which is all that agents know it by.
    pub fingerprint: String,
    signer: hmac::Key,
}

/// Says that a machine with this UUID has asked for its boot script from this NIC.
#[derive(Debug, PartialEq)]
pub struct Ticket {
    pub uuid: String,
    pub mac: String,
    pub issued: Timestamp,
}

impl Keys {
    pub async fn load(client: &Client) -> Result<Self> {
        let secrets = Api::<Secret>::namespaced(client.clone(), SYSTEM_NAMESPACE);
        let secret = match secrets.get_opt(SECRET).await? {
            Some(secret) => secret,
            None => secrets.create(&PostParams::default(), &new_secret()?).await?,
        };
        Self::read(secret).with_context(|| format!("Secret {SYSTEM_NAMESPACE}/{SECRET}"))
    }

    fn read(secret: Secret) -> Result<Self> {
        let mut data = secret.data.unwrap_or_default();
        let mut take = |key: &str| data.remove(key).map(|bytes| bytes.0).with_context(|| format!("it has no {key}"));
        ensure!(take("version")? == VERSION, "it is of another version; use a newer Slipway");
        let (certificate, key) = (take("certificate.der")?, PrivateKeyDer::Pkcs8(take("key.der")?.into()));
        let fingerprint = sha256(&certificate);
        let mut config = ServerConfig::builder_with_provider(slipway_programs::tls_provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], key)?;
        config.session_storage = Arc::new(NoServerSessionStorage {});
        let signer = hmac::Key::new(hmac::HMAC_SHA256, &take("tickets")?);
        Ok(Self { acceptor: Arc::new(config).into(), fingerprint, signer })
    }

    pub fn sign(&self, Ticket { uuid, mac, issued }: &Ticket) -> String {
        let claims = format!("{uuid}_{mac}_{}", issued.as_microsecond());
        format!("{claims}_{}", hex::encode(hmac::sign(&self.signer, claims.as_bytes())))
    }

    pub fn verify(&self, text: &str, now: Timestamp) -> Option<Ticket> {
        let (claims, signature) = text.rsplit_once('_')?;
        hmac::verify(&self.signer, claims.as_bytes(), &hex::decode(signature).ok()?).ok()?;
        let [uuid, mac, issued] = Vec::from_iter(claims.split('_'))[..] else { return None };
        let issued = Timestamp::from_microsecond(issued.parse().ok()?).ok()?;
        (now < issued + TICKET_LIFE).then(|| Ticket { uuid: uuid.to_owned(), mac: mac.to_owned(), issued })
    }
}

fn new_secret() -> Result<Secret> {
    let made = rcgen::generate_simple_self_signed(["metal.slipway.invalid".to_owned()])?;
    let tickets: [u8; 32] = generate(&SystemRandom::new()).ok().context("there are no random numbers")?.expose();
    let data = [
        ("version", VERSION.to_vec()),
        ("certificate.der", made.cert.der().to_vec()),
        ("key.der", made.signing_key.serialize_der()),
        ("tickets", tickets.to_vec()),
    ];
    Ok(Secret {
        metadata: ObjectMeta { name: Some(SECRET.to_owned()), ..ObjectMeta::default() },
        data: Some(data.map(|(key, bytes)| (key.to_owned(), ByteString(bytes))).into()),
        ..Secret::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_is_good_only_as_it_was_signed_and_not_for_long() {
        let [keys, others] = [(); 2].map(|()| Keys::read(new_secret().unwrap()).unwrap());
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        let ticket = Ticket { uuid: "1-2".into(), mac: "02:00:00:00:00:01".into(), issued: now };
        let text = keys.sign(&ticket);
        assert_eq!(keys.verify(&text, now), Some(ticket));
        assert_eq!((keys.verify(&text, now + TICKET_LIFE), others.verify(&text, now)), (None, None));
        for place in 0..text.len() {
            let mut changed = text.clone();
            changed.replace_range(place..=place, if text[place..].starts_with('0') { "1" } else { "0" });
            assert_eq!((keys.verify(&changed, now), keys.verify(&text[..place], now)), (None, None), "{changed}");
        }
    }
}
