//! The request for a new VM.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::RequestId;
use crate::versions::Version;

/// Entities are named by their ids.
pub struct NewVm {
    pub name: String,
    pub description: String,
    pub cluster: String,
    pub cpus: i64,
    pub memory_bytes: i64,
    pub image: String,
    pub disk_bytes: i64,
    pub subnets: Vec<String>,
    pub categories: Vec<String>,
    pub is_uefi: bool,
    /// A secret.
    pub cloud_config: String,
}

impl NewVm {
    pub(crate) fn body(&self, version: Version) -> Value {
        let kind = |name: &str| format!("vmm.v4.ahv.config.{name}");
        let nic = |subnet: &String| match version {
            Version(0) => json!({"networkInfo": {"subnet": {"extId": subnet}}}),
            _ => {
                let info = json!({"$objectType": kind("VirtualEthernetNicNetworkInfo"), "subnet": {"extId": subnet}});
                json!({"nicNetworkInfo": info})
            }
        };
        // cloud-init takes the UUID for the instance's id.
        let metadata = json!({"hostname": self.name, "uuid": RequestId::of(&self.description).to_string()});
        let mut body = json!({
            "name": self.name,
            "description": self.description,
            "cluster": {"extId": self.cluster},
            "numSockets": self.cpus,
            "numCoresPerSocket": 1,
            "memorySizeBytes": self.memory_bytes,
            "hardwareClockTimezone": "UTC",
            "categories": Vec::from_iter(self.categories.iter().map(|id| json!({"extId": id}))),
            "nics": Vec::from_iter(self.subnets.iter().map(nic)),
            "disks": [{
                "diskAddress": {"busType": "SCSI", "index": 0},
                "backingInfo": {
                    "$objectType": kind("VmDisk"),
                    "diskSizeBytes": self.disk_bytes,
                    "dataSource": {"reference": {"$objectType": kind("ImageReference"), "imageExtId": self.image}},
                },
            }],
            "guestCustomization": {"config": {
                "$objectType": kind("CloudInit"),
                "datasourceType": "CONFIG_DRIVE_V2",
                "metadata": BASE64_STANDARD.encode(metadata.to_string()),
                "cloudInitScript": {"$objectType": kind("Userdata"), "value": BASE64_STANDARD.encode(&self.cloud_config)},
            }},
        });
        if self.is_uefi {
            body["bootConfig"] = json!({"$objectType": kind("UefiBoot")});
        }
        body
    }
}
