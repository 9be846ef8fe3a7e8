# Your application with an edge as a native sidecar (Kubernetes 1.29 or later), in front of a shared pool.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: my-app
spec:
  replicas: 2
  selector:
    matchLabels: { app: my-app }
  template:
    metadata:
      labels: { app: my-app }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # The edge is told to stop only when the application has exited, and then has nothing to drain.
      # This allows 30 s for the application, and a little for the edge to tell the pool who has left.
      terminationGracePeriodSeconds: 35
      initContainers:
        - name: throughline-edge
          image: throughline
          restartPolicy: Always
          envFrom:
            - configMapRef: { name: throughline-edge }
          env:
            # Only this pod can reach the edge.
            - { name: HOST, value: 127.0.0.1 }
            # An edge serves only /metrics there, so it needs no token.
            - { name: ADMIN_HOST, value: 0.0.0.0 }
            - { name: ADMIN_PORT, value: "9464" }
          ports:
            - { name: admin, containerPort: 9464 }
          # The kubelet's own HTTP probes come by the pod's address, and would not reach loopback.
          # "-Y off" keeps them from any http_proxy that the pod has.
          startupProbe:
            exec:
              command: [wget, -Y, "off", -q, -O, /dev/null, "http://127.0.0.1:8787/readyz"]
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 30
          livenessProbe:
            exec:
              command: [wget, -Y, "off", -q, -O, /dev/null, "http://127.0.0.1:8787/healthz"]
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            requests: { cpu: 25m, memory: 96Mi }
            # It holds each request's body until the answer begins.
            limits: { memory: 512Mi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
      containers:
        - name: app
          image: registry.example.com/my-app
          env:
            # Databricks' chat template forces https on DATABRICKS_HOST, so leave that at the workspace.
            - { name: API_PROXY, value: "http://127.0.0.1:8787/serving-endpoints/my-agent/invocations" }
            # For named upstreams:
            # - { name: ANTHROPIC_BASE_URL, value: "http://127.0.0.1:8787/claude" }
            # - { name: OPENAI_BASE_URL, value: "http://127.0.0.1:8787/openai/v1" }
