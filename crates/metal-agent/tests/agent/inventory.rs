use slipway_metal_protocol::Nic;

use crate::bed::Bed;

#[test]
fn disks_of_every_bus_are_named_and_the_rest_is_left_out() {
    let bed = Bed::new();
    let sata = [
        ("device/vpd_pg80", "\0\u{1}\0)    WD-123\0\0"),
        ("device/wwid", "naa.50014ee2b5"),
        ("device/model", "WDC  WD40EFRX   "),
        ("queue/rotational", "1"),
    ];
    let nvme = [("wwid", "eui.0025"), ("device/serial", "N1  "), ("device/model", "PM9A3")];
    bed.block("pci/ata1/host0/0:0:0:0", "sda", &sata);
    bed.block("pci/virtio1", "vda", &[("serial", "V1"), ("queue/discard_max_bytes", "512")]);
    bed.block("virtual/nvme-subsystem/nvme-subsys0", "nvme0n1", &nvme);
    bed.put("sys/block/nvme0n1/device/nvme0/transport", "pcie\n");
    bed.block("pci/nvme/nvme0", "nvme0c0n1", &[("hidden", "1")]);
    bed.block("mmc0/mmc0:0001", "mmcblk0", &[("device/serial", "0x1a"), ("device/name", "DG4016")]);
    bed.block("mmc0/mmc0:0001", "mmcblk0boot0", &[]);
    bed.block("pci/ata2/host1/1:0:0:0", "sr0", &[("removable", "1")]);
    for name in ["loop0", "ram0", "zram0", "dm-0", "md127"] {
        bed.block("virtual/block", name, &[]);
    }
    bed.block("mmc1/mmc1:0001", "mmcblk1", &[("device/type", "SD")]);
    bed.block("virtual/nvme-subsystem/nvme-subsys1", "nvme1n1", &[("device/nvme1/transport", "tcp")]);
    bed.block("pci/usb1/1-1/host2/2:0:0:0", "sdb", &[]);
    bed.block("platform/host3/session1/3:0:0:0", "sdc", &[]);
    bed.block("pci/host4/rport-4:0-0/4:0:0:0", "sdd", &[]);
    bed.block("pci/host5/5:0:0:0", "sde", &[("size", "0")]);
    bed.block("pci/host5/5:0:0:1", "sdf", &[("ro", "1")]);

    let inventory = bed.machine.inventory();
    let disks = inventory.disks.iter();
    let disks: Vec<_> =
        disks.map(|it| (&*it.name, &*it.serial, &*it.wwn, &*it.model, it.is_rotational, it.can_discard)).collect();
    assert_eq!(
        disks,
        [
            ("mmcblk0", "0x1a", "", "DG4016", false, false),
            ("nvme0n1", "N1", "eui.0025", "PM9A3", false, false),
            ("sda", "WD-123", "naa.50014ee2b5", "WDC WD40EFRX", true, false),
            ("vda", "V1", "", "", false, true),
        ]
    );
    assert!(inventory.disks.iter().all(|disk| disk.bytes == 1 << 30));
    assert_eq!(
        inventory.skipped_disks.iter().map(|it| format!("{}: {}", it.name, it.reason)).collect::<Vec<_>>(),
        [
            "mmcblk1: it is removable",
            "nvme1n1: it is attached over a network",
            "sdb: it is attached by USB",
            "sdc: it is attached over a network",
            "sdd: it is attached over a network",
            "sde: it is empty",
            "sdf: it is read-only",
        ]
    );
}

#[test]
fn processors_memory_and_physical_nics_are_counted() {
    let bed = Bed::new();
    bed.put("proc/cpuinfo", "processor\t: 0\nmodel\t: 1\nmodel name\t: EPYC 7313\n\nprocessor\t: 1\n");
    bed.put("proc/meminfo", "MemTotal:        1000 kB\nMemFree: 5 kB\n");
    bed.put("sys/firmware/efi/runtime", "");
    bed.sh("mkdir -p sys/class/net; cd sys/class/net
        nic() {
            mkdir -p $1/device $1/bonding_slave
            echo 1 >$1/type; echo 52:54:00:00:00:$2 >$1/address; echo $3 >$1/speed
        }
        nic eth0 0A 25000; nic eth1 02 -1
        nic eth2 ff 65535; echo 52:54:00:00:00:03 >eth2/bonding_slave/perm_hwaddr
        nic bond0 ff 1000; rmdir bond0/device
        nic usb0 04 100; echo 1 >usb0/addr_assign_type
        nic vf0 05 100; mkdir vf0/device/physfn
        nic ib0 06 100; echo 32 >ib0/type");
    let inventory = bed.machine.inventory();
    assert_eq!((&*inventory.cpu_model, inventory.cpus, inventory.memory_bytes), ("EPYC 7313", 2, 1_024_000));
    assert!(inventory.is_uefi);
    let nics = [("eth0", "0a", 25000), ("eth1", "02", 0), ("eth2", "03", 0)];
    let nics =
        nics.map(|(name, end, megabits)| Nic { name: name.into(), mac: format!("52:54:00:00:00:{end}"), megabits });
    assert_eq!(inventory.nics, nics);
}
