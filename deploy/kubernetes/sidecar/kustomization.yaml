apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, disruption-budget.yaml]
images:
  - name: throughline
    newName: registry.example.com/throughline
    newTag: 0.3.0
configMapGenerator:
  - name: throughline
    literals:
      - UPSTREAM_URL=https://your-workspace.cloud.databricks.com
      # More upstreams, under /claude/ and /openai/. These hosts name their kind; for another, add its _KIND.
      # - THROUGHLINE_UPSTREAM_CLAUDE_URL=https://api.anthropic.com
      # - THROUGHLINE_UPSTREAM_OPENAI_URL=https://api.openai.com
      # One whole leg. If you raise it, raise terminationGracePeriodSeconds by as much.
      - THROUGHLINE_DRAIN=330s
