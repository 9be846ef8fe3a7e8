/**
 * Builds the package when npm installs or packs it from source.
 *
 * For `npm install --global <git URL>`, npm prepares a temporary clone, and by mistake does that in global mode too.
 * It then installs no dependencies in the clone, and puts a link to the clone where the package is about to go.
 * This script makes up for both. Whatever npm had already unpacked in that place would be lost, which is why
 * `package.json` bundles the dependencies.
 */
import { execSync } from "node:child_process";
import { existsSync, mkdirSync, realpathSync, unlinkSync } from "node:fs";
import { join } from "node:path";

// Standard output is left to npm, since `npm pack` names its tarball there.
const npm = (command) => execSync(`npm ${command}`, { stdio: ["ignore", process.stderr, process.stderr] });

if (!existsSync("node_modules/typescript"))
  npm("ci --global=false --location=project --prefix . --include=dev --ignore-scripts --no-audit --no-fund");
npm("run --silent --global=false --location=project build");

const isPreparingClone = process.env._PACOTE_NO_PREPARE_ !== undefined;
if (isPreparingClone) {
  const place = join(execSync("npm root --global").toString().trim(), process.env.npm_package_name);
  if (existsSync(place) && realpathSync(place) === realpathSync(".")) {
    unlinkSync(place);
    mkdirSync(place);
  }
}
