export const byId = (id) => document.getElementById(id);

/** Strings become text nodes and are never parsed, so nothing that a caller names can be markup. */
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

/** Changes nodes in place, so that focus, a selection and a click under way survive an update. */
export function update(parent, children) {
  const wanted = children.filter(Boolean);
  for (const [position, child] of wanted.entries()) {
    const old = parent.childNodes[position];
    if (old) morph(old, child);
    else parent.append(child);
  }
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

export function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName) old.replaceWith(fresh);
  else if (old.nodeType === Node.TEXT_NODE) old.data = fresh.data;
  else {
    for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of fresh.attributes) {
      // The page's policy forbids setting a style as an attribute.
      if (name === "style") old.style.cssText = value;
      else old.setAttribute(name, value);
    }
    update(old, [...fresh.childNodes]);
  }
}

export function badge({ status, reason }) {
  const name = reason === "steered" ? reason : status;
  return element("span", { className: `badge ${name}` }, name);
}
