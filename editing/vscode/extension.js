// Starts `tilec lsp` when the first .tile file is opened.
const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const settings = workspace.getConfiguration("tile");
  const server = { command: settings.get("command"), args: ["lsp", ...settings.get("options")] };
  client = new LanguageClient("tile", "Tile", server, { documentSelector: [{ language: "tile" }] });
  return client.start();
};

exports.deactivate = () => client?.stop();
