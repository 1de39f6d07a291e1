//! etcd counts every key of a range, whatever the limit, so pages that each reach to the end take quadratic time. A
//! page reaches only as far as the keys begin like its first.

/// Each entry may have 1.5 MiB.
pub const PAGE: i64 = 100;
const TOO_WIDE: i64 = 10 * PAGE;

#[derive(Default)]
pub struct Window {
    /// How many bytes the keys share, after the prefix that they all have.
    depth: usize,
}

impl Window {
    /// The end of the range that begins at `from`. At its widest, that is the end of the prefix.
    pub fn end(&self, prefix: &[u8], from: &[u8]) -> Vec<u8> {
        let mut end = from[..from.len().min(prefix.len() + self.depth)].to_vec();
        while end.pop_if(|last| *last == u8::MAX).is_some() {}
        end.last_mut().into_iter().for_each(|last| *last += 1);
        end
    }

    /// To the number of keys that the last range had.
    pub fn adjust(&mut self, count: i64) {
        self.depth = match count {
            ..=PAGE => self.depth.saturating_sub(1),
            TOO_WIDE.. => self.depth + 1,
            _ => self.depth,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PREFIX: &[u8] = b"/a/";

    /// Returns how many calls it took, and how many keys etcd would have counted.
    fn read_all(names: impl Iterator<Item = Vec<u8>>) -> (usize, usize) {
        let mut keys = Vec::from_iter(names.map(|name| [PREFIX, &name].concat()));
        keys.sort();
        keys.dedup();
        let (mut window, mut from, mut read) = (Window::default(), [PREFIX, &[0]].concat(), Vec::new());
        let (mut calls, mut counted) = (0, 0);
        while *from < b"/a0"[..] {
            let end = window.end(PREFIX, &from);
            assert!(from < end && *end <= b"/a0"[..], "{from:?} to {end:?}");
            let range = &keys[keys.partition_point(|key| *key < from)..keys.partition_point(|key| *key < end)];
            let page = &range[..range.len().min(PAGE as usize)];
            window.adjust(range.len() as i64);
            (calls, counted) = (calls + 1, counted + range.len());
            read.extend(page);
            from = page.last().map_or(end, |last| [last, &[0][..]].concat());
        }
        assert!(read.into_iter().eq(&keys));
        (calls, counted)
    }

    #[test]
    fn every_key_is_read_once_whatever_its_bytes() {
        for mut random in (0..40).map(fastrand::Rng::with_seed) {
            let count = random.usize(..6000);
            let name =
                |_| Vec::from_iter((0..random.usize(1..12)).map(|_| [0, b'/', 254, 255, 255][random.usize(..5)]));
            read_all((0..count).map(name));
        }
    }

    #[test]
    fn the_work_grows_about_as_the_keys_do() {
        let numbered = |number| format!("configmaps/default/map-{number}");
        let spread = |number| format!("pods/team-{}/web-{:x}", number % 30, fastrand::Rng::with_seed(number).u64(..));
        for name in [numbered, spread] {
            let [few, many] = [20_000, 200_000].map(|count| read_all((0..count).map(name).map(String::into_bytes)));
            // With pages that reach to the end, ten times the keys are a hundred times the counting.
            assert!(many.0 < 4000 && many.1 < 20 * few.1, "{few:?} and {many:?}");
        }
        assert_eq!(read_all((0..500).map(numbered).map(String::into_bytes)).0, 6);
    }
}
