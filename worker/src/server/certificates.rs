//! Applies the certificates and challenge answers that the master sends.

use ipc::{CertificateUpdate, ToMaster};

use crate::context::Worker;

pub fn update(worker: &Worker, updates: Vec<CertificateUpdate>) {
    let tls = &worker.prepared.tls;
    for update in updates {
        match update {
            CertificateUpdate::Managed { name, identity } => tls.certificates.set_managed(&name, identity),
            CertificateUpdate::Files { cert, key, identity } => tls.certificates.set_files(cert, key, identity),
            CertificateUpdate::Challenge { name, answer, confirm } => {
                tls.challenges.set(name, answer);
                confirm.into_iter().for_each(|number| worker.master.send(&ToMaster::ChallengeInForce(number)));
            }
        }
    }
    worker.handshakes.certificate_arrived.notify();
}
