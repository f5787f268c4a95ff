//! The classic BPF program by which the kernel picks a socket for each QUIC packet (SO_ATTACH_REUSEPORT_CBPF in
//! socket(7)). It needs no privilege.
//!
//! A packet whose connection id names a socket that a worker reads goes there, whatever address it comes from. Any other
//! goes to a worker of the serving generation, by its id, so that all Initials of one client reach the same worker. That
//! worker answers a dead worker's clients with a stateless reset.

use std::{io, ops::Range};

use ipc::quic::id_prefix;
use libc::{
    BPF_A, BPF_ABS, BPF_ADD, BPF_ALU, BPF_AND, BPF_B, BPF_JA, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_LEN, BPF_MOD,
    BPF_RET, BPF_W, sock_filter,
};
use nix::sys::socket::{setsockopt, sockopt::AttachReusePortCbpf};
use socket2::Socket;

/// Keeps the program within the smallest `net.core.optmem_max` in use. Further ranges are joined into the last.
const MAX_RANGES: usize = 128;

/// The sockets that packets may go to, by their index in the group.
#[derive(PartialEq, Eq)]
pub struct Steering {
    /// The sockets that a worker reads.
    read: Vec<Range<u16>>,
    /// The sockets that take new clients.
    default: Range<u16>,
}

impl Steering {
    /// `default` must not be empty. If it has gaps, only the part before the first is used.
    pub fn new(read: Vec<u16>, default: Vec<u16>) -> Self {
        Self { read: ranges(read), default: ranges(default).swap_remove(0) }
    }

    /// Replaces the program of the group that `member` is in.
    pub fn attach(&self, member: &Socket) -> io::Result<()> {
        let mut program = self.program();
        let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
        Ok(setsockopt(member, AttachReusePortCbpf, &program)?)
    }

    fn program(&self) -> Vec<sock_filter> {
        let jump = |code: u32, k: u32, jt, jf| sock_filter { code: (BPF_JMP | code) as u16, jt, jf, k };
        let step = |code: u32, k: u32| sock_filter { code: code as u16, jt: 0, jf: 0, k };
        let mut program = vec![
            // A load past the end would pick socket 0, which may have no reader.
            step(BPF_LD | BPF_W | BPF_LEN, 0),
            jump(BPF_JGE, 10, 1, 0),
            step(BPF_RET, self.default.start.into()),
            // The id starts at byte 6 of a long header, and at byte 1 of a short one (RFC 8999 section 5).
            step(BPF_LD | BPF_B | BPF_ABS, 0),
            jump(BPF_JSET, 0x80, 0, 2),
            step(BPF_LD | BPF_W | BPF_ABS, 6),
            jump(BPF_JA, 1, 0, 0),
            step(BPF_LD | BPF_W | BPF_ABS, 1),
        ];
        for range in &self.read {
            program.extend([
                jump(BPF_JGE, id_prefix(range.start), 0, 3),
                jump(BPF_JGE, id_prefix(range.end), 2, 0),
                step(BPF_ALU | BPF_AND, u16::MAX.into()),
                step(BPF_RET | BPF_A, 0),
            ]);
        }
        program.extend([
            step(BPF_ALU | BPF_MOD, self.default.len() as u32),
            step(BPF_ALU | BPF_ADD, self.default.start.into()),
            step(BPF_RET | BPF_A, 0),
        ]);
        program
    }
}

/// Joins consecutive indices.
fn ranges(mut indices: Vec<u16>) -> Vec<Range<u16>> {
    indices.sort_unstable();
    let mut ranges: Vec<Range<u16>> = Vec::new();
    for index in indices {
        let is_full = ranges.len() == MAX_RANGES;
        match ranges.last_mut() {
            Some(last) if last.end == index || is_full => last.end = index + 1,
            _ => ranges.push(index..index + 1),
        }
    }
    ranges
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;

    use nix::poll::{PollFd, PollFlags, poll};

    use super::{super::UdpAddress, *};

    #[test]
    fn a_packet_goes_to_the_socket_that_its_id_names_only_if_that_is_read() {
        use std::os::fd::AsFd;
        let first = UdpAddress { address: ([127, 0, 0, 1], 0).into(), dual_stack: false }.bind(true).unwrap();
        let address = UdpAddress { address: first.local_addr().unwrap().as_socket().unwrap(), dual_stack: false };
        let sockets: Vec<_> = [first].into_iter().chain((1..6).map(|_| address.bind(true).unwrap())).collect();
        Steering::new(vec![5, 1, 4], vec![4, 5]).attach(&sockets[0]).unwrap();

        let client = UdpSocket::bind("127.0.0.1:0").unwrap();
        let receiver = |packet: &[u8]| {
            client.send_to(packet, address.address).unwrap();
            let mut all: Vec<_> = sockets.iter().map(|socket| PollFd::new(socket.as_fd(), PollFlags::POLLIN)).collect();
            poll(&mut all, 10_000_u16).unwrap();
            let index = all.iter().position(|socket| socket.any() == Some(true)).unwrap();
            UdpSocket::from(sockets[index].try_clone().unwrap()).recv(&mut [0]).unwrap();
            index
        };
        for header in [&[0x40][..], &[0xc0, 0, 0, 0, 1, 12]] {
            let by_id = |prefix: u32| receiver(&[header, &prefix.to_be_bytes(), &[0; 30]].concat());
            assert_eq!([0, 1, 2, 3, 4, 5, 6].map(id_prefix).map(by_id), [4, 1, 4, 5, 4, 5, 4]);
            assert_eq!([0, 1, u32::MAX].map(by_id), [4, 5, 5]);
        }
        assert_eq!(receiver(&[0x40, 1]), 4);
    }
}
