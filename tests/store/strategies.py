from hypothesis import strategies as st

TRAPS = ["17:00", "010", "yes", "~", "<<", "=", "1e3", "2027-01-01", "u'x'", "{{ x }}", "# end"]
TRAPS += [
    "a\x85b",
    " \u2028 ",
    "\ufeff",
    "\x7f",
    "\U0001f600",
    "c:\\u0041",
    "a: b",
    "\n# end\n",
    "",
]

texts = st.sampled_from(TRAPS) | st.text(max_size=12)
numbers = st.integers() | st.floats(allow_nan=False, allow_infinity=False)
numbers |= st.sampled_from([1e-05, 1e16, -0.0, 5e-324, 10**400])
data = st.recursive(
    st.none() | st.booleans() | numbers | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)
names = texts.filter(lambda name: name.strip() and not name.startswith("__"))
