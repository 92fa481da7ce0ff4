import json

from hypothesis import given
from hypothesis import strategies as st

from batonlog import Brief, Claim, Source
from batonlog_events.rendering import quote


def brief_saying(text):
    claim = Claim(text, "assumption", text, [text], about=text, value=text)
    return Brief(text, text, text, {text: text}, [text], [Source(text, text)], [claim])


@given(
    st.text(
        st.sampled_from('a"\\\n\r<>`\x1b\x85\u2028\u202e\U000e0041') | st.characters(codec="utf-8"),
        min_size=1,
    )
)
def test_no_text_breaks_out_of_its_quoting(text):
    rendered = brief_saying(text).render()
    assert len(rendered.splitlines()) == len(brief_saying("x").render().splitlines())
    assert not set(rendered) & set("<>`\x1b\u202e\U000e0041")
    assert json.loads(quote(text)) == text


def test_binding_sources_come_first_and_the_summary_after_all_that_qualifies_it():
    rendered = Brief(
        "Goal",
        "Step",
        summary="All is certain",
        open_points=["VAT?"],
        sources=[Source("blog", 1), Source("contract", 1, binding=True)],
        claims=[Claim("a", "assumption", "Guess"), Claim("b", "inference", "Hunch")],
    ).render()
    order = ["contract", "blog", "Hunch", "Guess", "VAT?", "All is certain"]
    assert sorted(order, key=rendered.index) == order
    assert rendered.startswith("Brief, author unverified")
