// This file checks names for new kinds of defect, by the rules that qcsvm applies to corrections.csv.
const labelKey = (label) => label.normalize("NFKC").toLowerCase().trim().replace(/\s+/g, " ");

function namesNoDefect(label, { missing, patterns, reserved, slipSimilarity }) {
  const key = labelKey(label);
  const matches = (pattern, text) => new RegExp(`^(?:${pattern})$`).test(text);
  const without = (ignored) => (key.match(/\p{L}+/gu) ?? []).filter((word) => !matches(ignored, word));
  return (
    !/[\p{L}\p{N}]/u.test(key) ||
    missing.includes(key) ||
    patterns.some(([ignored, pattern]) => matches(pattern, without(ignored).join(""))) ||
    reserved.some((word) => similarity(key, labelKey(word)) >= slipSimilarity)
  );
}

// Returns how alike two words are, from 0 to 1, by their longest common subsequence.
// It is never below qcsvm's own measure, so the page catches every typo that qcsvm would refuse.
function similarity(first, second) {
  let common = Array(second.length + 1).fill(0);
  for (const letter of first.split("")) {
    const next = [0];
    second.split("").forEach((other, n) => {
      next.push(letter === other ? common[n] + 1 : Math.max(common[n + 1], next[n]));
    });
    common = next;
  }
  return (2 * common.at(-1)) / (first.length + second.length);
}
