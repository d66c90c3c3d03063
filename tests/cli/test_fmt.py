"""`tilec fmt`."""

import random
import re
import resource
from pathlib import Path

import pytest

UNTIDY = """

# Scales.\t
const  N=1<<4 ;#why



fn f (a,b=- 1){return- a*-b- ~ 1;}
kernel k [T in{ f32,f16 }] (
x : T [ ... m,n ],y:out T[...m , n],
      )
grid (m)
  {
\tlet v=load (x [ bid(0) , : N ],pad=0) ;     # aligned
 if not(n>1){
   # inside
 }else{ }
        let w=f(v,
                2)[1 :3] +(v[1 : 3]as T);
store(y[bid(0),0+:2],w);}"""

TIDY = """\
# Scales.
const N = 1 << 4;  #why

fn f(a, b = -1) { return -a * -b - ~1; }
kernel k[T in {f32, f16}](
    x: T[...m, n], y: out T[...m, n],
)
    grid(m)
{
    let v = load(x[bid(0), :N], pad = 0);     # aligned
    if not (n > 1) {
        # inside
    } else {}
    let w = f(v,
            2)[1:3] + (v[1 : 3] as T);
    store(y[bid(0), 0 +: 2], w); }
"""


def test_a_file_is_formatted_in_place_and_once(tilec):
    path = Path("k.tile")
    path.write_text(UNTIDY)
    path.chmod(0o640)
    Path("link.tile").symlink_to(path)
    tilec.fails("fmt --check k.tile", "k.tile:1:1", "not formatted")
    assert path.read_text() == UNTIDY
    tilec("fmt link.tile")
    assert path.read_text() == TIDY and path.stat().st_mode & 0o777 == 0o640
    inode = path.stat().st_ino
    tilec("fmt k.tile --check")
    tilec("fmt k.tile")
    assert path.stat().st_ino == inode


@pytest.mark.parametrize(
    "before, after",
    [
        ("", ""),
        ("# alone", "# alone\n"),
        ('import  "not # there.tile" ;', 'import "not # there.tile";\n'),
        ("\ufeff" + UNTIDY.replace("\n", "\r\n"), "\ufeff" + TIDY.replace("\n", "\r\n")),
        ("# é\rconst A=1;", "# é\nconst A = 1;\n"),
    ],
)
def test_files_as_people_save_them(tilec, before, after):
    Path("k.tile").write_bytes(before.encode())
    tilec("fmt k.tile")
    assert Path("k.tile").read_bytes() == after.encode()


def test_a_dash_is_a_filter(tilec):
    assert tilec("fmt -", input=UNTIDY).stdout == TIDY
    assert tilec("fmt -", input=TIDY).stdout == TIDY
    assert tilec("fmt -", input="kernel", status=1).stdout == ""


def test_a_bad_file_is_kept_and_the_others_are_formatted(tilec):
    files = {"a.tile": b"const A = ;", "b.tile": "const A=1;".encode("utf-16"), "c.tile": b" "}
    for name, data in files.items():
        Path(name).write_bytes(data)
    tilec.fails("fmt a.tile b.tile gone.tile . c.tile", "a.tile:1:11", "UTF-16", "gone.tile")
    assert {name: Path(name).read_bytes() for name in files} == {**files, "c.tile": b""}


def test_a_failed_write_loses_nothing(tilec):
    Path("k.tile").write_text(UNTIDY)
    before = set(Path().iterdir())
    tilec.fails(
        "fmt k.tile",
        "cannot write",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64)),
    )
    assert Path("k.tile").read_text() == UNTIDY and set(Path().iterdir()) == before


def test_scrambled_kernels_keep_their_words_and_settle(tilec):
    rng = random.Random(0)
    gaps = [" ", "   ", "\t", "\n", "\n\n\n      ", " # x\n", "\n # y \n"]

    def scramble(match):
        return match[1] or match[0].strip(" ") + rng.choice(gaps)

    texts = {
        path.name: re.sub(r'(#.*|".*")| +|[(\[{]', scramble, path.read_text())
        for path in sorted((tilec.root / "kernels").glob("*.tile"))
    }
    for name, text in texts.items():
        Path(name).write_text(text)
    tilec("fmt", *texts)
    tilec("fmt --check", *texts)
    for name, text in texts.items():
        after = Path(name).read_text()
        assert after != text and "".join(after.split()) == "".join(text.split())
        assert re.findall(r"#.*\S", after) == re.findall(r"#.*\S", text)
