# Runs field.toml, which is in the image, on the cluster of cluster/kubernetes/.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: mixcast-field
spec:
  schedule: "10 * * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 1800
  jobTemplate:
    spec:
      activeDeadlineSeconds: 3000
      # Enough retries to outlast the lease of a pod that was killed.
      backoffLimit: 4
      podFailurePolicy:
        rules:
          # Bad input or settings will not mend themselves.
          - action: FailJob
            onExitCodes: { operator: In, values: [2] }
      template:
        metadata:
          labels: { app.kubernetes.io/name: mixcast }
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          containers:
            - name: mixcast
              image: registry.example.com/mixcast:0.1.0
              args: [mixcast, forecast, /opt/mixcast/workflows/field.toml]
              envFrom:
                - secretRef: { name: mixcast-s3 }
              resources:
                requests: { cpu: "1", memory: 2Gi }
                limits: { memory: 2Gi }
              securityContext:
                runAsNonRoot: true
                allowPrivilegeEscalation: false
