"""The Pygments lexer, which Pygments finds by the package's entry point."""

from typing import Any, ClassVar

from pygments import token
from pygments.lexer import RegexLexer


class TileLexer(RegexLexer):
    name = "Tile"
    aliases = ("tile",)
    filenames = ("*.tile",)
    tokens: ClassVar[dict[str, Any]] = {
        "root": [
            (r"#.*", token.Comment.Single),
            (r'"(?:[^"\\\n]|\\.)*"?', token.String.Double),
            (r"(?:const|fn|kernel|let|var)\b", token.Keyword.Declaration),
            (
                r"(?:and|as|break|continue|else|for|if|import|in|not|or|return|while)\b",
                token.Keyword,
            ),
            (r"(?:out|inout)\b(?= +\w+[\[(])", token.Keyword.Pseudo),
            (r"(?:auto|false|none|true)\b", token.Keyword.Constant),
            (
                r"(?:bool|[iu](?:4|8|16|32|64)|f(?:16|32|64)|bf16|tf32|e4m3|e5m2|e2m1|e8m0)\b",
                token.Keyword.Type,
            ),
            (r"(?<=\bkernel )\w+|[A-Za-z_]\w*(?=\()", token.Name.Function),
            (r"[A-Za-z_]\w*", token.Name),
            (r"0[xX]\w+|(?:[0-9][0-9_]*\.?|\.[0-9])[0-9_]*(?:[eE][-+]?[0-9]+)?", token.Number),
            (r"\+:|\.\.\.|[-+*/%&|^~<>=!]+", token.Operator),
            (r"[,:;()\[\]{}]", token.Punctuation),
            (r"\s+", token.Whitespace),
        ]
    }
