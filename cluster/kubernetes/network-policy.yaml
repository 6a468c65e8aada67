# Whoever reaches a scheduler or a worker can run code there, with the workers' credentials.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mixcast
spec:
  podSelector:
    matchLabels: { dask.org/cluster-name: mixcast }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { dask.org/cluster-name: mixcast }
        - podSelector:
            matchLabels: { app.kubernetes.io/name: mixcast }
        # The operator asks the scheduler which workers to retire.
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: dask-operator }
