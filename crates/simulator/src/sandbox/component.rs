//! The control plane's programs and their arguments. Paths are relative to the sandbox's directory.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use super::ADMIN_KUBECONFIG;
use super::pki::{ACCOUNT_KEY, ACCOUNT_PUBLIC_KEY, CA_CERT, CA_KEY, SERVER_CERT, SERVER_KEY};

/// etcd runs without authentication, so it listens only in the private directory. It requires a port in the name.
pub const ETCD_SOCKET: &str = "etcd.sock:0";

/// It has a /24 for each of 16,384 nodes.
pub const POD_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 128, 0, 0), 10);
pub const SERVICE_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 96, 0, 0), 16);

pub const CLIENT_QPS: u32 = 1000;
pub const CLIENT_BURST: u32 = 2000;

/// One program of the control plane.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Component {
    /// `etcd`
    Etcd,
    /// `kube-apiserver`
    ApiServer,
    /// `kube-controller-manager`
    ControllerManager,
    /// `kube-scheduler`
    Scheduler,
}

impl Component {
    pub(super) const ALL: [Self; 4] = [Self::Etcd, Self::ApiServer, Self::ControllerManager, Self::Scheduler];

    pub(super) fn program(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
        }
    }

    pub(super) fn arguments(self, port: u16, controllers: bool) -> Vec<String> {
        let as_client = format!(
            "--kubeconfig={ADMIN_KUBECONFIG} --leader-elect=false --secure-port=0 --kube-api-qps={CLIENT_QPS} --kube-api-burst={CLIENT_BURST}"
        );
        let words = match self {
            Self::Etcd => format!(
                "--data-dir=etcd --unsafe-no-fsync --quota-backend-bytes=8589934592 --enable-grpc-gateway=false
                 --heartbeat-interval=20 --election-timeout=100
                 --listen-client-urls=unix://{ETCD_SOCKET} --advertise-client-urls=unix://{ETCD_SOCKET}
                 --listen-peer-urls=unix://etcd-peer.sock:0"
            ),
            Self::ApiServer => format!(
                "--etcd-servers=unix://{ETCD_SOCKET} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
                 --secure-port={port} --endpoint-reconciler-type=none --service-cluster-ip-range={SERVICE_RANGE}
                 --tls-cert-file={SERVER_CERT} --tls-private-key-file={SERVER_KEY} --client-ca-file={CA_CERT}
                 --service-account-key-file={ACCOUNT_PUBLIC_KEY} --service-account-signing-key-file={ACCOUNT_KEY}
                 --service-account-issuer=https://kubernetes.default.svc --enable-bootstrap-token-auth
                 --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction --allow-privileged {}",
                if controllers { "" } else { "--disable-admission-plugins=ServiceAccount" }
            ),
            Self::ControllerManager => format!(
                "{as_client} --controllers=*,bootstrapsigner,tokencleaner --flex-volume-plugin-dir=volumes
                 --root-ca-file={CA_CERT} --service-account-private-key-file={ACCOUNT_KEY}
                 --cluster-signing-cert-file={CA_CERT} --cluster-signing-key-file={CA_KEY}
                 --allocate-node-cidrs --cluster-cidr={POD_RANGE}"
            ),
            Self::Scheduler => as_client,
        };
        words.split_whitespace().map(str::to_owned).collect()
    }
}
