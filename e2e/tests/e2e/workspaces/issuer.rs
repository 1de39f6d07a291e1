use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};
use slipway_e2e::{Kubectl, eventually, host_or_skip};

const URL: &str = "https://127.0.0.1:9443";

/// Serves its discovery document and its keys as one, and returns its certificate.
fn serve(listener: TcpListener, key: &KeyPair) -> String {
    let [x, y] = [1..33, 33..65].map(|range| URL_SAFE_NO_PAD.encode(&key.public_key_raw()[range]));
    let keys = json!([{"kty": "EC", "crv": "P-256", "alg": "ES256", "x": x, "y": y}]);
    let document = json!({"issuer": URL, "jwks_uri": format!("{URL}/keys"), "keys": keys}).to_string();
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (chain, private) =
        (vec![own.cert.der().clone()], PrivateKeyDer::try_from(own.signing_key.serialize_der()).unwrap());
    let builder = ServerConfig::builder_with_provider(slipway_programs::tls_provider());
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    let config = Arc::new(builder.with_no_client_auth().with_single_cert(chain, private).unwrap());
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let mut stream = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket);
            BufReader::new(&mut stream).lines().map_while(Result::ok).find(String::is_empty);
            let head =
                format!("HTTP/1.0 200 OK\r\nContent-Type: application/json\r\nContent-Length: {}", document.len());
            let _ = write!(stream, "{head}\r\n\r\n{document}").and_then(|()| stream.flush());
        }
    });
    own.cert.pem()
}

fn token(key: &KeyPair, claims: &Value) -> String {
    let random = SystemRandom::new();
    let signer = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &key.serialize_der(), &random).unwrap();
    let signed = [&json!({"alg": "ES256"}), claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signer.sign(&random, signed.as_bytes()).unwrap()))
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_cluster_trusts_an_issuer_whose_users_cannot_pass_for_its_administrators() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let (team, management, key) =
        (slipway.create("team"), slipway.management(), KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap());
    let authority = serve(slipway.network_of("team").within(|| TcpListener::bind("127.0.0.1:9443")).unwrap(), &key);
    let oidc = json!({
        "issuerURL": URL, "clientID": "team", "groupsClaim": "groups", "requiredClaims": {"org": "ours"},
        "certificateAuthority": authority,
    });
    management.patch("cluster team", json!({"spec": {"oidc": oidc}}));
    let refusal = management.try_run(r#"patch cluster team --type=merge -p {"spec":{"oidc":{"prefix":"system:"}}}"#);
    assert!(refusal.unwrap_err().contains("is Kubernetes' own"));

    let with = |field: &str, value: &str, line: &str| {
        let mut claims = json!({"iss": URL, "aud": "team", "sub": "ann", "org": "ours", "groups": ["system:masters"], "exp": 1u64 << 32});
        claims[field] = json!(value);
        let mut kubeconfig = slipway.json("kubeconfig team");
        kubeconfig["users"][0]["user"] = json!({"token": token(&key, &claims)});
        std::fs::write(slipway.path("ann"), kubeconfig.to_string()).unwrap();
        Kubectl::new(slipway.program("kubectl"), slipway.path("ann")).try_run(line)
    };
    let identity = eventually("it takes the token", || with("sub", "ann", "auth whoami"));
    assert!(identity.contains("oidc:ann") && identity.contains("oidc:system:masters"), "{identity}");
    assert!(with("sub", "ann", "get pods").unwrap_err().contains("forbidden"));
    team.run("create clusterrolebinding ann --clusterrole=view --user=oidc:ann");
    eventually("she has that role", || with("sub", "ann", "get pods"));
    for claim in ["aud", "org"] {
        assert!(with(claim, "another", "auth whoami").unwrap_err().contains("Unauthorized"), "{claim}");
    }
    management.patch("cluster team", json!({"spec": {"oidc": {"requiredClaims": null}}}));
    eventually("the claim is no longer required", || with("org", "another", "auth whoami"));
}
