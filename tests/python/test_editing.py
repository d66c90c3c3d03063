"""The Pygments lexer, the TextMate grammar and the cell magic."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import tilec
from pygments import token
from tilec._pygments import TileLexer

ROOT = Path(__file__).parents[2]
EXTENSION = ROOT / "editing/vscode"
SCOPES = {
    "comment.line.number-sign.tile": token.Comment.Single,
    "string.quoted.double.tile": token.String.Double,
    "storage.type.tile": token.Keyword.Declaration,
    "keyword.control.tile": token.Keyword,
    "storage.modifier.tile": token.Keyword.Pseudo,
    "constant.language.tile": token.Keyword.Constant,
    "support.type.tile": token.Keyword.Type,
    "entity.name.function.tile": token.Name.Function,
    "constant.numeric.tile": token.Number,
    "keyword.operator.tile": token.Operator,
}
DOUBLE = "kernel double(x: f32[4], y: out f32[4]) grid(1) { store(y, 2 * load(x)); }\n"


def coloured(text):
    plain = token.Name, token.Punctuation, token.Whitespace
    return [(kind, word) for kind, word in TileLexer().get_tokens(text) if kind not in plain]


def test_the_lexer_tells_words_apart():
    assert coloured('kernel k[T](y: out bf16[...m]) { let out2 = f(.5e-3, "#"); } # if') == [
        (token.Keyword.Declaration, "kernel"),
        (token.Name.Function, "k"),
        (token.Keyword.Pseudo, "out"),
        (token.Keyword.Type, "bf16"),
        (token.Operator, "..."),
        (token.Keyword.Declaration, "let"),
        (token.Operator, "="),
        (token.Name.Function, "f"),
        (token.Number, ".5e-3"),
        (token.String.Double, '"#"'),
        (token.Comment.Single, "# if"),
    ]


def test_the_grammar_and_the_lexer_agree_on_every_shipped_kernel():
    (grammar,) = json.loads((EXTENSION / "package.json").read_text())["contributes"]["grammars"]
    rules = json.loads((EXTENSION / grammar["path"]).read_text())["patterns"]
    pattern = re.compile("|".join(f"({rule['match']})" for rule in rules))
    reserved = re.findall(r'^"([a-z]+)" ', (ROOT / "frontend/syntax/lexer.l").read_text(), re.M)
    assert reserved and [word for _, word in coloured(" ".join(reserved[::-1]))] == reserved[::-1]
    text = "\n".join([*reserved, *map(Path.read_text, (ROOT / "kernels").rglob("*.tile"))])
    found = [(SCOPES[rules[m.lastindex - 1]["name"]], m[0]) for m in pattern.finditer(text)]
    assert found == coloured(text)


class Shell(dict):
    """The two methods of IPython's shell that the extension uses."""

    push = dict.update

    def register_magic_function(self, function, kind):
        self[kind, function.__name__] = function


def test_the_cell_magic_defines_kernels_or_a_module():
    shell = Shell()
    tilec.load_ipython_extension(shell)
    magic = shell["cell", "tile"]
    magic("", DOUBLE)
    magic(" mine ", DOUBLE)
    x = np.arange(4, dtype=np.float32)
    assert list(shell["double"](x)) == list(shell["mine"].double(x)) == [0, 2, 4, 6]
    with pytest.raises(tilec.CompileError, match="<cell>:2:11"):
        magic("", "const A = ;")
    with pytest.raises(tilec.ArgumentError, match="a name for the module"):
        magic("-v", DOUBLE)
