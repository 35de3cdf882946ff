"""`mine` against SetFit's aspect-based model on the same encoder, from file to file."""

import os
from functools import partial
from pathlib import Path

import polars as pl

import saecon_jax
from benchmarks.speed.baselines import CORE_COUNT, SMALL_ENCODER
from benchmarks.timing import OURS, ResultRow, format_timings, time_interleaved
from saecon_jax.text.parsing import download_default_parser
from saecon_jax.text.segmentation import split_sentences
from saecon_jax.text.tokenization import slice_texts

_REVIEW_COUNT, _HEAD_ROWS = 200, 150


def time_mining(directory: Path, round_count: int) -> list[ResultRow]:
    """Only saecon-jax also finds phrases, comparisons and themes, and writes a report."""
    file = directory / "reviews.csv"
    reviews = pl.read_csv(Path(os.environ["SAECON_DATA"]) / "reviews/lounges.csv")
    reviews.head(_REVIEW_COUNT).write_csv(file)
    options = {"model": saecon_jax.load("fast"), "overwrite": True}
    functions = {
        OURS: partial(saecon_jax.mine_to_folder, file, directory / "mined", **options),
        "SetFit ABSA": partial(_mine_with_setfit, _build_setfit(), file, directory / "out.csv"),
    }
    functions[OURS]()
    return format_timings("Lounge reviews", time_interleaved(functions, round_count), _REVIEW_COUNT)


def _build_setfit():
    """Fits the heads only, so that a realistic fraction of the nouns reaches the second model."""
    import torch
    from setfit import AbsaModel

    torch.set_num_threads(CORE_COUNT)
    model = AbsaModel.from_pretrained(SMALL_ENCODER, spacy_model=str(download_default_parser()))
    rows = saecon_jax.load_dataset("restaurants14", "train").head(_HEAD_ROWS)
    documents, nouns = model.aspect_extractor(rows["text"].unique(maintain_order=True).to_list())
    terms = set(rows["text", "aspect"].rows())
    is_aspect = [
        int((document.text, document[span].text) in terms)
        for document, spans in zip(documents, nouns, strict=True)
        for span in spans
    ]
    texts = list(model.aspect_model.prepend_aspects(documents, nouns))
    model.aspect_model.fit(texts, is_aspect, num_epochs=1)
    model.polarity_model.fit(rows["text"].to_list(), rows["label"].to_list(), num_epochs=1)
    return model


def _mine_with_setfit(model, file: Path, output_path: Path) -> None:
    """It encodes its input once for each noun, so sentences are faster than whole reviews."""
    texts = pl.read_csv(file)["text"]
    spans = split_sentences(texts)
    sentences = slice_texts(texts, spans.row_ids, spans["start"], spans["end"]).to_list()
    results = zip(sentences, model.predict(sentences), strict=True)
    rows = [(text, row["span"], str(row["polarity"])) for text, found in results for row in found]
    pl.DataFrame(rows, ["text", "aspect", "prediction"], orient="row").write_csv(output_path)
