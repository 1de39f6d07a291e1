#!/bin/sh
# Run by udhcpc, with the lease in the environment. Anyone on the link can have written that.
# shellcheck disable=SC2154
set -f

is_address() {
  case $1 in '' | *[!0-9./]*) return 1 ;; esac
}

add_route() {
  is_address "$1" && is_address "$2" || return
  # With several cards, the first one's routes win.
  read -r metric <"/sys/class/net/$interface/ifindex"
  if [ "$2" = 0.0.0.0 ]; then
    ip route replace "$1" dev "$interface" metric "$metric"
  else
    ip route replace "$1" via "$2" dev "$interface" metric "$metric" onlink
  fi
}

add_routes() {
  # Classless routes, as pairs of a destination and a router, take the place of the router option.
  # shellcheck disable=SC2086
  set -- ${staticroutes:-0.0.0.0/0 ${router%% *}}
  while [ $# -ge 2 ]; do
    add_route "$1" "$2"
    shift 2
  done
}

resolver_settings() {
  for server in $dns; do
    is_address "$server" && echo "nameserver $server"
  done
  domains=${search:-$domain}
  case $domains in '' | *[!A-Za-z0-9._\ -]*) ;; *) echo "search $domains" ;; esac
}

case $1 in
deconfig)
  ip -4 address flush dev "$interface"
  ;;
bound | renew)
  address=$ip/${mask:-32}
  is_address "$address" || exit 1
  case $mtu in '' | *[!0-9]*) ;; *) [ "$mtu" -lt 576 ] || ip link set dev "$interface" mtu "$mtu" ;; esac
  # A renewal must not break the connections that are open.
  if ! ip -4 address show dev "$interface" | grep -qF "inet $address "; then
    ip -4 address flush dev "$interface"
    ip address add "$address" dev "$interface" || exit 1
    echo "slipway: $interface has the address $address" >/dev/console
  fi
  add_routes
  if [ -n "$dns" ]; then
    resolver_settings >"/etc/resolv.conf.$interface"
    mv "/etc/resolv.conf.$interface" /etc/resolv.conf
  fi
  : >/run/leased
  ;;
esac
