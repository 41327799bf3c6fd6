// The Markdown of model cards and API descriptions: headings, paragraphs, lists, tables, code and bold.
// Links and pictures keep only their words, so that a card can't make the browser call another host.

import { h, table } from "./dom.js";

export function inline(text) {
  return text.replace(/!?\[([^\]]*)\]\([^)]*\)/g, "$1").split(/(`[^`]+`|\*\*[^*]+\*\*)/).map((piece, index) => {
    if (index % 2 === 0) return piece;
    return piece[0] === "`" ? h("code", null, piece.slice(1, -1)) : h("strong", null, piece.slice(2, -2));
  });
}

function block(text) {
  if (text.startsWith("#")) return h("h3", null, inline(text.replace(/^#+\s*/, "")));
  if (text.startsWith("    ")) return h("pre", null, text.replace(/^ {4}/gm, ""));
  if (/^[-*] /.test(text)) {
    return h("ul", null, text.split(/^[-*] /m).slice(1).map((item) => h("li", null, inline(item))));
  }
  if (!text.startsWith("|")) return h("p", null, inline(text));
  const cells = (line) => line.trim().replace(/^\||\|$/g, "").split("|").map((cell) => inline(cell.trim()));
  const [headings, , ...rows] = text.trim().split("\n").map(cells);
  return table(headings, rows);
}

export function markdown(text) {
  const blocks = (prose) => prose.replace(/^#.*$/gm, "\n$&\n").split(/^\n+|\n{2,}/).filter((each) => each.trim());
  return h(".prose", null, text.replaceAll("\r", "").split(/^```.*\n?/m).map((piece, index) =>
    index % 2 ? h("pre", null, piece) : blocks(piece).map(block)));
}
