//! The subject, validity and public key of a certificate.

use jiff::Timestamp;
use x509_parser::pem::Pem;

pub const NODE_PREFIX: &str = "system:node:";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Certificate {
    pub user: String,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    pub public_key: Vec<u8>,
}

impl Certificate {
    /// The first certificate in a PEM file, which may hold a key too.
    pub fn parse(pem: &[u8]) -> Option<Self> {
        let block = Pem::iter_from_buffer(pem).map_while(Result::ok).find(|block| block.label == "CERTIFICATE")?;
        let certificate = block.parse_x509().ok()?;
        let name = certificate.subject().iter_common_name().next().and_then(|name| name.as_str().ok());
        let time =
            |time: x509_parser::time::ASN1Time| Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX);
        Some(Self {
            user: name.unwrap_or_default().to_owned(),
            not_before: time(certificate.validity().not_before),
            not_after: time(certificate.validity().not_after),
            public_key: certificate.public_key().subject_public_key.data.to_vec(),
        })
    }

    /// The node that it is for, if it is a node's.
    pub fn node(&self) -> Option<&str> {
        self.user.strip_prefix(NODE_PREFIX)
    }

    /// 70 to 90% of the way from `start` to expiry, as with the kubelet, so that nodes do not all rotate at once.
    pub fn rotation_time(&self, start: Timestamp) -> Timestamp {
        let life = self.not_after.duration_since(start);
        start.checked_add(life.mul_f64(0.7 + 0.2 * fastrand::f64())).unwrap_or(self.not_after)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_certificate_after_its_key_and_rotates_late_in_its_life() {
        let mut subject = rcgen::CertificateParams::default();
        subject.distinguished_name.push(rcgen::DnType::CommonName, "system:node:a");
        (subject.not_before, subject.not_after) = (rcgen::date_time_ymd(2030, 1, 1), rcgen::date_time_ymd(2030, 1, 11));
        let key = rcgen::KeyPair::generate().unwrap();
        let pem = key.serialize_pem() + &subject.self_signed(&key).unwrap().pem();

        let certificate = Certificate::parse(pem.as_bytes()).unwrap();
        assert_eq!((certificate.node(), certificate.public_key.as_slice()), (Some("a"), key.public_key_raw()));
        let window = "2030-01-08T00:00Z".parse::<Timestamp>().unwrap()..="2030-01-10T00:00Z".parse().unwrap();
        assert!((0..200).all(|_| window.contains(&certificate.rotation_time(certificate.not_before))));
        assert_eq!(Certificate::parse(&pem.as_bytes()[..pem.len() - 60]), None);
    }
}
