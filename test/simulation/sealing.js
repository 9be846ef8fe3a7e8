/** Ciphers and deflation take a fifth of a run's time and decide nothing, so most worlds do without them. */
import { GatewayError } from "../../dist/core/errors.js";
import { FORMAT } from "../../dist/core/log/format.js";
import { Sealer } from "../../dist/store/keyring.js";

const { seal, sealPlainSlices, open } = Sealer.prototype;
const REAL = { seal, sealPlainSlices, open };

/** Like a real seal, it opens only in the run and the slot that it was made for. */
const PRETENDED = {
  seal(slot, text) {
    return { 0: FORMAT, length: text.length, runId: this.runId, slot, text };
  },
  async sealPlainSlices(slot, slices) {
    return this.seal(slot, Buffer.concat([...slices].map((slice) => Buffer.from(slice))).toString());
  },
  open(slot, sealed) {
    if (sealed.runId === this.runId && sealed.slot === slot) return sealed.text;
    throw new GatewayError({
      code: "stored_data_unreadable",
      message: "The run's stored data has been altered.",
    });
  },
};

export function useRealSeals(real) {
  Object.assign(Sealer.prototype, real ? REAL : PRETENDED);
}
