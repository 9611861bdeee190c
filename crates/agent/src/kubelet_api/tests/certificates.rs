use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use nodeling_model::node::NodeAddress;
use serde_json::{Value, json};
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::prelude::FromDer;

use super::fixture::*;
use crate::apiserver::scripted::{Reply, Request};

#[tokio::test]
async fn a_self_signed_certificate_has_the_kubelet_s_names_and_is_kept() {
    let setup = Setup::new();
    setup.config.check().unwrap();
    assert!(!setup.config.cert_dir.exists());
    let first = setup.serve(cluster).serving_certificate().await.unwrap();
    let files = ["kubelet.crt", "kubelet.key"].map(|name| setup.config.cert_dir.join(name));
    assert_eq!(*identity(&files.each_ref().map(|path| fs::read_to_string(path).unwrap())).cert[0], *first);
    assert_eq!(files[1].metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(setup.serve(cluster).serving_certificate().await, Some(first));

    fs::remove_file(&files[1]).unwrap();
    let error = setup.config.check().unwrap_err();
    assert!(error.exit_status() == 2 && error.to_string().contains("kubelet.key"), "{error}");
}

#[tokio::test]
async fn given_files_are_read_again_and_a_mismatched_pair_changes_nothing() {
    let mut setup = Setup::new();
    let files = ["tls.crt", "tls.key"].map(|name| setup.dir.path().join(name));
    let [old, new] = ["old", "new"].map(|name| setup.authority.pems(&subject(name, "g")));
    files.iter().zip(&old).for_each(|(path, pem)| fs::write(path, pem).unwrap());
    setup.config.settings.tls_files = Some(files.clone());
    let (served, admin) = (setup.serve(cluster), setup.authority.user("admin"));
    assert_eq!(served.status("GET /pods", Some(&admin), "").await, 200);

    // The CA was read last, so by the time that it is read again, the pair has been looked at too.
    let next = Authority::new();
    fs::write(&files[0], &new[0]).unwrap();
    fs::write(setup.config.settings.client_ca_file.as_ref().unwrap(), next.0.pem()).unwrap();
    assert!(setup.config.check().unwrap_err().to_string().contains("the key does not belong to the certificate"));
    eventually(async || served.status("GET /pods", Some(&admin), "").await == 401).await;
    assert_eq!(served.status("GET /pods", Some(&next.user("admin")), "").await, 200);
    assert_eq!(served.serving_certificate().await.unwrap(), *identity(&old).cert[0]);

    fs::write(&files[1], &new[1]).unwrap();
    eventually(async || served.serving_certificate().await.unwrap() == *identity(&new).cert[0]).await;
    assert!(!setup.config.cert_dir.exists());
}

struct PublicKey<'a>(&'a [u8]);

impl rcgen::PublicKeyData for PublicKey<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}

/// Signs each request for `a` and 192.0.2.7. A real signer cannot give a life as short as the first's.
fn signer(issued: Arc<Mutex<Vec<Vec<u8>>>>) -> impl FnMut(&Request) -> Reply {
    let (authority, mut status) = (Authority::new(), Value::Null);
    move |request| {
        if let Some(pem) = request.body["spec"]["request"].as_str() {
            let der = x509_parser::pem::parse_x509_pem(&BASE64.decode(pem).unwrap()).unwrap().1.contents;
            let info = X509CertificationRequest::from_der(&der).unwrap().1.certification_request_info;
            let mut subject = subject("system:node:a", "system:nodes");
            subject.subject_alt_names =
                rcgen::CertificateParams::new(["a", "192.0.2.7"].map(String::from)).unwrap().subject_alt_names;
            if issued.lock().unwrap().is_empty() {
                let now = Duration::from_secs(jiff::Timestamp::now().as_second().unsigned_abs());
                subject.not_after = rcgen::date_time_ymd(1970, 1, 1) + now + Duration::from_secs(5);
            }
            let key = PublicKey(&info.subject_pki.subject_public_key.data);
            let certificate = subject.signed_by(&key, &authority.0).unwrap();
            issued.lock().unwrap().push(certificate.der().to_vec());
            status = json!({"certificate": BASE64.encode(certificate.pem())});
        }
        Reply::Json(json!({"status": status}))
    }
}

#[tokio::test]
async fn a_requested_certificate_is_renewed_before_it_expires_and_when_the_node_gains_an_address() {
    let (mut setup, issued) = (Setup::new(), Arc::new(Mutex::new(Vec::new())));
    setup.config.settings.request_certificate = true;
    let served = setup.serve(signer(issued.clone()));
    assert_eq!(served.serving_certificate().await, None);
    let mut addresses = vec![NodeAddress::new("Hostname", "a"), NodeAddress::new("InternalIP", "192.0.2.7")];
    served.api.set_addresses(&addresses);
    let second = || issued.lock().unwrap().get(1).cloned();
    eventually(async || second().is_some() && served.serving_certificate().await == second()).await;
    let spec = &served.cluster.requests("POST")[0].body["spec"];
    assert_eq!(
        (&spec["signerName"], &spec["usages"][1]),
        (&json!("kubernetes.io/kubelet-serving"), &json!("server auth"))
    );

    let link = setup.config.cert_dir.join("kubelet-server-current.pem");
    let stored = || fs::read_to_string(&link).ok().map(|pem| identity(&[pem.clone(), pem]).cert[0].to_vec());
    eventually(async || stored() == second()).await;
    assert!(link.is_symlink());
    assert_eq!(setup.serve(|_| Reply::Hang).serving_certificate().await, second());

    addresses.push(NodeAddress::new("ExternalIP", "192.0.2.8"));
    served.api.set_addresses(&addresses);
    eventually(async || issued.lock().unwrap().len() == 3).await;
}
