"""Spelling out what a tokenizer cannot read: emoji, star ratings, HTML, URLs and line breaks."""

import html
import re
import unicodedata

import numpy as np
import polars as pl

from saecon_jax.ragged import Indices, Ragged, compute_offsets

LINE_BREAK = "\u00b6"
"""Stands for a line break, which separates the items of a list."""

_FILLED_STARS, _EMPTY_STARS = "\u2605\u2b50\U0001f31f\u272d\u272e", "\u2606\u2729\u2730"
_EMOJI = "\u2600-\u27bf\u2b05-\u2b55\U0001f000-\U0001faff"
_MODIFIERS = "\ufe0f\u200d\u2640\u2642\U0001f3fb-\U0001f3ff"
_STAR = f"[{_FILLED_STARS}{_EMPTY_STARS}]\ufe0f?"
_SYMBOL = re.compile(
    r"(?P<url>(?:https?://|www\.)[^\s<>\"]*[^\s<>\".,;:!?)])"
    r"|(?P<line_break>(?:[\r\n]|<(?i:br ?/?|/?p|/?li|/?div)>)(?:\s|<(?i:br ?/?|/?p|/?li)>)*+)"
    r"|(?P<tag></?(?i:a|b|i|u|em|strong|span|ul|ol)(?: [^<>]{0,500})?>)"
    r"|(?P<entity>&(?:amp;)?#?[0-9A-Za-z]{2,8};)"
    rf"|(?P<stars>{_STAR}(?: ?{_STAR})*+)"
    rf"|(?P<emoji>[{_EMOJI}])(?:[{_MODIFIERS}]|(?P=emoji))*+"
)
_CANDIDATE = rf"[\r\n<&{_EMOJI}]|http|www\."
_ENDS_WITH_DIGIT = re.compile(r"\d ?$")


def expand_symbols(texts: pl.Series) -> tuple[pl.Series, Indices, Indices] | None:
    """Replaces the symbols in `texts` by words.

    Returns:
        The new texts, and the source start and end of each of their characters, as indices into
        `Characters.from_texts(texts)`. None if no text has a symbol.
    """
    offsets = compute_offsets(texts.str.len_chars().to_numpy() + 1)
    changed_ids, replacements, edits = [], [], []
    for text_id in texts.str.contains(_CANDIDATE).arg_true().to_list():
        text, position = texts[text_id], 0
        parts: list[str] = []
        for match in _SYMBOL.finditer(text):
            parts += text[position : match.start()], _spell_out(match)
            position = match.end()
            edits.append((offsets[text_id] + match.start(), len(match[0]), len(parts[-1])))
        if parts:
            changed_ids.append(text_id)
            replacements.append("".join([*parts, text[position:]]))
    if not edits:
        return None
    # Unchanged runs alternate with edits. Each character of an edit maps to its whole source.
    edit_starts, old_lengths, new_lengths = np.array(edits).T
    starts, lengths = np.zeros((2, 2 * len(edits) + 1), np.int64)
    starts[1::2], starts[2::2] = edit_starts, edit_starts + old_lengths
    source_lengths = np.diff(starts, append=offsets[-1])
    lengths[::2], lengths[1::2] = source_lengths[::2], new_lengths
    runs = Ragged.from_lengths(lengths)
    is_edit = runs.row_ids % 2 == 1
    source_starts = starts[runs.row_ids] + np.where(is_edit, 0, runs.positions)
    source_ends = source_starts + np.where(is_edit, source_lengths[runs.row_ids], 1)
    return texts.clone().scatter(changed_ids, replacements), source_starts, source_ends


def decode_markup(text: str) -> str:
    """Decodes HTML character references and replaces line breaks by spaces, for display."""

    def decode(match: re.Match[str]) -> str:
        if match.lastgroup == "entity":
            return _spell_out(match)
        return " " if match.lastgroup == "line_break" else match[0]

    return _SYMBOL.sub(decode, text)


def _spell_out(match: re.Match[str]) -> str:
    symbol = match[0]
    match match.lastgroup:
        case "url":
            return "URL"
        case "line_break":
            is_at_edge = match.start() == 0 or match.end() == len(match.string)
            return " " if is_at_edge else f" {LINE_BREAK} "
        case "tag":
            return ""
        case "entity":
            return html.unescape(symbol.replace("&amp;#", "&#"))
        case "stars":
            filled, empty = (sum(map(symbol.count, kind)) for kind in (_FILLED_STARS, _EMPTY_STARS))
            if filled + empty == 1 and _ENDS_WITH_DIGIT.search(
                match.string, max(match.start() - 2, 0), match.start()
            ):
                return " stars "
            return f" {filled}/{filled + empty if empty else max(filled, 5)} stars "
        case _:
            return f" :{unicodedata.name(match['emoji'], 'emoji').lower()}: "
