apiVersion: v1
kind: Service
metadata:
  name: throughline
spec:
  selector: { app: throughline }
  ports:
    - { name: http, port: 8787, targetPort: http }
