//! The server's side of the uwsgi protocol, for tests that mock uWSGI.

use std::collections::BTreeMap;

use super::{Cgi, Conn};

impl Cgi {
    /// Reads a WSGI request from any server, with the body that its CONTENT_LENGTH declares.
    #[track_caller]
    pub fn read_uwsgi(conn: &mut Conn) -> Self {
        let [0, low, high, 0] = conn.read_bytes(4)[..] else { panic!("the packet is not a WSGI request") };
        let block = conn.read_bytes(u16::from_le_bytes([low, high]).into());
        let (mut block, mut params) = (&block[..], BTreeMap::new());
        while !block.is_empty() {
            let [name, value] = [(); 2].map(|()| {
                let length = u16::from_le_bytes(block.split_off(..2).unwrap().try_into().unwrap());
                String::from_utf8_lossy(block.split_off(..usize::from(length)).unwrap()).into_owned()
            });
            params.insert(name, value);
        }
        let length = params.get("CONTENT_LENGTH").filter(|length| !length.is_empty());
        Self { stdin: conn.read_bytes(length.map_or(0, |length| length.parse().unwrap())), params }
    }
}
