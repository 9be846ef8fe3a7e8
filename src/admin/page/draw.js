/** Strings become text nodes and are never parsed, so nothing that a caller names can be markup. */
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

/** Leaves alone the children that have not changed, so that focus and selection survive an update. */
export function update(parent, children) {
  for (const [position, child] of children.entries()) {
    const old = parent.children[position];
    if (!old) parent.append(child);
    else if (old.isEqualNode(child)) continue;
    else if (child.childElementCount > 0 && sameShell(old, child)) update(old, [...child.children]);
    else old.replaceWith(child);
  }
  while (parent.children.length > children.length) parent.lastElementChild.remove();
}

function sameShell(old, fresh) {
  const onlyElements = (node) => node.childNodes.length === node.childElementCount;
  return onlyElements(old) && onlyElements(fresh) && old.cloneNode().isEqualNode(fresh.cloneNode());
}

export function duration(ms) {
  const seconds = Math.max(0, ms) / 1000;
  if (seconds < 60) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  const [large, small] = seconds < 3600 ? ["min", "s"] : ["h", "min"];
  const whole = Math.floor(seconds < 3600 ? seconds : seconds / 60);
  return `${Math.floor(whole / 60)} ${large} ${whole % 60} ${small}`;
}

export function badge({ status, reason }) {
  const name = reason === "steered" ? reason : status;
  return element("span", { className: `badge ${name}` }, status === "failed" ? `failed: ${reason}` : name);
}
