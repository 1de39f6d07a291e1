use reqwest::blocking::{Client, RequestBuilder};

use super::*;
use crate::workspaces::sleeping;

fn answer(request: RequestBuilder) -> (u16, String) {
    let reply = request.send().unwrap();
    (reply.status().as_u16(), reply.text().unwrap())
}

/// Its first version.
fn page(request: RequestBuilder) -> String {
    use std::io::BufRead;
    std::io::BufReader::new(request.send().unwrap()).lines().next().unwrap().unwrap()
}

#[test]
fn it_needs_its_token_its_own_origin_and_its_user_s_rights() {
    let mut slipway = host_or_skip!();
    slipway.up();
    slipway.run("workspace create shop --user ann");
    slipway.run("workspace create other");
    std::fs::write(slipway.path("ann"), slipway.run("workspace kubeconfig shop --user ann")).unwrap();
    slipway.management().apply(&sleeping("secret", json!({})));
    let uid = text(&slipway.json("create secret --if-not-exists")["metadata"]["uid"]).to_owned();
    slipway_programs::tls_provider();
    let (client, console) =
        (Client::builder().no_proxy().build().unwrap(), Console::start(&slipway, "--kubeconfig ann"));
    assert!(console.origin.starts_with("http://127.0.0.1:"));
    let get = |path: &str| client.get(format!("{}{path}", console.origin));
    let post = |action: &str, form: &str| client.post(format!("{}/do/{action}", console.origin)).body(form.to_owned());
    let own = |request: RequestBuilder| request.bearer_auth(&console.token);

    let of_root = format!("namespace=default&name=secret&uid={uid}");
    for (request, status, cause) in [
        (get("/live/"), 401, "slipway console"),
        (post("create", "name=a").bearer_auth("guess"), 401, "slipway console"),
        (own(post("create", "name=a")).header("origin", "http://127.0.0.1:1"), 403, "other sites"),
        (get("/").header("host", "rebound.example"), 403, "--host"),
        (own(get("/do/create?name=a")), 404, "no such page"),
        (own(get("/live/clusters/default/a,b")), 404, "no such page"),
        (own(post("create", &"x".repeat(5000))), 413, "4096 bytes"),
        (own(post("delete", "namespace=..&name=a&uid=a")), 422, "namespace: "),
        (own(post("delete", &of_root)), 403, "ann"),
        (own(post("wake", &of_root)), 403, "ann"),
        (own(post("kubeconfig", &of_root)), 403, "ann"),
        (own(post("create", "name=mine&asleep=on&workspace=root:other")), 200, "/clusters/ws-shop/mine"),
        (own(post("create", "name=mine")), 409, "already exists"),
        (own(post("delete", "namespace=ws-shop&name=mine&uid=an-earlier-one")), 409, "UID"),
    ] {
        let (code, said) = answer(request);
        assert!(code == status && said.contains(cause), "{status} {cause}: {code} {said}");
    }
    let fleet = page(own(get("/live/")));
    assert!(fleet.contains("mine") && !fleet.contains("secret") && !answer(get("/")).1.contains("mine"), "{fleet}");
    assert!(page(own(get("/live/clusters/default/secret"))).contains("no such cluster"));
    assert!(
        ["rack", "sites"].iter().all(|name| page(own(get(&format!("/live/{name}")))).contains("Only administrators"))
    );
    assert_eq!(slipway.management().names("clusters -A"), ["secret", "mine"]);

    let open = Vec::from_iter((0..20).map(|_| own(get("/live/sites")).send().unwrap()));
    assert_eq!(open.last().unwrap().status(), 429);
    drop(open);
    until("closed pages make room", || own(get("/live/sites")).send().unwrap().status(), |status| status.is_success());
}
