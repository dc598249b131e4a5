"use strict";

// The server speaks several times a second. A frozen one keeps its connections open, so only
// silence shows that it is gone.
const LONGEST_SILENCE_MS = 1800;
const board = document.getElementById("board");
const noServer = document.getElementById("no-server");
let source, timer;

function awaitNextMessage() {
  clearTimeout(timer);
  timer = setTimeout(() => {
    noServer.hidden = false;
    connect();
  }, LONGEST_SILENCE_MS);
}

function connect() {
  source?.close();
  source = new EventSource("events");
  source.onmessage = (message) => {
    const html = JSON.parse(message.data);
    if (html !== null) board.innerHTML = html;
    noServer.hidden = true;
    awaitNextMessage();
  };
  awaitNextMessage();
}

connect();
