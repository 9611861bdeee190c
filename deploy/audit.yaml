# Audits the kubelet of every Linux node, for Prometheus to scrape. docs/monitoring.md explains it.
apiVersion: v1
kind: Namespace
metadata:
  name: nodeling-audit
  # The stricter levels forbid a hostPath volume. The pods meet every other rule of "restricted".
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
# The pods open no connections.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: no-egress, namespace: nodeling-audit}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: nodeling-audit}
  policyTypes: [Egress]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: nodeling-audit, namespace: nodeling-audit}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: nodeling-audit}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: nodeling-audit}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "10269"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      # These nodes have no host to read.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
                  - {key: type, operator: NotIn, values: [virtual-kubelet]}
                  - {key: nodeling/pool, operator: DoesNotExist}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: audit
          image: localhost/nodeling:0.1.0 # From `scripts/package --format image`. Name your own registry here.
          args:
            - audit
            - --host-root=/host
            - --hostname-override=$(NODE_NAME) # A pod sees its own host name, even in the host's /proc.
            - --listen=0.0.0.0:10269 # In an IPv6 cluster, [::]:10269.
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          ports: [{name: metrics, containerPort: 10269}]
          readinessProbe:
            tcpSocket: {port: metrics}
          resources:
            requests: {cpu: 5m, memory: 16Mi}
            limits: {memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # Without propagation, the pod would keep other pods' volumes mounted after they have gone.
          volumeMounts: [{name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}]
      # Each distribution keeps the kubelet's files somewhere else.
      volumes: [{name: host, hostPath: {path: /, type: Directory}}]
