# The pool is the layout `shared`, which is applied by itself so that each can be deployed without the other.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, disruption-budget.yaml]
images:
  - name: throughline
    newName: registry.example.com/throughline
    newTag: 0.3.0
configMapGenerator:
  - name: throughline-edge
    literals:
      - UPSTREAM_KIND=throughline
      # From another namespace: http://throughline.<the pool's namespace>:8787
      - UPSTREAM_URL=http://throughline:8787
