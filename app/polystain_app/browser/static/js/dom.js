// Building elements. Strings only ever become text nodes, so no user's text can turn into markup.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

// h("button.primary", { onclick }, "Save"). A name with a dash is an attribute, any other a property.
export function h(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(properties ?? {})) {
    if (name.includes("-")) element.setAttribute(name, value);
    else element[name] = value;
  }
  element.append(...present(children));
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
}

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...present(children));
  return element;
}

export function table(headings, rows) {
  return h("table", null,
    h("thead", null, h("tr", null, headings.map((heading) => h("th", { scope: "col" }, heading)))),
    h("tbody", null, rows.map((cells) => h("tr", null, cells.map((cell) => h("td", null, cell))))));
}

export function dialog(title, ...body) {
  const close = h("button.quiet", { type: "button", onclick: () => element.close() }, "Close");
  const element = h("dialog", { ariaLabel: title, onclose: () => element.remove() },
    h("header", null, h("h2", null, title), close), body);
  document.body.append(element);
  element.showModal();
  return element;
}

export function toast(message) {
  const note = h("p", null, message);
  fill(byId("toast"), note);
  setTimeout(() => note.remove(), 7000);
}

// An event handler whose failure is shown to the user, not lost in the console.
export const reporting = (action) => async (...given) => {
  try {
    await action(...given);
  } catch (error) {
    toast(error.message);
  }
};

// A form's submit handler. The button stays off while it runs, so that a double click sends once.
// A failure stands in the element `problem` until the next try.
export const submitting = (action, problem) => async (event) => {
  event.preventDefault();
  const fields = new FormData(event.target);
  const button = event.target.querySelector("button[type=submit]");
  button.disabled = true;
  problem.textContent = "";
  try {
    await action(fields);
  } catch (error) {
    problem.textContent = error.message;
  } finally {
    button.disabled = false;
  }
};

export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
