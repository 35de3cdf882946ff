"""Detects documents that are not in English. In doubt, a document counts as English."""

from functools import cache
from typing import Any

import polars as pl

MIN_ENGLISH_WORD_FRACTION = 0.1
MIN_LOG_ODDS = 15.0
"""Of py3langid's best language against English. A misspelled word or two stays below this."""

_SAMPLE_LENGTH = 2000
"""Characters given to py3langid, whose time grows with the length."""

# py3langid takes terse English with foreign names, dishes or typos for another language. These
# words override it: frequent in English reviews, and rare in other languages (unlike "was", "is").
_ENGLISH_WORDS = """
about after again always amazing and any are avoid awesome awful bad beautiful because been best
better bland boring broke broken but can't cheap clean cold could crispy decent delicious did didn't
dirty disappointed disappointing disgusting does doesn't don't dry easy enjoyed ever everything
excellent expensive fantastic favorite favourite fresh friendly from good gorgeous got greasy great
had happy have helpful highly his how i'm isn't it it's its just liked love loved lovely money much
must my never nice not nothing okay only our outstanding overcooked overpriced perfect please poor
quality quick really recommend recommended rude salty should slow soggy some spicy stale superb
tasty than thank thanks that the their them there they this too try useless very waste wasn't were
what when which with wonderful works worse worst worth would you your yum yummy
""".split()  # noqa: SIM905
# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_CJK = r"\p{Han}\p{Hiragana}\p{Katakana}"
_WORD = rf"[{_CJK}]|[\p{{L}}--{_CJK}][[\p{{L}}\p{{M}}']--{_CJK}]*"
_LATIN_LETTER = r"\p{Latin}"
_NON_LATIN_LETTER = r"[\p{L}--\p{Latin}\p{Common}]"
_EMOTICON = r"\([^()\s]{1,5}\)|\b\p{L}_\p{L}\b"


def detect_non_english(texts: pl.Series) -> pl.Series:
    """Returns, for each text, whether it is clearly in a language other than English.

    A text with enough English words is English. Otherwise, it is not English if most of its letters
    are non-Latin, or if it has at least two words and py3langid prefers another language.
    """
    folded = texts.str.normalize("NFKC").str.to_lowercase().str.replace_all("\u2019", "'")
    folded = folded.str.replace_all(_EMOTICON, " ")
    words = folded.str.extract_all(_WORD)
    english_word_counts = words.list.eval(pl.element().is_in(_ENGLISH_WORDS)).list.sum()
    is_foreign = english_word_counts < MIN_ENGLISH_WORD_FRACTION * words.list.len()
    indices = is_foreign.arg_true()
    folded, words = folded.gather(indices), words.gather(indices)
    non_latin_counts = folded.str.count_matches(_NON_LATIN_LETTER)
    is_non_latin = non_latin_counts > folded.str.count_matches(_LATIN_LETTER)
    is_undecided = ~is_non_latin & (words.list.n_unique() > 1)
    samples = words.filter(is_undecided).list.join(" ").str.head(_SAMPLE_LENGTH)
    is_detected = pl.Series(
        [_compute_log_odds(s) > MIN_LOG_ODDS for s in samples], dtype=pl.Boolean
    )
    return is_foreign.scatter(indices, is_non_latin.scatter(is_undecided.arg_true(), is_detected))


def _compute_log_odds(text: str) -> float:
    scores = dict(_load_identifier().rank(text))
    del scores["zxx"]  # The code for "no linguistic content".
    return max(scores.values()) - scores["en"]


@cache
def _load_identifier() -> Any:
    """Loads on first use, and apart from py3langid's global instance, which callers may change."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE)
