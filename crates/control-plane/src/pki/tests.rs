use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use time::Duration;

use super::*;

fn complete(pki: &Pki, hosts: &[&str], days_later: i64) -> Result<Pki> {
    let hosts: Vec<String> = hosts.iter().map(|host| (*host).to_owned()).collect();
    let server = "https://127.0.0.1:7443";
    let wanted = Wanted {
        id: "a",
        hosts: &hosts,
        server,
        server_name: None,
        local_server: server,
        service_server: None,
        has_konnectivity: false,
    };
    pki.clone().complete(&wanted, OffsetDateTime::now_utc() + Duration::days(days_later))
}

fn changed<'a>(before: &Pki, after: &'a Pki) -> Vec<&'a str> {
    after.0.iter().filter(|(name, text)| before.0.get(*name) != Some(text)).map(|(name, _)| name.as_str()).collect()
}

/// Whether a server with the files of `server` lets in the API server of `client`.
fn trusts(server: &Pki, client: &Pki) -> bool {
    let read = |text: &str| Vec::from_iter(CertificateDer::pem_slice_iter(text.as_bytes()).map(Result::unwrap));
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(read(&server.0["ca-bundle.crt"]));
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), slipway_programs::tls_provider());
    let chain = read(&client.0["apiserver-kubelet-client.crt"]);
    verifier.build().unwrap().verify_client_cert(&chain[0], &chain[1..], UnixTime::now()).is_ok()
}

#[test]
fn only_what_is_wrong_or_old_is_issued_again() {
    let hosts = ["a", "127.0.0.1", "0::1"];
    let first = complete(&Pki::default(), &hosts, 0).unwrap();
    assert_eq!(changed(&first, &complete(&first, &hosts, 300).unwrap()), [""; 0]);
    assert_eq!(changed(&first, &complete(&first, &["b"], 0).unwrap()), ["apiserver.crt", "apiserver.key"]);

    let renewed = complete(&first, &hosts, 340).unwrap();
    for name in first.0.keys() {
        let lasts = ["ca", "front-proxy-ca", "sa."].iter().any(|root| name.starts_with(root));
        assert_eq!(first.0[name] == renewed.0[name], lasts, "{name}");
    }

    let mut foreign = first.clone();
    foreign.set_pair("front-proxy-client", first.pair("apiserver-kubelet-client").unwrap());
    assert_eq!(
        changed(&foreign, &complete(&foreign, &hosts, 0).unwrap()),
        ["front-proxy-client.crt", "front-proxy-client.key"]
    );
}

#[test]
fn a_damaged_authority_is_never_replaced() {
    let good = complete(&Pki::default(), &["a"], 0).unwrap();
    for key in [None, Some("rubbish".to_owned()), good.0.get("sa.key").cloned()] {
        let mut damaged = good.clone();
        damaged.0.remove("ca.key");
        damaged.0.extend(key.map(|key| ("ca.key".to_owned(), key)));
        assert!(complete(&damaged, &["a"], 0).err().unwrap().to_string().contains("ca.key"));
    }
}

#[test]
fn both_sides_of_a_rotation_trust_each_other_until_the_overlap_ends() {
    let (before, now) = (complete(&Pki::default(), &["a"], 0).unwrap(), OffsetDateTime::now_utc());
    let mut during = before.clone();
    assert!(during.rotate_authority("ca", now).unwrap());
    assert!(!during.rotate_authority("ca", now).unwrap());
    let during = complete(&during, &["a"], 0).unwrap();
    assert_ne!(before.0["ca.key"], during.0["ca.key"]);
    assert_eq!(changed(&during, &complete(&during, &["a"], 0).unwrap()), [""; 0]);
    assert!(trusts(&before, &during) && trusts(&during, &before));

    let mut after = during.clone();
    after.end_overlap("ca");
    let after = complete(&after, &["a"], 0).unwrap();
    assert!(trusts(&after, &during) && trusts(&during, &after));
    assert!(!trusts(&after, &before) && !trusts(&before, &after));
    assert_eq!([3400, 3500].map(|days| after.is_near_its_end("ca", now + Duration::days(days))), [false, true]);
}

#[test]
fn a_signing_key_is_trusted_before_it_signs_and_after() {
    let mut pki = complete(&Pki::default(), &["a"], 0).unwrap();
    let first = pki.0["sa.key"].clone();
    let mut step = |change: fn(&mut Pki)| {
        change(&mut pki);
        pki = complete(&pki, &["a"], 0).unwrap();
        assert!(pki.0["sa.pub"].contains(&keys::read(&pki.0["sa.key"]).unwrap().public_key_pem()));
        (pki.0["sa.key"] == first, pki.0["sa.pub"].matches("BEGIN").count())
    };
    assert_eq!(step(|pki| pki.announce_signing_key().unwrap()), (true, 2));
    assert_eq!(step(Pki::promote_signing_key), (false, 2));
    assert_eq!(step(Pki::forget_former_signing_keys), (false, 1));
}
