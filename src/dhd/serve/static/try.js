// The forms of the API's docs.

for (const form of document.forms) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const filled = [...new FormData(form)].flatMap(([name, value]) =>
      value ? [[name, `${value}`]] : [],
    );
    const url = new URL(
      `${form.getAttribute("action")}?${new URLSearchParams(filled)}`,
      location.href,
    );
    const output = /** @type {HTMLElement} */ (form.querySelector("pre"));
    output.hidden = false;
    output.textContent = `GET ${url}\n\n`;
    try {
      const response = await fetch(url);
      output.append(`${response.status}\n${JSON.stringify(await response.json(), null, 2)}`);
    } catch {
      output.append("The server does not answer.");
    }
  });
}
