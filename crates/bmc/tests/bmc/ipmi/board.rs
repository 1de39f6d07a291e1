//! What the test server's commands act on.

#[derive(Default)]
pub struct Board {
    /// Without one, the command is unknown.
    pub guid: Option<[u8; 16]>,
    pub is_on: bool,
    pub flags: [u8; 2],
    pub keeps_flags_past_a_minute: bool,
    /// The flags at each power-on.
    pub boots: Vec<[u8; 2]>,

    pub busy_replies: u32,
    pub ignored_switches: u32,
    pub refuses_switches_with: Option<u8>,
    pub drops_one_time_flags: bool,
    /// Neither the persistent bit, nor any option but the flags, nor a way to read them.
    pub is_minimal: bool,
}

impl Board {
    /// Gives the completion code and the data.
    pub fn obey(&mut self, command: (u8, u8, &[u8])) -> Vec<u8> {
        match command {
            _ if self.busy_replies > 0 => {
                self.busy_replies -= 1;
                return vec![0xc0];
            }
            (6, 0x37, []) => return self.guid.map_or(vec![0xc1], |guid| [&[0], &guid[..]].concat()),
            (0, 0x01, []) => return vec![0, 0x60 | u8::from(self.is_on), 0, 0],
            (0, 0x02, _) if let Some(code) = self.refuses_switches_with => return vec![code],
            (0, 0x02, _) if self.ignored_switches > 0 => self.ignored_switches -= 1,
            (0, 0x02, [0]) => self.is_on = false,
            (0, 0x02, [1]) => {
                self.boots.extend((!self.is_on).then_some(self.flags));
                self.is_on = true;
            }
            (0, 0x08, [5, 0xc0..=0xff, ..] | [0..5, ..]) | (0, 0x09, _) if self.is_minimal => return vec![0x80],
            (0, 0x08, [5, 0..0xc0, ..]) if self.drops_one_time_flags => {}
            (0, 0x08, &[5, flags, device, _, _, _]) => self.flags = [flags, device],
            (0, 0x08, [3, bits]) => self.keeps_flags_past_a_minute = bits & 0x08 != 0,
            (0, 0x08, [0 | 4, ..]) => {}
            (0, 0x09, [5, 0, 0]) => return vec![0, 1, 5, self.flags[0], self.flags[1], 0, 0, 0],
            _ => return vec![0xc1],
        }
        vec![0]
    }
}
