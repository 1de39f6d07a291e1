// Changes a page into its next version in place, so that the focus, the selection and what has been typed all stay.

/**
 * @param {Node} parent
 * @param {Node} wanted whose children it is to have
 */
export function morphChildren(parent, wanted) {
  const wantedIds = new Set([...wanted.childNodes].map(idOf));
  const byId = new Map();
  for (const child of [...parent.childNodes].filter(idOf)) {
    if (wantedIds.has(idOf(child))) byId.set(idOf(child), child);
    else child.remove();
  }

  let next = parent.firstChild;
  for (const model of [...wanted.childNodes]) {
    const known = idOf(model) ? byId.get(idOf(model)) : next && !idOf(next) ? next : null;
    if (known?.nodeName !== model.nodeName) {
      parent.insertBefore(model, next);
      continue;
    }
    // Moving an element takes its focus, so what is in its way is removed instead.
    while (next && next !== known && !idOf(next)) next = removed(next);
    if (known === next) next = known.nextSibling;
    else parent.insertBefore(known, next);
    morph(known, model);
  }
  while (next) next = removed(next);
}

/**
 * @param {Node} node
 * @param {Node} model
 */
function morph(node, model) {
  if (!(node instanceof Element && model instanceof Element)) {
    if (node.nodeValue !== model.nodeValue) node.nodeValue = model.nodeValue;
    return;
  }
  // What the user is about to confirm must not change meanwhile.
  if ((node instanceof HTMLDialogElement && node.open) || node.isEqualNode(model)) return;
  for (const name of node.getAttributeNames()) {
    if (!model.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  morphChildren(node, model);
}

/** @param {Node} node */
function idOf(node) {
  return node instanceof Element ? node.getAttribute("id") : null;
}

/**
 * @param {ChildNode} node
 * @returns {ChildNode | null} the one after it
 */
function removed(node) {
  const after = node.nextSibling;
  node.remove();
  return after;
}
