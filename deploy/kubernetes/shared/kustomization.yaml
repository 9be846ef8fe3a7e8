apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, disruption-budget.yaml]
images:
  - name: throughline
    newName: registry.example.com/throughline
    newTag: 0.1.0
configMapGenerator:
  - name: throughline
    literals:
      - UPSTREAM_URL=https://your-workspace.cloud.databricks.com
      # One whole leg. If you raise it, raise terminationGracePeriodSeconds by as much.
      - THROUGHLINE_DRAIN=330s
