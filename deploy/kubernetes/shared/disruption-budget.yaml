apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: throughline
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: throughline }
