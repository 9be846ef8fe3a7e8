import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

// The flag takes effect only in a context that is made after it is set.
setFlagsFromString("--expose-gc");
export const collectGarbage = runInNewContext("gc");
