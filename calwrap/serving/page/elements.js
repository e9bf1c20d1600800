// Making elements. Everything that a user or a server wrote goes in as text.
const $ = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((each) => each || each === ""));
  return made;
}

function thumbnail(file) {
  const source = URL.createObjectURL(file), release = () => URL.revokeObjectURL(source);
  return element("img", { alt: "", src: source, onload: release, onerror() { release(); this.remove(); } });
}
