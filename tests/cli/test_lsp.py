"""`tilec lsp`, through pygls's client, which checks each message against the protocol's types."""

import asyncio
import json
import re
from pathlib import Path

import pytest

lsp = pytest.importorskip("lsprotocol.types", reason="there is no pygls")
LanguageClient = pytest.importorskip("pygls.lsp.client").LanguageClient

PRODUCT = """\
import "lib.tile";
kernel product[T in {bf16, f16}, BM = auto, D](a: T[m, k], b: T[k, D], c: out f32[m, D]) grid(m) {
    var acc = zeros([BM, D]);
    for p in range(0, k, 64) {
        let window = a[bid(0) * BM +: BM, p +: 64];
        acc = mma(load(window), load(b[p +: 64]), acc);
    }
    let window = twice(acc);
    store(c[bid(0) * BM +: BM], window);
}
"""


class Editor:
    """Has one file in front, in which a place is the start of the first match of some text."""

    def __init__(self, tilec, options):
        self.client, self.published = LanguageClient("test", "1"), asyncio.Queue()
        self.client.feature(lsp.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(
            lambda params: self.published.put_nowait(params)
        )
        self.loop = asyncio.new_event_loop()
        self.wait(self.client.start_io(str(tilec.build / "tilec"), "lsp", *options))
        self.ask("initialize", lsp.InitializeParams(lsp.ClientCapabilities()))

    def wait(self, awaitable):
        return self.loop.run_until_complete(asyncio.wait_for(awaitable, 60))

    def ask(self, method, params):
        async def request():
            return await self.client.protocol.send_request_async(method, params)

        return self.wait(request())

    def tell(self, method, params):
        async def notify():
            self.client.protocol.notify(f"textDocument/{method}", params)
            return await self.published.get()

        published = self.wait(notify())
        assert published.uri == self.file.uri
        return list(published.diagnostics)

    def open(self, text, path="a é/k.tile"):
        self.text, self.file = text, lsp.TextDocumentIdentifier(Path(path).absolute().as_uri())
        item = lsp.TextDocumentItem(self.file.uri, "tile", 0, text)
        return self.tell("didOpen", lsp.DidOpenTextDocumentParams(item))

    def replace(self, old, new):
        self.text = self.text.replace(old, new, 1)
        file = lsp.VersionedTextDocumentIdentifier(1, self.file.uri)
        change = lsp.TextDocumentContentChangeWholeDocument(self.text)
        return self.tell("didChange", lsp.DidChangeTextDocumentParams(file, [change]))

    def place(self, text):
        *lines, last = self.text[: self.text.index(text)].split("\n")
        return lsp.Position(len(lines), len(last.encode("utf-16-le")) // 2)

    def hover(self, text):
        answer = self.ask("textDocument/hover", lsp.HoverParams(self.file, self.place(text)))
        return answer and answer.contents.value

    def definition(self, text):
        return self.ask(
            "textDocument/definition", lsp.DefinitionParams(self.file, self.place(text))
        )

    def completions(self, text):
        params = lsp.CompletionParams(self.file, self.place(text))
        return {item.label: item.detail for item in self.ask("textDocument/completion", params)}

    def close(self):
        async def leave():
            await self.client.shutdown_async(None)
            self.client.exit(None)
            status = await self.client._server.wait()
            await self.client.stop()
            return status

        assert self.wait(leave()) == 0
        self.loop.close()


@pytest.fixture
def editor(tilec, request):
    Path("a é").mkdir()
    Path("a é/lib.tile").write_text("fn twice(x, by = 2) {\n    return by * x;\n}\n")
    editor = Editor(tilec, getattr(request, "param", []))
    assert editor.open(PRODUCT) == []
    yield editor
    editor.close()


def test_errors_come_and_go_as_you_type(editor):
    (error,) = editor.replace("    store(c", '    assert(true, "😀é"); stor(c')
    assert "did you mean `store`" in error.message and error.range.start == editor.place("stor(")
    assert error.severity == lsp.DiagnosticSeverity.Error
    assert editor.replace("stor(", "store(") == []
    (warning,) = editor.replace("    var acc", "    let idle = 1;\n    var acc")
    assert warning.severity == lsp.DiagnosticSeverity.Warning
    assert warning.range == lsp.Range(editor.place("idle"), editor.place(" = 1;"))
    assert "semicolon" in editor.replace("= 1;", "= 1")[0].message
    assert editor.hover("acc") is None
    assert editor.tell("didClose", lsp.DidCloseTextDocumentParams(editor.file)) == []


def test_an_error_in_a_saved_import_shows_at_the_call(editor):
    Path("a é/lib.tile").write_text("fn twice(x) {\n    return x + y;\n}\n")
    (error,) = editor.tell("didSave", lsp.DidSaveTextDocumentParams(editor.file))
    assert "lib.tile:2: unknown name `y`" in error.message
    assert error.range.start == editor.place("twice")
    assert error.related_information[0].location.uri == Path("a é/lib.tile").absolute().as_uri()


def test_a_body_that_no_guess_reaches_is_said_to_be_unchecked(editor):
    (warning,) = editor.replace("grid(m)", "require(D == 77) grid(m)")
    assert "not checked" in warning.message and warning.severity == lsp.DiagnosticSeverity.Warning


@pytest.mark.parametrize("editor", [["--arch=sm_90a", "-DBM=128"]], indirect=True)
def test_hover_gives_types_and_plans(editor):
    assert "acc: f32[128, 64]\n" in editor.hover("acc")
    assert "p: i64\n" in editor.hover("p in")
    assert "a: bf16[m, k], a view of a\n" in editor.hover("a[bid")
    assert "window: f16[128, 64], a view of a\n" in editor.hover("window),")
    assert "fn twice(x, by = 2)\ntwice(...): f32[128, 64]\n" in editor.hover("twice")
    assert "load a bf16[128, 64]: TMA" in editor.hover("load")
    assert "wgmma" in editor.hover("mma") and "TMA" not in editor.hover("mma")
    assert "store c f32[128, 64]" in editor.hover("store")
    assert editor.hover("kernel") is None


def test_definitions_follow_scopes_and_imports(editor):
    for use, declaration in [
        ("window),", "window = a"),
        ("window);", "window = twice"),
        ("p +: 64]", "p in"),
        ("k, 64", "k], b"),
        ("BM, D]", "BM = auto"),
        ("acc);", "acc = zeros"),
    ]:
        assert editor.definition(use).range.start == editor.place(declaration)
    imported = editor.definition("twice")
    assert imported.uri == Path("a é/lib.tile").absolute().as_uri()
    assert imported.range.start == lsp.Position(0, 3)
    assert editor.definition("load") is None


def test_completion_offers_what_is_in_scope_while_a_line_is_half_typed(editor):
    assert editor.replace("        acc = mma", "        let y = su\n        acc = mma")
    inside, outside = editor.completions("su\n"), editor.completions("var acc")
    assert inside.keys() - outside.keys() == {"acc", "p", "window"}
    assert {"BM", "a", "m", "twice", "bf16", "while"} <= outside.keys()
    assert inside["sum"] == "sum(x, axis =, keepdims =, mask =)"


def test_formatting(editor):
    editor.replace("    var acc = ", "var acc=")
    params = lsp.DocumentFormattingParams(editor.file, lsp.FormattingOptions(4, True))
    (edit,) = editor.ask("textDocument/formatting", params)
    assert edit.new_text == PRODUCT
    assert edit.range == lsp.Range(lsp.Position(0, 0), lsp.Position(10, 0))


def test_our_own_kernels_raise_no_alarm(tilec, editor):
    for path in (tilec.root / "kernels").rglob("*.tile"):
        assert editor.open(path.read_text(), path) == [], path


def test_a_variant_that_takes_only_one_size_is_checked(editor):
    (error,) = editor.open(
        "kernel k[TS = auto, WIDE in {false, true}](y: out f32[n]) require(not WIDE or TS == 8192)"
        " grid(1) { if WIDE { store(y[:TS], typo); } else { store(y[:TS], 0); } }"
    )
    assert error.range.start == editor.place("typo")


def test_text_that_is_not_source_is_an_error(editor):
    assert "NUL" in editor.open("kernel\0 and more")[0].message
    assert "too large" in editor.open(" " * (4 << 20) + ";")[0].message


def test_bad_messages_get_errors_and_the_server_goes_on(tilec):
    bodies = ["{", '{"id":1}', '{"id":2,"method":"x"}', '{"id":3,"method":"textDocument/hover"}']
    framed = "".join(f"Content-Length: {len(body)}\r\n\r\n{body}" for body in bodies)
    output = tilec("lsp", input=framed, status=1).stdout  # it ends with no `shutdown`
    *errors, last = map(json.loads, re.split(r"Content-Length: \d+\s+", output)[1:])
    assert [each["error"]["code"] for each in errors] == [-32700, -32600, -32601]
    assert last == {"jsonrpc": "2.0", "id": 3, "result": None}
    tilec.fails("lsp", "Content-Length", input="Content-Length: 99999999999\r\n\r\n")
