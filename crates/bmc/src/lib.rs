//! Power and boot order, by Redfish and IPMI.
