//! Keys that are wrong, refused, replaced, or found in the environment.

use std::fs;
use std::process::Command;

use slipway_aws::{Aws, Credentials, Endpoints, Settings, ambient_region};
use slipway_e2e::aws::{ACCESS_KEY_ID, ACCOUNT, Cloud, REGION, SECRET_ACCESS_KEY};
use slipway_e2e::{Slipway, host_or_skip, outcome};

use super::{client, keys};

/// A test cannot change its own environment, so it runs itself again with this set.
const INNER_RUN: &str = "SLIPWAY_TEST_AMBIENT";

#[tokio::test]
async fn calls_are_signed_with_the_chosen_keys() {
    if std::env::var_os(INNER_RUN).is_some() {
        return ambient_keys().await;
    }
    let host = host_or_skip!();
    let cloud = Cloud::start(&host);
    let aws = client(&cloud);
    aws.set_credentials(keys("stale"));
    assert!(aws.account().await.unwrap_err().is_denied());
    assert_eq!(cloud.take_violations(), ["sts: the signature is not that of the secret key for us-east-1"]);
    let (access_key_id, secret_access_key) = (format!("{ACCESS_KEY_ID}\n"), format!("{SECRET_ACCESS_KEY}\n"));
    let fresh = Credentials::Static { access_key_id, secret_access_key, session_token: Some("token".into()) };
    assert_eq!(format!("{fresh:?}"), "Static { .. }");
    aws.set_credentials(fresh);
    assert_eq!(aws.account().await.unwrap(), ACCOUNT);

    cloud.refuse_credentials(true);
    for error in [aws.subnets(&[]).await.err(), aws.account().await.err(), aws.parameter("p").await.err()] {
        assert!(error.as_ref().is_some_and(|error| error.is_denied() && error.is_refusal()), "{error:?}");
    }
    assert_eq!(cloud.calls("DescribeSubnets"), 1);
    cloud.refuse_credentials(false);

    run_again_with_a_profile(&host, &cloud);
    // One process gave keys that last, and was asked once. The other's had all but expired, for each of two calls.
    assert_eq!(fs::read_to_string(host.path("asked")).unwrap(), "2999\n2001\n2001\n");
}

fn run_again_with_a_profile(host: &Slipway, cloud: &Cloud) {
    let keys = format!(r#""AccessKeyId": "{ACCESS_KEY_ID}", "SecretAccessKey": "{SECRET_ACCESS_KEY}""#);
    let script = format!(r#"echo $1 >>asked; echo '{{"Version": 1, {keys}, "Expiration": "'$1'-01-01T00:00:00Z"}}'"#);
    fs::write(host.path("keys.sh"), script).unwrap();
    let config = "[profile lasting]\nregion = eu-west-1\ncredential_process = /bin/sh keys.sh 2999\n\
                  [profile expiring]\ncredential_process = /bin/sh keys.sh 2001\n";
    fs::write(host.path("config"), config).unwrap();
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", std::thread::current().name().unwrap()]).current_dir(host.path("")).env_clear().envs([
        (INNER_RUN, "true"),
        ("PATH", "/usr/bin:/bin"),
        ("AWS_CONFIG_FILE", "config"),
        ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_ENDPOINT_URL", cloud.endpoint()),
        ("AWS_ENDPOINT_URL_SSM", "http://127.0.0.1:1"),
        ("AWS_ACCESS_KEY_ID", ACCESS_KEY_ID),
        ("AWS_SECRET_ACCESS_KEY", SECRET_ACCESS_KEY),
    ]);
    let ended = again.output().unwrap();
    let printed = String::from_utf8_lossy(&ended.stdout).into_owned();
    assert!(outcome(ended).is_ok(), "{printed}");
}

async fn ambient_keys() {
    let client = |profile: Option<&str>| {
        let credentials = Credentials::Ambient { profile: profile.map(str::to_owned) };
        Aws::new(Settings { region: REGION.into(), endpoints: Endpoints::new(), credentials }).unwrap()
    };
    assert_eq!([ambient_region(None).await, ambient_region(Some("lasting")).await], [None, Some("eu-west-1".into())]);
    for aws in [None, Some("lasting"), Some("expiring")].map(client) {
        assert_eq!([aws.account().await.unwrap(), aws.account().await.unwrap()], [ACCOUNT; 2]);
    }
    let elsewhere = client(None).parameter("p").await.unwrap_err().to_string();
    assert!(elsewhere.contains("http://127.0.0.1:1/"), "{elsewhere}");
    let missing = client(Some("missing")).account().await.unwrap_err();
    assert!(missing.is_denied() && missing.to_string().contains("missing"), "{missing}");
}
