//! Proves control of a name, by HTTP-01, TLS-ALPN-01 or DNS-01.

use std::net::IpAddr;

use conf::host_address;
use instant_acme::{ChallengeStatus, ChallengeType, Error, KeyAuthorization, Order, OrderStatus, Problem};
use ipc::{Bytes, ChallengeAnswer, Identity};
use rcgen::CustomExtension;

use super::{Acme, call, dns_hook, order::wait_while};
use crate::{
    failure::Failure,
    issued,
    message::{AcmeSettings, FromHelper},
    record::ChallengeKind,
};

/// How a validation has ended.
pub enum Validation {
    Passed,
    /// The authority does not offer this challenge, or the hook has failed. The order can still be used for another.
    NotStarted(Option<Failure>),
    Failed(Problem),
}

/// A challenge as the authority offers it.
struct Offer {
    token: String,
    key_authorization: KeyAuthorization,
}

impl ChallengeKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Http => "HTTP-01",
            Self::TlsAlpn => "TLS-ALPN-01",
            Self::Dns => "DNS-01",
        }
    }

    fn wire_type(self) -> ChallengeType {
        match self {
            Self::Http => ChallengeType::Http01,
            Self::TlsAlpn => ChallengeType::TlsAlpn01,
            Self::Dns => ChallengeType::Dns01,
        }
    }
}

/// Returns the challenges that the config can answer for a host, the most promising first. `proven` has worked before.
pub fn candidates(host: &str, proven: Option<ChallengeKind>, settings: &AcmeSettings) -> Vec<ChallengeKind> {
    use ChallengeKind::*;
    let lacks_only_80 = !settings.plain_ports.contains(&80) && settings.tls_ports.contains(&443);
    let mut kinds = Vec::from(if lacks_only_80 { [TlsAlpn, Http, Dns] } else { [Http, TlsAlpn, Dns] });
    kinds.retain(|kind| match kind {
        Dns => settings.dns_hook.is_some() && host_address(host).is_none(),
        _ if host.starts_with("*.") => false,
        Http => !settings.plain_ports.is_empty(),
        TlsAlpn => true,
    });
    kinds.sort_by_key(|&kind| Some(kind) != proven);
    kinds
}

/// Sets the answer to a challenge up, has the authority validate it, and takes the answer down again.
pub fn validate(acme: &Acme, order: &mut Order, host: &str, kind: ChallengeKind) -> Result<Validation, Failure> {
    // An authority may reuse a recent validation, and then the order is ready from the start.
    if order.state().status == OrderStatus::Pending {
        let Some(offer) = call(async || find_offer(order, kind).await)? else {
            return Ok(Validation::NotStarted(None));
        };
        let mut run = || {
            call(async || start_validation(order, kind).await)?;
            wait_while(order, OrderStatus::Pending)
        };
        if kind == ChallengeKind::Dns {
            let Some(hook) = &acme.settings.dns_hook else { return Ok(Validation::NotStarted(None)) };
            let record = format!("_acme-challenge.{}", host.trim_start_matches("*."));
            let value = offer.key_authorization.dns_value();
            let outcome = dns_hook::run(hook, "set", &record, &value).map(|()| run());
            // A hook that has failed may still have set the record.
            let cleared = dns_hook::run(hook, "clear", &record, &value);
            if let (Ok(_), Err(failure)) = (&outcome, cleared) {
                acme.link.send(&FromHelper::Warning(failure.message));
            }
            match outcome {
                Ok(validated) => validated?,
                Err(failure) => return Ok(Validation::NotStarted(Some(failure))),
            }
        } else {
            let outcome = acme.link.publish(host, answer(host, kind, offer)?).and_then(|()| run());
            acme.link.send(&FromHelper::Challenge(host.into(), None));
            outcome?;
        }
    }
    if order.state().status != OrderStatus::Invalid {
        return Ok(Validation::Passed);
    }
    let problem = call(async || find_problem(order).await)?.or(order.state().error.clone());
    let silence = Problem { r#type: None, detail: Some("invalid".into()), status: None, subproblems: Vec::new() };
    Ok(Validation::Failed(problem.unwrap_or(silence)))
}

/// An order has one name, and so one authorization.
async fn find_offer(order: &mut Order, kind: ChallengeKind) -> Result<Option<Offer>, Error> {
    let mut authorizations = order.authorizations();
    let mut authorization = authorizations.next().await.ok_or("the order's authorization")??;
    let challenge = authorization.challenge(kind.wire_type());
    Ok(challenge.map(|it| Offer { token: it.token.clone(), key_authorization: it.key_authorization() }))
}

/// Whether the authority has not been asked to validate any challenge of the order.
pub async fn is_untouched(order: &mut Order) -> Result<bool, Error> {
    if order.state().status != OrderStatus::Pending {
        return Ok(false);
    }
    let mut authorizations = order.authorizations();
    let authorization = authorizations.next().await.ok_or("the order's authorization")??;
    Ok(authorization.challenges.iter().all(|it| it.status == ChallengeStatus::Pending))
}

/// Tells the authority that the answer is in place, unless an earlier attempt has.
async fn start_validation(order: &mut Order, kind: ChallengeKind) -> Result<(), Error> {
    if !is_untouched(order).await? {
        return Ok(());
    }
    let mut authorizations = order.authorizations();
    let mut authorization = authorizations.next().await.ok_or("the order's authorization")??;
    let Some(mut challenge) = authorization.challenge(kind.wire_type()) else { return Ok(()) };
    match challenge.set_ready().await {
        // An authority that validates at once reports a failure here, and the order's status shows it too.
        Err(Error::Api(problem))
            if ["connection", "dns", "tls", "incorrectResponse"].contains(&super::problem::kind(&problem)) =>
        {
            Ok(())
        }
        outcome => outcome,
    }
}

async fn find_problem(order: &mut Order) -> Result<Option<Problem>, Error> {
    let mut authorizations = order.authorizations();
    let mut authorization = authorizations.next().await.ok_or("the order's authorization")??;
    Ok(authorization.refresh().await?.challenges.iter().find_map(|challenge| challenge.error.clone()))
}

fn answer(host: &str, kind: ChallengeKind, offer: Offer) -> Result<ChallengeAnswer, Failure> {
    if kind == ChallengeKind::Http {
        return Ok(ChallengeAnswer::Http {
            token: offer.token,
            key_authorization: offer.key_authorization.as_str().into(),
        });
    }
    let (key, mut params) = (issued::new_key()?, issued::params_for(host)?);
    params.custom_extensions.push(CustomExtension::new_acme_identifier(offer.key_authorization.digest().as_ref()));
    let identity =
        Identity { chain: vec![Bytes(params.self_signed(&key)?.der().to_vec())], key: Bytes(key.serialize_der()) };
    Ok(ChallengeAnswer::TlsAlpn { server_name: host_address(host).map_or_else(|| host.into(), reverse_name), identity })
}

/// Returns an address's name in reverse DNS, which stands for it in SNI (RFC 8738 section 6).
fn reverse_name(address: IpAddr) -> String {
    match address {
        IpAddr::V4(address) => {
            address.octets().iter().fold("in-addr.arpa".into(), |rest, octet| format!("{octet}.{rest}"))
        }
        IpAddr::V6(address) => address
            .octets()
            .iter()
            .fold("ip6.arpa".into(), |rest, octet| format!("{:x}.{:x}.{rest}", octet & 15, octet >> 4)),
    }
}

#[cfg(test)]
mod tests {
    use super::{ChallengeKind::*, *};

    #[test]
    fn the_challenges_follow_the_listeners_the_name_and_the_last_success() {
        let settings = |plain: &[u16], dns_hook: Option<&str>| AcmeSettings {
            plain_ports: plain.into(),
            tls_ports: vec![443],
            dns_hook: dns_hook.map(Into::into),
            ..AcmeSettings::default()
        };
        assert_eq!(candidates("a.example", None, &settings(&[80], None)), [Http, TlsAlpn]);
        assert_eq!(candidates("a.example", None, &settings(&[8080], None)), [TlsAlpn, Http]);
        assert_eq!(candidates("a.example", None, &settings(&[], None)), [TlsAlpn]);
        let with_hook = settings(&[80], Some("hook"));
        assert_eq!(candidates("a.example", Some(Dns), &with_hook), [Dns, Http, TlsAlpn]);
        assert_eq!(candidates("*.a.example", Some(Http), &with_hook), [Dns]);
        assert_eq!(candidates("192.0.2.1", None, &with_hook), [Http, TlsAlpn]);
    }

    #[test]
    fn an_address_is_validated_under_its_reverse_name() {
        assert_eq!(reverse_name([192, 0, 2, 1].into()), "1.2.0.192.in-addr.arpa");
        let expected = format!("a.1.{}8.b.d.0.1.0.0.2.ip6.arpa", "0.".repeat(22));
        assert_eq!(reverse_name("2001:db8::1a".parse().unwrap()), expected);
    }
}
