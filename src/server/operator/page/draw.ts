import { type Badged, statusWord } from "./words.ts";

/** A falsy child is left out, so that a caller can write `condition && node`. */
export type Child<Content = Node | string | number> = Content | "" | false | null | undefined;

/** For the elements of index.html, which are always there. */
export const byId = <Found extends HTMLElement>(id: string) => document.getElementById(id) as Found;

/** Strings become text nodes and are never parsed, so nothing that a caller names can be markup. */
export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  classOrProperties: string | Partial<HTMLElementTagNameMap[Tag]>,
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const node = document.createElement(tag);
  if (typeof classOrProperties === "string") node.className = classOrProperties;
  else Object.assign(node, classOrProperties);
  for (const child of children) {
    if (child || child === 0) node.append(child instanceof Node ? child : String(child));
  }
  return node;
}

/** Changes nodes in place, so that focus, a selection and a click under way survive an update. */
export function update(parent: Element, children: Child<ChildNode>[]): void {
  const wanted = children.filter((child) => child instanceof Node);
  for (const [position, child] of wanted.entries()) {
    const old = parent.childNodes[position];
    if (old) morph(old, child);
    else parent.append(child);
  }
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

function morph(old: ChildNode, fresh: ChildNode): void {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName) old.replaceWith(fresh);
  else if (old instanceof HTMLElement && fresh instanceof HTMLElement) {
    for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of fresh.attributes) {
      // The page's content security policy forbids setting a style as an attribute.
      if (name === "style") old.style.cssText = value;
      else old.setAttribute(name, value);
    }
    update(old, [...fresh.childNodes]);
  } else old.nodeValue = fresh.nodeValue;
}

/** The class that gives a run its colour. */
export const toneOf = (run: Badged) => statusWord(run).replace(" ", "-");

export function badge(run: Badged) {
  return element("span", `badge ${toneOf(run)}`, statusWord(run));
}
