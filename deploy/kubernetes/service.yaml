# Headless, so that Prometheus finds and scrapes every replica, ready or not.
apiVersion: v1
kind: Service
metadata:
  name: reviewlanes
  labels: &labels
    app.kubernetes.io/name: reviewlanes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: *labels
  ports:
    - { name: metrics, port: 9464, targetPort: metrics }
