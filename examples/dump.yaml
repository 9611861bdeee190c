# A small, made-up cluster, as `kubectl get nodes,pods -A -o yaml` would save it, less most of the fields.
# Try it with: nodeling sandbox --replay examples/dump.yaml -- kubectl get pods -A -o wide
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata:
    name: node-a
    labels: {kubernetes.io/hostname: node-a, topology.kubernetes.io/zone: zone-a}
    annotations: {example.com/address: 192.0.2.11/24}
  status:
    capacity: {cpu: "4", memory: 16Gi, pods: "58"}
    allocatable: {cpu: 3920m, memory: 15Gi, pods: "58"}
    addresses: [{type: InternalIP, address: 192.0.2.11}, {type: Hostname, address: node-a}]
    conditions: [{type: Ready, status: "True"}]
    nodeInfo: {kubeletVersion: v1.29.8, containerRuntimeVersion: "containerd://1.7.20"}
- apiVersion: v1
  kind: Node
  metadata:
    name: node-b
    labels: {kubernetes.io/hostname: node-b, topology.kubernetes.io/zone: zone-b}
    annotations: {example.com/address: 192.0.2.12/24}
  status:
    capacity: {cpu: "4", memory: 16Gi, pods: "58"}
    allocatable: {cpu: 3920m, memory: 15Gi, pods: "58"}
    addresses: [{type: InternalIP, address: 192.0.2.12}, {type: Hostname, address: node-b}]
    conditions: [{type: Ready, status: "True"}]
    nodeInfo: {kubeletVersion: v1.29.8, containerRuntimeVersion: "containerd://1.7.20"}
- apiVersion: v1
  kind: Pod
  metadata:
    name: web-5d8f-k2x7q
    namespace: shop
    labels: {app: web, pod-template-hash: 5d8f}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-5d8f, uid: old-web-5d8f, controller: true}]
  spec:
    nodeName: node-a
    serviceAccountName: web
    priorityClassName: customer-facing
    priority: 1000
    containers: [{name: web, image: "example.com/web:1", resources: {requests: {cpu: 500m}}}]
  status: {phase: Running, podIP: 198.51.100.7}
- apiVersion: v1
  kind: Pod
  metadata:
    name: web-5d8f-t9m4w
    namespace: shop
    labels: {app: web, pod-template-hash: 5d8f}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-5d8f, uid: old-web-5d8f, controller: true}]
  spec:
    nodeName: node-b
    serviceAccountName: web
    priorityClassName: customer-facing
    priority: 1000
    containers: [{name: web, image: "example.com/web:1", resources: {requests: {cpu: 500m}}}]
  status: {phase: Running}
- apiVersion: v1
  kind: Pod
  metadata:
    name: db-0
    namespace: shop
    labels: {app: db}
    ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db, uid: old-db, controller: true}]
  spec:
    nodeName: node-a
    hostname: db-0
    containers: [{name: db, image: "example.com/db:1", resources: {requests: {cpu: "1"}}}]
  status: {phase: Running}
- apiVersion: v1
  kind: Pod
  metadata:
    name: logs-v6c8p
    namespace: monitoring
    labels: {app: logs}
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: logs, uid: old-logs, controller: true}]
  spec:
    nodeName: node-a
    containers: [{name: logs, image: "example.com/logs:1", resources: {requests: {cpu: 100m}}}]
  status: {phase: Running}
- apiVersion: v1
  kind: Pod
  metadata:
    name: report-h3n5z
    namespace: shop
    labels: {job-name: report}
    ownerReferences: [{apiVersion: batch/v1, kind: Job, name: report, uid: old-report, controller: true}]
  spec:
    nodeName: node-b
    restartPolicy: Never
    containers: [{name: report, image: "example.com/report:1", resources: {requests: {cpu: "2"}}}]
  status: {phase: Succeeded}
