// Starts the playground.

import { App } from "./app.js";
import { tell } from "./dom.js";

fetch("content.json")
  .then((response) => response.json())
  .then((content) => new App(content).open())
  .catch((error) =>
    tell(`The playground could not start: ${error}. It needs a web server, and a recent browser.`),
  );
