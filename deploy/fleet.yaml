# A fleet that runs in the cluster that it fills, as two shards. docs/fleet.md explains it.
apiVersion: v1
kind: Namespace
metadata: {name: nodeling}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: fleet, namespace: nodeling}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodeling-fleet}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, delete]}
  - {apiGroups: [""], resources: [nodes/status, pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodeling-fleet}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeling-fleet}
subjects: [{kind: ServiceAccount, name: fleet, namespace: nodeling}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodeling-fleet, namespace: kube-node-lease}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodeling-fleet, namespace: kube-node-lease}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeling-fleet}
subjects: [{kind: ServiceAccount, name: fleet, namespace: nodeling}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: fleet, namespace: nodeling}
data:
  fleet.toml: |
    version = 1

    [[pool]]
    name-prefix = "sim"
    count = 100
    capacity = { cpu = 4, memory = "32Gi" }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: fleet, namespace: nodeling}
spec:
  replicas: 2 # The same number follows the slash in --shard.
  serviceName: fleet
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: nodeling-fleet}
  template:
    metadata:
      labels: {app.kubernetes.io/name: nodeling-fleet}
    spec:
      serviceAccountName: fleet
      # On one of its own nodes, a shard would be reported Running and never run.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: nodeling/pool, operator: DoesNotExist}]
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: fleet
          image: localhost/nodeling:0.1.0 # From `scripts/package --format image`. Name your own registry here.
          args:
            - fleet
            - --file=/etc/nodeling/fleet.toml
            - --shard=$(SHARD)/2
            - --keep
            - --port=0 # The kubelet's API is served only on loopback, where nothing outside this pod could reach it.
            - --allow-real-cluster # These pods need real kubelets to run on.
            - --healthz-bind-address=0.0.0.0
          env:
            - name: SHARD
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
          ports: [{name: metrics, containerPort: 10268}]
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
          resources:
            requests: {cpu: 100m, memory: 96Mi} # Enough for 5,000 nodes in each shard, before pods.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: fleet, mountPath: /etc/nodeling, readOnly: true}]
      volumes: [{name: fleet, configMap: {name: fleet}}]
