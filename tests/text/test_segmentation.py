import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from saecon_jax.text.segmentation import MAX_SENTENCE_CHARACTERS, split_sentences
from tests.text.builders import build_strings, list_rows

PIECES = ["ab", "Cd", "1", " ", " ", ".", "!", "...", "\n", "\r\n", '"', "vs.", "<br>", "x " * 301]


def list_spans(texts):
    return list_rows(split_sentences(build_strings(texts)), "start", "end")


def list_sentences(text):
    return [text[start:end] for start, end in list_spans([text])[0]]


@pytest.mark.parametrize(
    "marked",
    [
        "It works.| It costs $3.50.| would buy again",
        "Oak vs. pine, e.g. for shelves.| Ask Dr. Ito!!| Why?",
        'He said "never."| (I agree.)| Well... maybe not...| Fine',
        "Great lens.|The strap broke.|I cried at amazon.com today",
        "Pros: light|\r\nCons: a line that\r\nwraps|\n\n- loud",
    ],
)
def test_sentences_end_at_terminal_punctuation_and_line_breaks(marked):
    expected = [sentence.strip() for sentence in marked.split("|")]
    assert list_sentences(marked.replace("|", "")) == expected


def test_html_breaks_separate_sentences_and_are_excluded():
    assert list_sentences("Good grip<br /><br />Weak zip") == ["Good grip", "Weak zip"]


@given(
    st.text(
        st.sampled_from('aB1 .,!?\n\r"é…') | st.characters(codec="utf-8", exclude_characters="<")
    ),
    st.integers(1, 60),
)
def test_every_letter_is_in_one_short_trimmed_sentence(unit, repeat_count):
    sentences = list_sentences(text := unit * repeat_count)
    assert all(0 < len(sentence) <= MAX_SENTENCE_CHARACTERS for sentence in sentences)
    assert sentences == list(map(str.strip, sentences))
    assert [*filter(str.isalnum, "".join(sentences))] == [*filter(str.isalnum, text)]


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=8).map("".join), max_size=5))
@example([])
@example(["", "...", "One. Two", ""])
def test_split_sentences_is_batch_invariant(texts):
    assert list_spans(texts) == [list_spans([text])[0] for text in texts]
