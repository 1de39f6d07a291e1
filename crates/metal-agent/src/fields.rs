//! Numbers at fixed places of on-disk structures. The caller sees to it that the structure is whole.

pub fn at<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    let mut field = [0; N];
    field.copy_from_slice(&bytes[offset..offset + N]);
    field
}

pub fn put(bytes: &mut [u8], offset: usize, field: &[u8]) {
    bytes[offset..offset + field.len()].copy_from_slice(field);
}

pub fn le16(bytes: &[u8], offset: usize) -> u64 {
    u16::from_le_bytes(at(bytes, offset)).into()
}

pub fn le32(bytes: &[u8], offset: usize) -> u64 {
    u32::from_le_bytes(at(bytes, offset)).into()
}

pub fn le64(bytes: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(at(bytes, offset))
}

pub fn be32(bytes: &[u8], offset: usize) -> u64 {
    u32::from_be_bytes(at(bytes, offset)).into()
}

pub fn be64(bytes: &[u8], offset: usize) -> u64 {
    u64::from_be_bytes(at(bytes, offset))
}
