//! DHCP and TFTP for network boot.
