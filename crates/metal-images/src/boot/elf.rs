//! The initramfs has no C library, so an agent that needs one would fail only on the machine, with "not found".

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow};

/// The magic number, 64 bits and little-endian.
const IDENTITY: &[u8] = b"\x7fELF\x02\x01";
const EXECUTABLE: u64 = 2;
const POSITION_INDEPENDENT: u64 = 3;
const X86_64: u64 = 62;
const INTERPRETER: u64 = 3;
/// Linkers put the program headers right after the file's own.
const HEAD_BYTES: u64 = 64 << 10;

pub fn check_agent(path: &Path) -> Result<()> {
    let refusal = || format!("cannot use {} as the agent; build one with `cargo xtask agent`", path.display());
    let mut head = Vec::new();
    File::open(path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head)).with_context(refusal)?;
    check(&head).map_err(|fault| anyhow!("it is {fault}")).with_context(refusal)
}

fn check(head: &[u8]) -> Result<(), &'static str> {
    let number = |at: u64, bytes: usize| -> Result<u64, &str> {
        let field = usize::try_from(at).ok().and_then(|at| head.get(at..)?.get(..bytes)).ok_or("cut short")?;
        Ok(field.iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
    };
    if !head.starts_with(IDENTITY) || ![EXECUTABLE, POSITION_INDEPENDENT].contains(&number(16, 2)?) {
        return Err("not a 64-bit ELF program");
    }
    if number(18, 2)? != X86_64 {
        return Err("not for x86-64");
    }
    let (first, size, count) = (number(32, 8)?, number(54, 2)?, number(56, 2)?);
    for index in 0..count {
        if number(first.saturating_add(index * size), 4)? == INTERPRETER {
            return Err("dynamically linked");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn program(machine: u8, segments: &[u8]) -> Vec<u8> {
        let mut bytes = IDENTITY.to_vec();
        bytes.resize(64, 0);
        (bytes[16], bytes[18], bytes[32], bytes[54], bytes[56]) = (3, machine, 64, 56, segments.len() as u8);
        bytes.extend(segments.iter().flat_map(|kind| [*kind].into_iter().chain([0; 55])));
        bytes
    }

    #[test]
    fn only_a_static_program_for_x86_64_is_taken() {
        // A static position-independent one has a dynamic segment, but no interpreter.
        assert_eq!(check(&program(62, &[1, 2])), Ok(()));
        assert_eq!(check(&program(62, &[6, 3, 1])), Err("dynamically linked"));
        assert_eq!(check(&program(183, &[1])), Err("not for x86-64"));
        assert_eq!(check(&program(62, &[1, 1])[..100]), Err("cut short"));
        assert_eq!(check(b"#!/bin/sh\n"), Err("not a 64-bit ELF program"));
    }

    #[test]
    fn a_refusal_names_the_remedy_and_the_cause() {
        let error = format!("{:#}", check_agent(Path::new("/bin/sh")).unwrap_err());
        assert!(error.ends_with("`cargo xtask agent`: it is dynamically linked"), "{error}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn headers_beyond_the_file_are_refused(first in 120_u64.., size: u16, count in 1_u16..) {
            let mut bytes = program(62, &[1]);
            bytes[32..40].copy_from_slice(&first.to_le_bytes());
            bytes[54..58].copy_from_slice(&[size.to_le_bytes(), count.to_le_bytes()].concat());
            prop_assert_eq!(check(&bytes), Err("cut short"));
        }
    }
}
