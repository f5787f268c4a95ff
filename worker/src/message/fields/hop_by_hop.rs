//! Removes the fields that concern only one connection (RFC 9110 section 7.6.1).

use super::Fields;
use crate::message::Name;

impl Fields {
    /// Removes the hop-by-hop fields, and those that `Connection` names. `Host` always stays, since the request was
    /// routed by it.
    #[inline(always)]
    pub fn remove_hop_by_hop(&mut self) {
        if !self.only_keeps_alive() {
            self.remove_connection_options();
        }
        self.remove_all(&Name::HOP_BY_HOP);
    }

    /// Whether `Connection` is absent or just `keep-alive`, as in nearly every head. Its list then needs no parsing.
    #[inline(always)]
    pub fn only_keeps_alive(&self) -> bool {
        !self.has(Name::Connection) || self.only(Name::Connection) == Some(b"keep-alive")
    }

    #[cold]
    fn remove_connection_options(&mut self) {
        let stays = |name: Name| name == Name::Host || name == Name::KeepAlive;
        let options =
            self.list(Name::Connection).filter(|it| !stays(Name::of(it)) && !it.eq_ignore_ascii_case(b"close"));
        let mut named: Vec<_> = options.map(<[u8]>::to_ascii_lowercase).collect();
        if !named.is_empty() {
            named.sort_unstable();
            self.retain(|field| named.binary_search(&field.name.to_ascii_lowercase()).is_err());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Field;

    #[test]
    fn removing_hop_by_hop_fields_keeps_the_rest_in_order() {
        let lines = [("connection", "X-Hop, host"), ("Host", "a"), ("x-hop", "1"), ("B", "2"), ("TE", "x"), ("B", "3")];
        let mut fields: Fields =
            lines.iter().map(|(name, value)| Field::new(name.as_bytes(), value.as_bytes())).collect();
        fields.remove_hop_by_hop();
        assert_eq!(fields.as_lines(), b"Host: a\r\nB: 2\r\nB: 3\r\n");
        assert_eq!(fields.named("b").collect::<Vec<_>>(), [b"2", b"3"]);
        assert!(fields.has(Name::Host) && !fields.has(Name::Connection));
    }
}
