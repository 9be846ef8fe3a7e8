# One Throughline for many applications, at http://throughline:8787. It is also the pool for ../edge.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: throughline
spec:
  replicas: 3
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app: throughline }
  template:
    metadata:
      labels: { app: throughline }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # The pause before SIGTERM, then a drain of one whole leg.
      terminationGracePeriodSeconds: 345
      automountServiceAccountToken: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: throughline }
      containers:
        - name: throughline
          image: throughline
          envFrom:
            - configMapRef: { name: throughline }
          env:
            - { name: HOST, value: 0.0.0.0 }
            - { name: ADMIN_HOST, value: 0.0.0.0 }
            - { name: ADMIN_PORT, value: "9464" }
            - { name: REDIS_URL_FILE, value: /secrets/redis-url }
            - { name: THROUGHLINE_SECRET_FILE, value: /secrets/secret }
            - { name: ADMIN_TOKEN_FILE, value: /secrets/admin-token }
          ports:
            - { name: http, containerPort: 8787 }
            - { name: admin, containerPort: 9464 }
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            # An idle replica exits at once, which must not be before the Service has let go of it.
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 2Gi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: secrets, mountPath: /secrets, readOnly: true }
      volumes:
        - name: secrets
          secret: { secretName: throughline }
