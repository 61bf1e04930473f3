apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: reviewlanes
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: reviewlanes
