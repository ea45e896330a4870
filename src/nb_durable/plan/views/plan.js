// An update replaces the whole plan. Carry over which rows are open, and which one has the focus.
(plan => {
  if (!plan) return;
  const kept = (plan.parentElement.nbdKept ??= { open: new Map() });
  for (const summary of plan.querySelectorAll("summary")) {
    const key = summary.dataset.key, row = summary.parentElement;
    row.open = kept.open.get(key) ?? row.open;
    row.ontoggle = () => kept.open.set(key, row.open);
    summary.onfocus = () => (kept.focus = key);
    summary.onblur = () => setTimeout(() => summary.isConnected && kept.focus === key && (kept.focus = null));
    if (kept.focus === key) summary.focus({ preventScroll: true });
  }
})(document.currentScript?.closest(".nbd"));
