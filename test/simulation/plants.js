/** Safeguards that `--plant` takes out, to show that the simulation would notice. */

/** Changes the fence and the write that reach the store, given the run as it is stored. */
const rewriting = (rewrite) => (runs) => {
  for (const method of ["append", "end"]) {
    const write = runs[method].bind(runs);
    runs[method] = (id, fence, entry, closing) =>
      write(id, ...rewrite(runs.runs.get(id)?.run, fence, entry), closing);
  }
};

/** `alter` gets the shared store's runs. `edit` is made to a module as it loads. */
export const PLANTS = {
  fence: { alter: rewriting((stored, fence, write) => [stored?.fence ?? fence, write]) },
  jump: { edit: { file: "core/log/view.js", from: /SEQUENCE_JUMP = [\d_]+/, to: "SEQUENCE_JUMP = 0" } },
  "shared-answer": {
    edit: {
      file: "server/routes/deliver.js",
      from: /const mayBeJoined = /,
      to: "const mayBeJoined = false && ",
    },
  },
  "stopped-answer": {
    edit: {
      file: "core/run/join.js",
      from: /delivery\.closed === "for_good" \|\| unreadFor/,
      to: "unreadFor",
    },
  },
  stop: {
    edit: { file: "core/run/join.js", from: /stopsWithClient: isModelApi/, to: "stopsWithClient: false" },
  },
  "leg-for-nobody": {
    edit: {
      file: "runtime/driver/effects.js",
      from: /await owner\.abandonTimer\?\.clientIsBack\(\)/,
      to: "",
    },
  },
  "own-bytes": {
    edit: {
      file: "protocols/messages/admission.js",
      from: /firstLeg: sent/,
      to: "firstLeg: new sent.constructor(JSON.stringify(JSON.parse(sent.text())))",
    },
  },
  budget: { edit: { file: "core/run/retries.js", from: /this\.budget\.spend\(\)/, to: "true" } },
  action: {
    edit: { file: "protocols/messages/first-leg.js", from: /get acts\(\) \{/, to: "$& return false;" },
  },
  "lost-call": {
    edit: {
      file: "protocols/mending/held-leg.js",
      from: /this\.needsCall = needsCall/,
      to: "this.needsCall = false",
    },
  },
  "held-action": {
    edit: { file: "protocols/mending/held-leg.js", from: /get hasServerCall\(\) \{/, to: "$& return false;" },
  },
  hold: {
    edit: { file: "protocols/mending/hold.js", from: /of === "call" && level !== "none"/, to: "false" },
  },
  append: {
    alter: rewriting((stored, fence, write) => [
      fence,
      stored && !stored.ended ? { ...write, index: Math.max(write.index, stored.length) } : write,
    ]),
  },
};
