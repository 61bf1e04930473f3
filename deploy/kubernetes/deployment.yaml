apiVersion: apps/v1
kind: Deployment
metadata:
  name: reviewlanes
  labels: &labels
    app.kubernetes.io/name: reviewlanes
spec:
  replicas: 2
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # They would add REVIEWLANES_* variables, which the service reads as settings.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: reviewlanes
          image: reviewlanes
          args: [run, --config, /etc/reviewlanes/reviewlanes.toml]
          env:
            - { name: REVIEWLANES_METRICS__PORT, value: "9464" }
          envFrom:
            - secretRef: { name: reviewlanes }
          ports:
            - { name: metrics, containerPort: 9464 }
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/reviewlanes, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: config
          configMap: { name: reviewlanes }
        - name: tmp
          emptyDir: {}
