# A standing cluster, run by the Dask operator (https://kubernetes.dask.org).
# The image is built from ../Dockerfile, and the secret holds the AWS_* variables.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: mixcast
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      containers:
        - name: scheduler
          image: registry.example.com/mixcast:0.1.0
          args: [dask, scheduler, --host, 0.0.0.0, --no-dashboard, --dashboard-address, "127.0.0.1:8787"]
          ports:
            - { name: tcp-comm, containerPort: 8786, protocol: TCP }
          readinessProbe:
            tcpSocket: { port: tcp-comm }
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 2Gi }
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: mixcast
        dask.org/component: scheduler
      ports:
        - { name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm }
  worker:
    replicas: 8
    spec:
      automountServiceAccountToken: false
      containers:
        - name: worker
          image: registry.example.com/mixcast:0.1.0
          # The operator sets DASK_WORKER_NAME and DASK_SCHEDULER_ADDRESS.
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --no-dashboard]
          envFrom:
            - secretRef: { name: mixcast-s3 }
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 2Gi }
