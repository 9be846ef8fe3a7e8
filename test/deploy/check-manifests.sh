#!/usr/bin/env bash
# Checks deploy/ as far as that goes without a container engine. Needs docker compose, kubectl and promtool.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/../.." && pwd)
cd "$checkout/deploy"

if command -v docker-compose > /dev/null; then docker-compose config --quiet; else docker compose config --quiet; fi
for kind in edge sidecar shared; do kubectl kustomize "kubernetes/$kind" > /dev/null; done
promtool check rules monitoring/alerts.yaml

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

# The dashboard's queries, parsed as if they were recording rules.
node -p '
  const queries = require("./monitoring/dashboard.json").panels.flatMap((panel) => panel.targets);
  const rules = queries.map(({ expr }, n) => ({ record: `query${n}`, expr: expr.replace(/\$__(rate_interval|range)/g, "5m").replaceAll("$upstream", ".*") }));
  JSON.stringify({ groups: [{ name: "dashboard", rules }] });
' > "$folder/dashboard.yaml"
promtool check rules "$folder/dashboard.yaml"

# The Dockerfile's own COPY and RUN lines, with a folder for each stage.
stage=0
while read -r instruction rest; do
  case "$instruction" in
    FROM) stage=$((stage + 1)) && mkdir "$folder/$stage" ;;
    RUN) (cd "$folder/$stage" && sh -c "$rest" < /dev/null) ;;
    COPY)
      read -ra words <<< "${rest#--from=build }"
      sources=("${words[@]:0:${#words[@]}-1}")
      (cd "$checkout" && cp -r "${sources[@]/#\/app/$folder/1}" "$folder/$stage/${words[-1]}")
      ;;
  esac
done < Dockerfile
(cd "$folder/$stage" && node dist/main.js demo | tail -n 1 && du -sh .)
