// The Markdown of model cards and API descriptions: headings, paragraphs, lists, quotes, tables, code and emphasis.
// Links and pictures keep only their words, so that a card can't make the browser call another host.

import { h, table } from "./dom.js";

const MARKED = /(`[^`]+`|\*\*[^*]+\*\*|\*[^*\s][^*]*\*|(?<!\w)_[^_\s][^_]*_(?!\w))/;
const ITEM = /^ *(?:[-*+]|\d+\.) /m;

export function inline(text) {
  return text.replace(/!?\[([^\]]*)\]\([^)]*\)|<(https?:[^>]+)>/g, "$1$2").split(MARKED).map((piece, index) => {
    if (index % 2 === 0) return piece;
    if (piece[0] === "`") return h("code", null, piece.slice(1, -1));
    return piece[1] === "*" ? h("strong", null, inline(piece.slice(2, -2))) : h("em", null, inline(piece.slice(1, -1)));
  });
}

function block(text) {
  if (text.startsWith("#")) return h("h3", null, inline(text.replace(/^#+\s*/, "")));
  if (text.startsWith("    ")) return h("pre", null, text.replace(/^ {4}/gm, ""));
  if (text.startsWith(">")) return h("blockquote", null, block(text.replace(/^> ?/gm, "")));
  // A list or a table may follow a paragraph with no empty line between.
  const start = text.search(/^(?:[-*+] |1\. |\|)/m);
  if (start > 0) return [block(text.slice(0, start)), block(text.slice(start))];
  if (start < 0) return h("p", null, inline(text));
  if (!text.startsWith("|")) {
    return h(text[0] === "1" ? "ol" : "ul", null, text.split(ITEM).slice(1).map((item) => h("li", null, inline(item))));
  }
  const cells = (line) => line.trim().replace(/^\||\|$/g, "").split("|").map((cell) => inline(cell.trim()));
  const [headings, , ...rows] = text.trim().split("\n").map(cells);
  return table(headings, rows);
}

export function markdown(text) {
  const blocks = (prose) => prose.replace(/^#.*$/gm, "\n$&\n").split(/^\n+|\n{2,}/).filter((each) => each.trim());
  return h(".prose", null, text.replace(/\r|<!--[^]*?-->/g, "").split(/^```.*\n?/m).map((piece, index) =>
    index % 2 ? h("pre", null, piece) : blocks(piece).map(block)));
}
