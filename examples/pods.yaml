# Two workloads to try with `nodeling explain -f`, or to apply in a sandbox.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: storefront
spec:
  replicas: 3
  selector:
    matchLabels: {app: storefront}
  template:
    metadata:
      labels: {app: storefront}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: storefront}
      containers:
        - name: web
          image: example.com/storefront:1
          resources:
            requests: {cpu: 500m, memory: 1Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: training
spec:
  template:
    metadata:
      annotations:
        nodeling/run-time: 3s
    spec:
      restartPolicy: Never
      nodeSelector:
        hardware: local_gpu
      containers:
        - name: train
          image: example.com/training:1
          resources:
            requests: {cpu: 2, memory: 4Gi}
