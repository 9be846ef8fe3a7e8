export const FIXTURE_SECRET = "a-secret-of-more-than-thirty-two-characters";

/** The simulator's switches for each part of a fixture. */
export const FIXTURE_UPSTREAMS = {
  sparse: { steps: 2, stepsPerLeg: 1 },
  lifecycle: { steps: 2, stepsPerLeg: 1, lifecycle: "full" },
  chat: { steps: 1, chat: "text" },
  failing: { steps: 2, stepsPerLeg: 1, errorStep: 2 },
};
