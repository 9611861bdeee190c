//! Every setting, once: its flag and TOML key, its KubeletConfiguration field, its default and its help.

/// How a setting's value is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ValueType {
    Text,
    /// In a TOML file, relative to that file.
    Path,
    Bool,
    Number,
    Duration,
    /// A duration, which a KubeletConfiguration gives as a number of seconds.
    Seconds,
    List,
    /// In a flag, this character stands between each key and its value.
    Map(char),
}

/// A heading of `--help`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Files,
    Cluster,
    Identity,
    Registration,
    Reservations,
    Eviction,
    Heartbeat,
    Host,
    Monitoring,
    /// Read from a kubelet's settings so that they can be audited. `--runtime cri` uses those that have a help text.
    Kubelet,
    /// Read only with `--runtime cri`.
    Containers,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyDefinition {
    name: &'static str,
    field: &'static str,
    group: Group,
    value_type: ValueType,
    placeholder: &'static str,
    default: &'static str,
    help: &'static str,
}

impl KeyDefinition {
    /// Either `flag` or `field` is empty if the setting has only the other.
    pub const fn of_kubelet(
        flag: &'static str,
        field: &'static str,
        value_type: ValueType,
        default: &'static str,
    ) -> Self {
        Self { name: flag, field, group: Group::Kubelet, value_type, placeholder: "", default, help: "" }
    }
}

macro_rules! keys {
    ($($group:ident { $($key:ident: $name:literal $field:literal $value_type:expr, $placeholder:literal = $default:literal $help:literal;)* })*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Key {
            $($($key,)*)*
            /// A kubelet's setting that is not in [`Self::ALL`]. Whoever checks it defines it, so the daemon stays small.
            Other(&'static KeyDefinition),
        }

        impl Key {
            pub const WITH_CONTAINERS: &[Self] = &[$($(Self::$key,)*)*];

            const fn definition(self) -> &'static KeyDefinition {
                use ValueType::*;
                match self {$($(
                    Self::$key => &KeyDefinition {
                        name: $name,
                        field: $field,
                        group: Group::$group,
                        value_type: $value_type,
                        placeholder: $placeholder,
                        default: $default,
                        help: $help,
                    },
                )*)*
                    Self::Other(definition) => definition,
                }
            }
        }
    };
}

// Key: "flag and TOML key" "KubeletConfiguration field" shape, "placeholder" = "default" "help";
keys! {
    Files {
        Config: "config" "" Path, "FILE" = ""
            "Read settings from FILE, in nodeling's TOML or as a KubeletConfiguration (YAML or JSON). \
             Flags override it";
        ConfigDir: "config-dir" "" Path, "DIR" = ""
            "Also read every *.conf file under DIR, in lexical order. Each overrides --config and the files before it";
    }
    Cluster {
        Kubeconfig: "kubeconfig" "" Path, "FILE" = ""
            "A kubeconfig with the cluster to join and the node's credentials";
        BootstrapKubeconfig: "bootstrap-kubeconfig" "" Path, "FILE" = ""
            "A kubeconfig, usually with a bootstrap token, used to request a client certificate when --kubeconfig has \
             no valid one";
        KubeconfigDir: "kubeconfig-dir" "" Path, "DIR" = ""
            "If neither --kubeconfig nor --bootstrap-kubeconfig is set, use DIR/kubeconfig or DIR/bootstrap-kubeconfig \
             if one exists";
        CertDir: "cert-dir" "" Path, "DIR" = ""
            "Where requested certificates are kept [default: pki in the state directory, or with --runtime cri in \
             --root-dir]";
        RotateCertificates: "rotate-certificates" "rotateCertificates" Bool, "BOOL" = "false"
            "Request a new client certificate before the present one expires";
        StateDir: "state-dir" "" Path, "DIR" = ""
            "Where the agent keeps its instance ID and issued credentials [default: $STATE_DIRECTORY, else \
             /var/lib/nodeling for root, else ~/.local/state/nodeling]";
        KubernetesVersion: "kubernetes-version" "" Text, "VERSION" = ""
            "The Kubernetes release to follow, such as 1.37, where no API server or Node reports one [default: 1.34]";
    }
    Identity {
        HostnameOverride: "hostname-override" "" Text, "NAME" = ""
            "The Node's name [default: the host's name]";
        NodeIp: "node-ip" "" List, "IP[,IP]" = ""
            "The Node's InternalIP: one address, or one IPv4 and one IPv6. With 0.0.0.0 or ::, detect an address, \
             preferring that family";
        NodeExternalIp: "node-external-ip" "" List, "IP[,IP]" = ""
            "The Node's ExternalIP: one address, or one IPv4 and one IPv6";
        ProviderId: "provider-id" "providerID" Text, "ID" = ""
            "The machine's ID at its cloud provider";
        CloudProvider: "cloud-provider" "" Text, "external" = ""
            "With external, the Node has a taint until a cloud controller manager initialises it";
    }
    Registration {
        NodeLabels: "node-labels" "" Map('='), "KEY=VALUE,.." = ""
            "Labels for the Node, such as hardware=local_gpu";
        RegisterWithTaints: "register-with-taints" "registerWithTaints" List, "TAINT,.." = ""
            "Taints for the Node, such as size=large:NoSchedule";
        RegisterNode: "register-node" "registerNode" Bool, "BOOL" = "true"
            "Create the Node object. With --register-node=false, wait until something else creates it";
        GuardTaint: "guard-taint" "" Bool, "BOOL" = "true"
            "Taint and label the Node so that pods and load balancers avoid it, since it runs no containers. Turn this \
             off with --guard-taint=false. With --runtime cri there is no guard";
        Reregister: "reregister" "" Bool, "BOOL" = "false"
            "Create the Node again if someone deletes it";
        TakeOver: "take-over" "" Bool, "BOOL" = "false"
            "Use an existing Node of this name even if a kubelet or another agent has been running it. With \
             --runtime cri, also adopt the pods that the runtime holds";
        Runtime: "runtime" "" Text, "none|simulated|cri" = "none"
            "What happens to pods bound to the node. With none they stay Pending. With simulated they are reported as \
             running, though no container starts. With cri they run, in a container runtime such as containerd";
    }
    Reservations {
        SystemReserved: "system-reserved" "systemReserved" Map('='), "RESOURCE=AMOUNT,.." = ""
            "Resources reserved for the operating system, such as cpu=500m,memory=1Gi,ephemeral-storage=1Gi,pid=1000";
        KubeReserved: "kube-reserved" "kubeReserved" Map('='), "RESOURCE=AMOUNT,.." = ""
            "Resources reserved for Kubernetes' own daemons, such as cpu=200m,memory=512Mi";
        ReservedCpus: "reserved-cpus" "reservedSystemCPUs" Text, "LIST" = ""
            "Specific CPUs to reserve, such as 0-1,4. Their count replaces cpu in --system-reserved and \
             --kube-reserved";
        MaxPods: "max-pods" "maxPods" Number, "COUNT" = "110"
            "The maximum number of pods on the node";
        PodsPerCore: "pods-per-core" "podsPerCore" Number, "COUNT" = "0"
            "Allow at most this many pods per CPU, if that is fewer than max-pods. 0 turns this limit off";
        PodMaxPids: "pod-max-pids" "podPidsLimit" Number, "COUNT" = "-1"
            "The maximum number of PIDs in one pod, or -1 for no limit. Only --runtime cri enforces it";
        LocalStorageCapacityIsolation: "local-storage-capacity-isolation" "localStorageCapacityIsolation" Bool, "BOOL" = "true"
            "Include ephemeral-storage in the Node's capacity and allocatable";
        ExtendedResources: "extended-resources" "" Map('='), "NAME=COUNT,.." = ""
            "Extended resources to add to the Node's capacity, such as example.com/gpu=2";
        Profile: "profile" "" Text, "NAME" = ""
            "Use a provider's default reservations, thresholds and pod limit, such as gke, eks or aks. Other settings \
             override them";
        Instance: "instance" "" Text, "SIZE" = ""
            "The instance type or advertised size that a profile calculates from, such as m5.large or \
             memory=32Gi,pods=58";
    }
    Eviction {
        EvictionHard: "eviction-hard" "evictionHard" Map('<'), "SIGNAL<AMOUNT,.." = ""
            "Thresholds below which the node is under pressure and evicts pods at once. Setting any replaces all the \
             defaults: memory.available<100Mi, nodefs.available<10%, nodefs.inodesFree<5%, imagefs.available<15%, \
             imagefs.inodesFree<5%";
        MergeDefaultEviction: "merge-default-eviction-settings" "mergeDefaultEvictionSettings" Bool, "BOOL" = "false"
            "Keep the default thresholds that the main file leaves out";
        EvictionSoft: "eviction-soft" "evictionSoft" Map('<'), "SIGNAL<AMOUNT,.." = ""
            "Thresholds that evict pods only after a grace period, such as memory.available<1Gi. Each needs an \
             entry in --eviction-soft-grace-period";
        EvictionSoftGracePeriod: "eviction-soft-grace-period" "evictionSoftGracePeriod" Map('='), "SIGNAL=DURATION,.." = ""
            "How long a soft threshold must stay crossed before pods are evicted, such as memory.available=1m30s";
        EvictionMinimumReclaim: "eviction-minimum-reclaim" "evictionMinimumReclaim" Map('='), "SIGNAL=AMOUNT,.." = ""
            "How far above a crossed threshold a signal must rise to count as recovered, such as nodefs.available=1Gi";
        EvictionTransitionPeriod: "eviction-pressure-transition-period" "evictionPressureTransitionPeriod" Duration, "DURATION" = "5m"
            "How long a pressure condition stays True after the signal has recovered";
        EvictionMaxPodGracePeriod: "eviction-max-pod-grace-period" "evictionMaxPodGracePeriod" Number, "SECONDS" = "0"
            "The longest that a pod is given to stop in a soft eviction";
        IgnoreEviction: "experimental-allocatable-ignore-eviction" "" Bool, "BOOL" = "false"
            "Do not subtract the hard thresholds from allocatable, like the kubelet's deprecated flag";
    }
    Heartbeat {
        LeaseDuration: "node-lease-duration" "nodeLeaseDurationSeconds" Seconds, "DURATION" = "40s"
            "The duration of the node's Lease, which is its heartbeat. The agent renews it four times in this period";
        StatusUpdateFrequency: "node-status-update-frequency" "nodeStatusUpdateFrequency" Duration, "DURATION" = "10s"
            "How often to read the hardware again and recompute the Node's status";
        StatusReportFrequency: "node-status-report-frequency" "nodeStatusReportFrequency" Duration, "DURATION" = "5m"
            "How often to send the Node's status to the API server when it has not changed";
    }
    Host {
        RootDir: "root-dir" "" Path, "DIR" = "/var/lib/kubelet"
            "The kubelet's data directory. Its filesystem (nodefs) is measured. Only --runtime cri writes there";
        ImagefsDir: "imagefs-dir" "" Path, "DIR" = ""
            "A directory on the filesystem that holds container images (imagefs) [default: the container \
             runtime's, or else --root-dir]";
        HostRoot: "host-root" "" Path, "DIR" = "/"
            "Read the host's proc, sys and etc under DIR, such as where a container mounts them";
        HostCapture: "host-capture" "" Path, "FILE" = ""
            "Take the hardware and usage from FILE, written by nodeling capture, instead of from this host";
    }
    Monitoring {
        HealthzBindAddress: "healthz-bind-address" "healthzBindAddress" Text, "IP" = "127.0.0.1"
            "The address on which to serve /healthz, /readyz, /configz and /metrics";
        HealthzPort: "healthz-port" "healthzPort" Number, "PORT" = "10268"
            "The port for /healthz, /readyz, /configz and /metrics. 0 turns the server off. With --runtime cri the \
             default is 10248";
        Verbosity: "v" "" Number, "LEVEL" = "0"
            "How much to log: 3 or more adds debugging lines";
    }
    Kubelet {
        EnforceNodeAllocatable: "enforce-node-allocatable" "enforceNodeAllocatable" List, "LEVEL,.." = "pods"
            "Which cgroups get limits: pods, system-reserved, kube-reserved, those two with -compressible for CPU \
             alone, or none";
        CgroupsPerQos: "cgroups-per-qos" "cgroupsPerQOS" Bool, "BOOL" = "true"
            "Put containers under kubepods, by QoS class and pod";
        CgroupRoot: "cgroup-root" "cgroupRoot" Text, "CGROUP" = ""
            "The cgroup that holds kubepods [default: /]";
        CgroupDriver: "cgroup-driver" "cgroupDriver" Text, "cgroupfs|systemd" = "cgroupfs"
            "The runtime's cgroup driver, for a runtime that does not report it";
        SystemReservedCgroup: "system-reserved-cgroup" "systemReservedCgroup" Text, "CGROUP" = ""
            "The existing cgroup to limit to --system-reserved, such as /system.slice";
        KubeReservedCgroup: "kube-reserved-cgroup" "kubeReservedCgroup" Text, "CGROUP" = ""
            "The existing cgroup to limit to --kube-reserved";
        CpuManagerPolicy: "cpu-manager-policy" "cpuManagerPolicy" Text, "" = "none" "";
        ReservedMemory: "reserved-memory" "reservedMemory" List, "" = "" "";
        PodLogsDir: "pod-logs-dir" "podLogsDir" Text, "DIR" = "/var/log/pods"
            "Where containers' logs are written";
        FailCgroupV1: "fail-cgroupv1" "failCgroupV1" Bool, "BOOL" = ""
            "Refuse to start on cgroup v1 [default: true if --kubernetes-version is 1.35 or later]";
        PodCidr: "pod-cidr" "podCIDR" Text, "" = "" "";
    }
    Containers {
        RuntimeEndpoint: "container-runtime-endpoint" "containerRuntimeEndpoint" Text, "unix://PATH" = "unix:///run/containerd/containerd.sock"
            "The container runtime's socket";
        ImageEndpoint: "image-service-endpoint" "imageServiceEndpoint" Text, "unix://PATH" = ""
            "The image service's socket [default: --container-runtime-endpoint]";
        RuntimeRequestTimeout: "runtime-request-timeout" "runtimeRequestTimeout" Duration, "DURATION" = "2m"
            "How long a request to the runtime may take, except an image pull";
        CpuCfsQuota: "cpu-cfs-quota" "cpuCFSQuota" Bool, "BOOL" = "true"
            "Enforce containers' CPU limits";
        CpuCfsQuotaPeriod: "cpu-cfs-quota-period" "cpuCFSQuotaPeriod" Duration, "DURATION" = "100ms"
            "The period over which a CPU limit is enforced, from 1ms to 1s";
        SingleProcessOomKill: "single-process-oom-kill" "singleProcessOOMKill" Bool, "BOOL" = ""
            "When a container runs out of memory, kill one of its processes instead of all";
        ClusterDns: "cluster-dns" "clusterDNS" List, "IP,.." = ""
            "The name servers of pods whose DNS policy is ClusterFirst";
        ClusterDomain: "cluster-domain" "clusterDomain" Text, "DOMAIN" = ""
            "The cluster's DNS domain, such as cluster.local, which pods search first";
        ResolvConf: "resolv-conf" "resolvConf" Path, "FILE" = "/etc/resolv.conf"
            "The file from which pods get the host's DNS settings. If empty, they get none";
        AllowedUnsafeSysctls: "allowed-unsafe-sysctls" "allowedUnsafeSysctls" List, "NAME,.." = ""
            "Sysctls that pods may set besides the safe ones. A name may end in *";
        SeccompDefault: "seccomp-default" "seccompDefault" Bool, "BOOL" = "false"
            "Give containers that name no seccomp profile the runtime's default one";
        SerializeImagePulls: "serialize-image-pulls" "serializeImagePulls" Bool, "BOOL" = "false"
            "Pull one image at a time";
        MaxParallelImagePulls: "max-parallel-image-pulls" "maxParallelImagePulls" Number, "COUNT" = ""
            "The most images to pull at a time";
        RegistryQps: "registry-qps" "registryPullQPS" Number, "COUNT" = "5"
            "The most image pulls to begin in a second, or 0 for no limit";
        RegistryBurst: "registry-burst" "registryBurst" Number, "COUNT" = "10"
            "The most image pulls to begin at once, before --registry-qps applies";
        NodeStatusMaxImages: "node-status-max-images" "nodeStatusMaxImages" Number, "COUNT" = "50"
            "The most images to list in the Node's status, or -1 for all";
        FailSwapOn: "fail-swap-on" "failSwapOn" Bool, "BOOL" = "true"
            "Refuse to start if the host has swap. Pods get none in any case";
        OomScoreAdj: "oom-score-adj" "oomScoreAdj" Number, "SCORE" = "-999"
            "The agent's own oom_score_adj, from -1000 to 1000";
        ImageGcHighThreshold: "image-gc-high-threshold" "imageGCHighThresholdPercent" Number, "PERCENT" = "85"
            "Remove unused images once their filesystem is this full. 100 turns that off";
        ImageGcLowThreshold: "image-gc-low-threshold" "imageGCLowThresholdPercent" Number, "PERCENT" = "80"
            "Stop removing unused images once their filesystem is only this full";
        ImageMinimumGcAge: "minimum-image-ttl-duration" "imageMinimumGCAge" Duration, "DURATION" = "2m"
            "Keep every image for at least this long";
        ImageMaximumGcAge: "image-maximum-gc-age" "imageMaximumGCAge" Duration, "DURATION" = "0s"
            "Remove an image that has been unused for this long, however much room there is. 0s turns that off";
        ContainerLogMaxSize: "container-log-max-size" "containerLogMaxSize" Text, "SIZE" = "10Mi"
            "Rotate a container's log at this size. A negative size turns rotation off";
        ContainerLogMaxFiles: "container-log-max-files" "containerLogMaxFiles" Number, "COUNT" = "5"
            "The most log files to keep for one container, 2 or more";
        ContainerLogMonitorInterval: "container-log-monitor-interval" "containerLogMonitorInterval" Duration, "DURATION" = "10s"
            "How often to check the size of containers' logs, 3s or more";
        StaticPodPath: "pod-manifest-path" "staticPodPath" Path, "DIR" = ""
            "A directory of pod manifests, or one manifest, to run as static pods";
        FileCheckFrequency: "file-check-frequency" "fileCheckFrequency" Duration, "DURATION" = "20s"
            "How often to read --pod-manifest-path again, in case a change went unnoticed";
        ImageCredentialProviderConfig: "image-credential-provider-config" "" Path, "PATH" = ""
            "A CredentialProviderConfig, or a directory of them, that names the plugins to ask for images' passwords";
        ImageCredentialProviderBinDir: "image-credential-provider-bin-dir" "" Path, "DIR" = ""
            "The directory that holds those plugins";
        ShutdownGracePeriod: "shutdown-grace-period" "shutdownGracePeriod" Duration, "DURATION" = "0s"
            "Delay the host's shutdown for up to this long, to stop its pods. 0s turns that off";
        ShutdownGracePeriodCriticalPods: "shutdown-grace-period-critical-pods" "shutdownGracePeriodCriticalPods" Duration, "DURATION" = "0s"
            "The last part of shutdown-grace-period, which is kept for critical pods";
        ShutdownGracePeriodByPodPriority: "shutdown-grace-period-by-pod-priority" "shutdownGracePeriodByPodPriority" List, "PRIORITY=SECONDS,.." = ""
            "Instead of those two, the time for each range of priorities";
        ProtectKernelDefaults: "protect-kernel-defaults" "protectKernelDefaults" Bool, "BOOL" = "false"
            "Refuse to start if a kernel tunable is not as a node needs it, instead of setting it";
        MakeIptablesUtilChains: "make-iptables-util-chains" "makeIPTablesUtilChains" Bool, "BOOL" = "true"
            "Keep the iptables chains KUBE-IPTABLES-HINT and KUBE-FIREWALL";
        EnableServer: "enable-server" "enableServer" Bool, "BOOL" = "true"
            "Serve the kubelet's API, which kubectl logs, exec and top need";
        Address: "address" "address" Text, "IP" = "0.0.0.0"
            "The address of the kubelet's API. 0.0.0.0 and :: both mean every address";
        Port: "port" "port" Number, "PORT" = "10250"
            "The port of the kubelet's API";
        ReadOnlyPort: "read-only-port" "readOnlyPort" Number, "PORT" = "0"
            "A port on which anyone can read pods and statistics, without TLS. 0 turns it off";
        EnableDebuggingHandlers: "enable-debugging-handlers" "enableDebuggingHandlers" Bool, "BOOL" = "true"
            "Serve logs, exec, attach, port-forward, /runningpods/ and /configz";
        StreamingIdleTimeout: "streaming-connection-idle-timeout" "streamingConnectionIdleTimeout" Duration, "DURATION" = "4h"
            "Close an exec, attach or port-forward that has carried nothing for this long. 0s turns that off";
        TlsCertFile: "tls-cert-file" "tlsCertFile" Path, "FILE" = ""
            "The serving certificate, then any intermediates [default: a self-signed kubelet.crt in --cert-dir]";
        TlsKeyFile: "tls-private-key-file" "tlsPrivateKeyFile" Path, "FILE" = ""
            "The key of --tls-cert-file";
        RotateServerCertificates: "rotate-server-certificates" "serverTLSBootstrap" Bool, "BOOL" = "false"
            "Request the serving certificate from the cluster, and a new one before it expires. Each needs approval";
        TlsMinVersion: "tls-min-version" "tlsMinVersion" Text, "VERSION" = "VersionTLS12"
            "The oldest TLS to serve: VersionTLS12 or VersionTLS13";
        TlsCipherSuites: "tls-cipher-suites" "tlsCipherSuites" List, "NAME,.." = ""
            "The cipher suites for TLS 1.2, by Go's names [default: ECDHE with AES-GCM or ChaCha20]";
        ClientCaFile: "client-ca-file" "authentication.x509.clientCAFile" Path, "FILE" = ""
            "The authorities whose client certificates are believed. The API server's must be among them";
        AnonymousAuth: "anonymous-auth" "authentication.anonymous.enabled" Bool, "BOOL" = "false"
            "Take a request without credentials to be from system:anonymous";
        TokenWebhook: "authentication-token-webhook" "authentication.webhook.enabled" Bool, "BOOL" = "true"
            "Have the API server check bearer tokens";
        TokenCacheTtl: "authentication-token-webhook-cache-ttl" "authentication.webhook.cacheTTL" Duration, "DURATION" = "2m"
            "How long to remember whose a token is";
        AuthorizationMode: "authorization-mode" "authorization.mode" Text, "Webhook|AlwaysAllow" = "Webhook"
            "With Webhook, the API server decides what each user may do. With AlwaysAllow, every user may do anything";
        AuthorizedCacheTtl: "authorization-webhook-cache-authorized-ttl" "authorization.webhook.cacheAuthorizedTTL" Duration, "DURATION" = "5m"
            "How long to remember that a user has a right";
        UnauthorizedCacheTtl: "authorization-webhook-cache-unauthorized-ttl" "authorization.webhook.cacheUnauthorizedTTL" Duration, "DURATION" = "30s"
            "How long to remember that a user lacks a right";
    }
}

impl Key {
    /// The keys that every layer reads. Those of [`Group::Containers`] come last in the table, and are left out.
    pub const ALL: &[Self] = {
        let mut count = 0;
        while !matches!(Self::WITH_CONTAINERS[count].definition().group, Group::Containers) {
            count += 1;
        }
        Self::WITH_CONTAINERS.split_at(count).0
    };

    /// The flag without its dashes, and the key in our TOML.
    pub fn name(self) -> &'static str {
        self.definition().name
    }

    /// The key in a KubeletConfiguration.
    pub fn field(self) -> Option<&'static str> {
        Some(self.definition().field).filter(|field| !field.is_empty())
    }

    pub fn group(self) -> Group {
        self.definition().group
    }

    pub fn value_type(self) -> ValueType {
        self.definition().value_type
    }

    pub fn placeholder(self) -> &'static str {
        self.definition().placeholder
    }

    /// As a flag would give it. Empty where there is none, or where it depends on other things.
    pub fn default_text(self) -> &'static str {
        self.definition().default
    }

    pub fn help(self) -> &'static str {
        self.definition().help
    }

    pub fn is_flag(self) -> bool {
        use Key::*;
        const ONLY_IN_FILES: &[Key] = &[
            MergeDefaultEviction,
            PodLogsDir,
            SingleProcessOomKill,
            MaxParallelImagePulls,
            ImageMaximumGcAge,
            ContainerLogMonitorInterval,
            ShutdownGracePeriod,
            ShutdownGracePeriodCriticalPods,
            ShutdownGracePeriodByPodPriority,
        ];
        !ONLY_IN_FILES.contains(&self) && !self.name().is_empty()
    }

    /// Whether `--runtime cri` uses it, and no other runtime does.
    pub fn is_for_containers(self) -> bool {
        matches!(self.group(), Group::Kubelet | Group::Containers) && !self.help().is_empty()
    }

    /// Whether only `audit` reads it.
    pub fn is_only_audited(self) -> bool {
        self.group() == Group::Kubelet && !self.is_for_containers()
    }

    pub fn is_in_toml(self) -> bool {
        self.group() != Group::Files && !self.is_only_audited() && self != Self::IgnoreEviction
    }

    /// For messages about a KubeletConfiguration.
    pub fn field_label(self) -> &'static str {
        if self == Self::Verbosity { "logging.verbosity" } else { self.field().unwrap_or(self.name()) }
    }
}
