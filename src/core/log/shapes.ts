/** An upstream may put even a prompt in a code or an id, so operators see only values of the right shape. */

const WITHHELD = "(withheld)";
const REQUEST_ID = /^[\w.:=+/|-]{1,128}$/;

const onlyIfMatches = (shape: RegExp) => (text: string | undefined) =>
  text ? (shape.test(text) ? text : WITHHELD) : undefined;

export const asCode = onlyIfMatches(/^[a-z\d][\w.-]{0,63}$/i);
export const asRequestId = onlyIfMatches(REQUEST_ID);
export const isRequestId = (text: string) => REQUEST_ID.test(text);
/** The caller chooses a model's name, and the operator page loads it for every row, so its length is limited. */
export const asModel = onlyIfMatches(/^.{1,256}$/);
