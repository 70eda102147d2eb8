// @ts-check
// A refresh changes a page in place, so that the focus, the scroll position and a selection stay where they are.

const listeners = /** @type {const} */ (['onclick', 'oninput', 'onsubmit']);

/** @type {(node: Node) => string} */
const keyOf = node => `${node.nodeName} ${node instanceof Element ? node.getAttribute('data-key') : ''}`;

/** Gives an element the children of another, and keeps those of its own that are of the same kind and key. @param {Element} old @param {Element} fresh */
export function morphChildren(old, fresh) {
  const spare = Map.groupBy(old.childNodes, keyOf);
  const wanted = [...fresh.childNodes].map(node => {
    const match = spare.get(keyOf(node))?.shift();
    if (match) morph(match, node);
    return match ?? node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let at = old.firstChild;
  for (const node of wanted) {
    if (node === at) at = at.nextSibling;
    else old.insertBefore(node, at);
  }
}

/** @param {any} old @param {any} fresh */
function morph(old, fresh) {
  if (!(old instanceof Element)) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  const element = /** @type {any} */ (old);
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (name === 'style') element.style.cssText = value; // the content policy forbids the attribute
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of listeners) element[name] = fresh[name];
  morphChildren(old, fresh);
}
