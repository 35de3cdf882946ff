"""Chunked tokenization against `Tokenizer.encode`, and the alignment of tokens with words."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from saecon_jax.text.characters import normalize_texts, split_words
from saecon_jax.text.tokenization import TokenizedTexts, configure_tokenizer, tokenize_texts
from tests.text.builders import build_strings, list_rows

CORPUS = ["The kettle isn't hotter than the café's teapot, at 95!", "kettle teapot The"] * 3
PIECES = [*CORPUS[0].split(), " ", " ", " ", "ket", "'s", "[SEP]", "🙂", "茶", "\u200b", "\u0301"]
pieces = st.sampled_from(PIECES) | st.text(max_size=3)
text_lists = st.lists(st.lists(pieces, max_size=8).map("".join), max_size=5)


@pytest.fixture(scope="module", params=["wordpiece", "byte_level_bpe"])
def tokenizer(request):
    options = {"special_tokens": ["[UNK]", "[CLS]", "[SEP]"], "show_progress": False}
    if request.param == "wordpiece":
        tokenizer = Tokenizer(models.WordPiece())
        tokenizer.normalizer = normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
        trainer = trainers.WordPieceTrainer(**options)
    else:
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.post_processor = processors.RobertaProcessing(
            ("[SEP]", 2), ("[CLS]", 1), add_prefix_space=False
        )
        trainer = trainers.BpeTrainer(
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), **options
        )
    tokenizer.train_from_iterator(CORPUS, trainer)
    return configure_tokenizer(tokenizer)


@given(texts=text_lists)
@example(texts=[])
@example(texts=["", "kettle", "The kettle", ""])
@example(texts=[" ".join(f"kettle{number}" for number in range(600))])
def test_tokenize_texts_matches_encode(tokenizer, texts):
    texts = normalize_texts(build_strings(texts)).texts
    tokens, encodings = tokenize_texts(tokenizer, texts), list(map(tokenizer.encode, texts))
    assert list_rows(tokens, "id") == [encoding.ids for encoding in encodings]
    assert list_rows(tokens, "start", "end") == [
        [*encoding.offsets[:-1], (len(text), len(text))]
        for text, encoding in zip(texts, encodings, strict=True)
    ]


@given(texts=text_lists)
@example(texts=[])
def test_alignment_lists_each_overlap_of_a_token_and_a_word(tokenizer, texts):
    texts = normalize_texts(build_strings(texts)).texts
    tokens, words = tokenize_texts(tokenizer, texts), split_words(texts)
    spans = (list_rows(part, "start", "end") for part in (tokens, words))
    expected = [
        [
            (token_index, word_index)
            for token_index, token in enumerate(token_spans)
            for word_index, word in enumerate(word_spans)
            if token[0] < word[1] and word[0] < token[1]
        ]
        for token_spans, word_spans in zip(*spans, strict=True)
    ]
    alignment = TokenizedTexts.from_words(texts, tokens, words).alignment
    assert list_rows(alignment, "token", "word") == expected
