use super::*;
use crate::dhcp::proxy;
use crate::dhcp::reply::raw;

const SCRIPT: &str = "http://10.0.0.2:8080/ipxe/boot";

fn ipxe(architecture: u16, features: &[u8]) -> Ask {
    let features = features.iter().flat_map(|feature| [*feature, 1, 1]).collect();
    Ask::discover(1).pxe(architecture).with(DhcpOption::UserClass(b"iPXE".into())).with(raw(175, features))
}

fn proxy_config() -> Config {
    Config { mode: Mode::Proxy, ..config("10.0.0.10", "10.0.0.99") }
}

#[test]
fn each_kind_of_client_gets_its_file_from_server_and_proxy() {
    let mut bench = Bench::new("10.0.0.10", "10.0.0.99");
    for (ask, file) in [
        (Ask::discover(1).pxe(0), Some("undionly.kpxe")),
        (Ask::discover(1).with(DhcpOption::ClassIdentifier(b"PXEClient".into())), Some("undionly.kpxe")),
        (Ask::discover(1).pxe(7), Some("snponly.efi")),
        (Ask::discover(1).pxe(9), Some("snponly.efi")),
        (ipxe(0, &[0x13, 0x18]), Some(SCRIPT)),
        (ipxe(7, &[0x24, 0x13]), Some(SCRIPT)),
        (ipxe(0, &[0x15, 0x18]), Some("undionly.kpxe")),
        (ipxe(0, &[0x13]), Some("undionly.kpxe")),
        (ipxe(7, &[0x24]), Some("snponly.efi")),
        (ipxe(0, &[0x13, 0x18]).with(DhcpOption::UserClass(b"gPXE".into())), Some("undionly.kpxe")),
        (ipxe(11, &[0x13, 0x24]), None),
        (Ask::discover(1).pxe(6), None),
        (Ask::discover(1), None),
    ] {
        let offer = bench.ask(ask.clone()).unwrap();
        assert_eq!((offer.address(), offer.file().as_deref()), (ip("10.0.0.11"), file), "{ask:?}");
        assert_eq!(offer.message().siaddr(), file.map_or(NOWHERE, |_| OWN));
        assert_eq!(offer.option(175.into()), file.map(|_| raw(175, vec![176, 1, 1])));

        let offer = proxy::offer(&proxy_config(), &link(), &ask.bytes());
        let offered = offer.map(|offer| (offer.address(), offer.file().unwrap(), offer.option(175.into())));
        assert_eq!(offered, file.map(|file| (NOWHERE, file.into(), None)), "{ask:?}");
    }
}

#[test]
fn a_proxy_stays_out_of_other_exchanges_and_subnets() {
    let offer = |ask: Ask| proxy::offer(&proxy_config(), &link(), &ask.pxe(0).bytes());
    assert!(offer(Ask::select(1, ip("10.0.0.10"))).is_none());
    assert!(offer(Ask::discover(1).through(ip("10.9.0.1"))).is_none());
    let relayed = offer(Ask::discover(1).through(RELAY)).unwrap();
    assert_eq!((relayed.to.to_string(), relayed.message().flags().broadcast()), ("10.1.0.254:67".into(), true));
}

#[test]
fn a_proxy_answers_on_the_pxe_port_to_where_the_request_came_from() {
    let identifier = DhcpOption::ClientMachineIdentifier((0..17).collect());
    let packet = Ask::renew(1, ip("10.1.0.7")).pxe(7).with(identifier.clone()).bytes();
    let answer = |from: &str| proxy::acknowledge(&proxy_config(), &link(), &packet, from.parse().unwrap());
    let ack = answer("10.1.0.7:4011").unwrap();
    assert_eq!((ack.kind(), ack.address(), ack.to.to_string()), (MessageType::Ack, NOWHERE, "10.1.0.7:4011".into()));
    assert_eq!(ack.option(OptionCode::ClassIdentifier), Some(DhcpOption::ClassIdentifier(b"PXEClient".into())));
    assert_eq!(ack.option(OptionCode::ClientMachineIdentifier), Some(identifier));
    assert!(answer("10.9.0.7:4011").is_none());
}
