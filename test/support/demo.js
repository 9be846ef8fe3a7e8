/** `npm run demo`. In a checkout, the failover demo gets its `redis-server` as the tests do. */
import { delimiter, dirname } from "node:path";
import { ensure } from "./programs.js";

if (process.argv.includes("--failover")) process.env.PATH += delimiter + dirname(ensure("redis-server"));
process.argv.splice(2, 0, "demo");
await import("../../dist/main.js");
