# Copy this file to the repository's root and deploy that folder as a Databricks App.
# The platform sets DATABRICKS_HOST and DATABRICKS_APP_PORT.
command: [node, dist/main.js]
env:
  - { name: HOST, value: 0.0.0.0 }
  # An app takes bearer tokens only on paths under /api.
  - { name: THROUGHLINE_BASE_PATH, value: /api }
  # An app is given little time to stop.
  - { name: THROUGHLINE_DRAIN, value: 10s }
  # Secret resources of the app, under these keys.
  - { name: REDIS_URL, valueFrom: redis-url }
  - { name: THROUGHLINE_SECRET, valueFrom: secret }
