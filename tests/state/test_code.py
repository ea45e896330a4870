import builtins
import math
import random
import warnings
from contextlib import suppress

import pytest
from IPython.core.inputtransformer2 import TransformerManager

from nb_durable.analysis import analyse, analyse_function

transform = TransformerManager().transform_cell
AMBIENT = {*dir(builtins), "get_ipython"}


def cell(source):
    return analyse(transform(source), transform)


def function(source):
    namespace = {}
    exec(transform(source), namespace)
    return analyse_function(namespace["f"].__code__)


@pytest.mark.parametrize(
    ("source", "reads"),
    [
        ("x = x + y", "x y"),
        ("x += 1", "x"),
        ("a[i] = b.c = 1", "a i b"),
        ("t = 0\nfor i in xs:\n    t += i", "xs"),
        ("for i in xs:\n    last = i\nlast, i", "xs last i"),
        ("for i in range(3):\n    last = i\nlast, i", ""),
        ("for i in range(0):\n    pass\ni", "i"),
        ("for i in [1]:\n    if c: continue\n    y = 1\ny", "c y"),
        ("for i in xs:\n    if i: break\nelse:\n    y = 1\ny", "xs y"),
        ("while True:\n    y = 1\n    if y: break\ny", ""),
        ("if c:\n    y = 1\nelif d:\n    y = 2\ny", "c d y"),
        ("if c:\n    y = 1\nelse:\n    raise E\ny", "c E"),
        ("try:\n    y = g()\nexcept E as e:\n    y = e\ny", "g E"),
        ("try:\n    y = g()\nexcept* E:\n    pass\ny", "g E y"),
        ("try:\n    y = g()\nfinally:\n    y", "g y"),
        ("with open(p) as f:\n    y = f.read()\ny", "p"),
        ("with suppress(E) as s:\n    y = g()\ny, s", "suppress E g y"),
        ("[i + j for i in xs for j in i]", "xs"),
        ("[x for x in x]", "x"),
        ("[lambda: i + k for i in xs]; i", "xs k i"),
        ("[y for x in xs if (y := x)]", "xs"),
        ("[(y := x) for x in xs]; y", "xs y"),
        ("if c and (m := g()):\n    m", "c g"),
        ("c or (m := 1)\nm", "c m"),
        ("{1: y, (y := 2): 3}", "y"),
        ("class A:\n    n = 1\n    m = n + k\nn", "k n"),
        ("class A:\n    n = n", "n"),
        ("class A:\n    n = 1\n    m = [n for _ in 'a']", "n"),
        ("class A:\n    def m(self): return k", ""),
        ("class A:\n    k = 1\n    def m(self): return k\nA().m()", "k"),
        ("class A:\n    def m(): return k\n    n = m()", "k"),
        ("match s:\n    case P(a, b=[*c]) if a: c\n    case {K.k: v, **r}: v, r", "s P K"),
        ("match s:\n    case 1: y = 1\n    case _: y = 2\ny", "s"),
        ("import a.b, c as d\nfrom e import f\na, d, f, c", "c"),
        ("x: T\nx", "T x"),
        ("y = await g()\nasync with m as n:\n    async for i in n: i", "g m"),
        ("def f(a=d): return a + k", "d"),
        ("def f(): return k\nk = 1\nf()", ""),
        ("def f(): return g()\ndef g(): return k\nf()", "k"),
        ("def f(): return g()\nh = f\ndef g(): return k\nh()", "g k"),
        ("def f(): return k\nif c:\n    k = 1\n    f()\nelse:\n    f()", "c k"),
        ("@run\ndef f(): return k", "run k"),
        ("def f():\n    global k\n    k = 1\n    return k\nf()", ""),
        ("def f():\n    global k\n    if c: k = 1\n    return k\nf()", "c k"),
        ("'x' in globals(), globals()['y'], globals().get('z')", "x y z"),
        ("!cp {a.b} $c d", "a b c"),
        ("out = !ls $d\nout", "d"),
        ("%cd {d}", "d"),
        ("%time y = g(x)\ny", "g x"),
        ("%timeit -n 3 -r1 -q y = g(x)\ny", "g x y"),
        ("%%timeit s = k\ns + x", "k x"),
        ("%prun -s cumulative -l 5 y = g()\ny", "g"),
        ("%%capture out\n%%time\ny = x\n!echo $y $z", "x z"),
    ],
)
def test_a_cell_reads_what_it_may_use_before_binding_it(source, reads):
    code = cell(source)
    assert code.reads - AMBIENT == set(reads.split())
    assert not code.dynamic


@pytest.mark.parametrize(
    ("source", "always", "maybe"),
    [
        ("a, *b = c = 1, 2\ndel d", "a b c d", ""),
        ("if c:\n    a = b = 1\nelse:\n    a = 2", "a", "b"),
        ("def f():\n    global g\n    g = h = 1", "f", "g"),
        ("class A:\n    global g\n    g = n = 1", "A g", ""),
        ("[i for i in xs if (j := i)]", "", "j"),
        ("%%capture --no-stderr out\ny = 1", "", "out y"),
        ("%%time\ny = 1", "y", ""),
        ("%%bash --out text\nls", "", "text"),
    ],
)
def test_certain_and_possible_bindings_are_told_apart(source, always, maybe):
    code = cell(source)
    assert (code.always_binds, code.binds - code.always_binds) == (set(always.split()), set(maybe.split()))


@pytest.mark.parametrize(
    "line",
    [
        "globals()[k]",
        "globals()[k] += 1",
        "globals()[k][j] = 1",
        "eval(s)",
        "list(map(eval, s))",
        "g(**globals())",
        "sys.modules[__name__].x",
        "import __main__",
        "get_ipython().user_ns[k]",
        "%run -i script.py",
        "%whos",
    ],
)
def test_reading_unspelled_names_is_dynamic(line):
    assert cell(line).dynamic
    assert function(f"def f():\n    {line}").dynamic


@pytest.mark.parametrize("line", ["globals()[f'v{i}'] = 1", "globals()[g(k)] = 1", "globals().update(d)"])
def test_writing_unspelled_names_reads_nothing(line):
    for code in cell(line), function(f"def f():\n    {line}"):
        assert not code.dynamic


def test_attributes_assigned_on_globals_are_named():
    line = "pd.Frame.f = g; del a.b; a.c.n += 1; setattr(x.y, 'z', v); h(k.j).m = k.i; d[0].e = 1"
    assert cell(line).assigned == {"pd.Frame.f", "a.b", "a.c.n", "x.y.z"}
    assert function(f"def f(self):\n    {line}; self.own = k").assigned == cell(line).assigned


def test_a_star_import_names_what_it_gave():
    assert cell("from math import *").star_imported({"pi": math.pi, "e": 3, "x": 1}) == {"pi"}


def test_words_are_those_that_a_library_could_look_up():
    code = cell("""n = 1\nprint(f"about {df.query('a > @floor + @n')}")""")
    assert code.words == {"a", "floor"}
    assert cell("row['total']").words == set()
    assert cell("%%writefile job.py\nrows = 1").words == set()
    assert function("def f():\n    print(f'loss {g(\"@x\")} epoch', 'done', end='y')\n    h('z')").words == {"x", "z"}
    assert "orders" in cell("%%sql\nselect * from orders").words
    assert function("def f(df):\n    'Doc.'\n    return df['k'].query('@floor', engine=e)").words == {"floor"}


def test_a_deleted_name_must_exist_but_its_value_is_not_read():
    code = cell("y = b\ndel a, b")
    assert (code.reads, code.only_deleted) == ({"a", "b"}, {"a"})


def test_a_function_that_older_code_may_call_says_what_it_would_read():
    code = cell("def inner(): return k\ndef hook(): return inner()\nk = main()")
    assert (code.reads, code.latent["hook"]) == ({"main"}, {"k"})


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("x = {'a':1}", '# note\r\nx = {\r\n  u"a": 1,\r\n}\r\n', True),
        ("%%time\nx = f( 1 )", "%%time\n# note\nx = f(1)\n\n", True),
        ("%time x=1", "%time x = 1", True),
        ("x = 1;", "x = 1", True),
        ("f('é');  # note", "f('é');", True),
        ("f('é');", "f('é')", False),
        ("%%time\nf();", "%%time\nf()", False),
        ("x = 1", "x = True", False),
        ("x = 1", "x = 1.0", False),
        ("f([a], b)", "f([a, b])", False),
        ("%%bash\necho  'a b'", "%%bash\necho  'a  b'", False),
        ("%%capture a\nf()", "%%capture b\nf()", False),
    ],
)
def test_the_digest_changes_with_meaning_alone(one, other, same):
    assert (cell(one).digest == cell(other).digest) == same


def test_a_function_digest_ignores_layout():
    tight = "def f(x):\n    class A: pass\n    try: return x in {'a', 'b'}\n    except E: return g(1)"
    loose = "\n\n" + tight.replace(": return", ":\n\n        return").replace("(1", "(\n1")
    assert function(tight).digest == function(loose).digest != function(tight.replace("1", "True")).digest


def test_a_very_deep_expression_is_analysed():
    assert cell("y = " + " + ".join(["x"] * 900)).reads == {"x"}


def test_analysis_shows_no_warnings():
    with warnings.catch_warnings(action="error"):
        assert cell("def f(x): return x is 1, '\\d'").binds == {"f"}


def random_block(rng, depth):
    def name():
        return rng.choice("abcd")

    def block():
        return "".join(f"    {line}\n" for line in random_block(rng, depth - 1).splitlines())

    simple = [
        lambda: f"{name()} = 1\n",
        lambda: f"{name()} = {name()}\n",
        lambda: f"coin() and ({name()} := 1)\n",
        lambda: f"[({name()} := {name()}) for _ in some()]\n",
        lambda: "if coin(): raise KeyError\n",
    ]
    nested = [
        lambda: f"if coin():\n{block()}else:\n{block()}",
        lambda: f"for {name()} in some():\n{block()}    if coin(): break\n{block()}else:\n{block()}",
        lambda: f"for _ in range(2):\n    if coin(): continue\n{block()}",
        lambda: f"while coin():\n{block()}",
        lambda: f"try:\n{block()}except KeyError:\n{block()}finally:\n{block()}",
        lambda: f"with suppress(KeyError):\n{block()}",
    ]
    return "".join(rng.choice(simple + nested * (depth > 0))() for _ in range(rng.randint(1, 3)))


def test_random_programs_read_and_bind_what_the_analysis_says():
    class Namespace(dict):
        def __missing__(self, name):
            if name not in "abcd":
                raise KeyError(name)
            older.add(name)

    rng = random.Random(0)
    helpers = {"coin": lambda: rng.random() < 0.4, "some": lambda: [1] * rng.randrange(2), "suppress": suppress}
    for _ in range(300):
        source = random_block(rng, 2)
        code, compiled = analyse(source, str), compile(source, "", "exec")
        for _ in range(10):
            older, namespace = set(), Namespace(helpers)
            with suppress(KeyError):
                exec(compiled, namespace)
                assert code.always_binds <= set(namespace), source
            assert older <= code.reads, source
            assert set(namespace) & set("abcd") <= code.binds, source
