"""One module for each part of the console. A view reads a `PageRequest`, calls operations and renders the answer."""
