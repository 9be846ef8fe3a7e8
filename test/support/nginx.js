import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { ensure } from "./programs.js";
import { somePort } from "./redis-server.js";

/** A real nginx as one process. `http` gives the inside of its `http` block, for a port. */
export async function startNginx(http) {
  const folder = mkdtempSync(join(tmpdir(), "throughline-nginx-"));
  const paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(
    (name) => `${name}_temp_path ${folder};`,
  );
  // As root, some builds look for a group "nobody" that Debian does not have.
  const user = process.getuid?.() === 0 ? "user root;" : "";
  for (;;) {
    const port = somePort();
    const main = `${user} daemon off; master_process off; pid nginx.pid; error_log stderr; events { worker_connections 1024; }`;
    writeFileSync(
      join(folder, "nginx.conf"),
      `${main} http { access_log off; ${paths.join(" ")}\n${http(port)}\n}`,
    );
    const child = spawn(ensure("nginx"), ["-p", folder, "-e", "stderr", "-c", "nginx.conf"], {
      stdio: ["ignore", "ignore", "pipe"],
    });
    const [complaints, exited] = [text(child.stderr), once(child, "close")];
    const kill = () => {
      process.off("exit", kill);
      child.kill("SIGKILL");
      rmSync(folder, { recursive: true, force: true });
      return exited;
    };
    // It says nothing when it is ready, but writes this file once its port is open.
    while (child.exitCode === null && !existsSync(join(folder, "nginx.pid"))) await sleep(10);
    if (child.exitCode === null) {
      process.on("exit", kill);
      return { url: `http://127.0.0.1:${port}`, pid: child.pid, kill };
    }
    if (!(await complaints).includes("already in use")) throw new Error(await complaints);
  }
}
