#!/usr/bin/env bash
# Installs the package outside the checkout, from `npm pack` and from a git URL, and uses it.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/../.." && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
redis=$(cd "$checkout" && node --input-type=module -e 'console.log((await import("./test/support/programs.js")).ensure("redis-server"))' | tail -n 1)
export PATH="$PATH:$(dirname "$redis")"

check() {
  mkdir "$folder/$1" && cd "$folder/$1"
  echo '{}' > package.json
  npm install --silent --prefer-offline --no-audit --no-fund "$2"
  node_modules/.bin/throughline demo | grep "One completed response" &
  node_modules/.bin/throughline demo --failover | grep "took the run over: completed"
  wait "$!"
  (cd node_modules/throughline-gateway && ls dist/server/operator/page/index.html docs/deployment.md deploy/nginx.conf)
}

# This one holds what is committed. It takes longest, since npm must build it.
check git "git+file://$checkout" &
from_git=$!
tarball=$(cd "$checkout" && npm pack --silent --pack-destination "$folder")
check packed "$folder/$tarball" &
# Each wait stands alone, since `set -e` ignores a failure on the left of `&&`.
wait "$!"
wait "$from_git"
echo "The package works from both."
