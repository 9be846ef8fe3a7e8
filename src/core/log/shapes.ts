/** An upstream may put any text where a code or an id belongs, a prompt included. Operators see only what has the shape. */

const WITHHELD = "(withheld)";

const heldTo = (shape: RegExp) => (text: string | undefined) =>
  text ? (shape.test(text) ? text : WITHHELD) : undefined;

export const asCode = heldTo(/^[a-z\d][\w.-]{0,63}$/i);
export const asRequestId = heldTo(/^[\w.:=+/|-]{1,128}$/);
/** A caller writes it, and every row of the page is read with it. */
export const asModel = heldTo(/^.{1,256}$/);
