"""The time, peak memory and report size of `saecon report` on generated tables.

    python -m benchmarks.findings [--opinions N]

The tables have the columns and row lengths of real ones: each row repeats its review's text.
"""

import argparse
import resource
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.timing import BIN, measure_process
from saecon_jax.io.writers import write_delimited

OPINIONS_PER_REVIEW, REVIEWS_PER_COMPARISON = 4, 10
PRODUCT_COUNT, THEME_COUNT, RIVAL_COUNT, WORD_COUNT = 200, 40, 500, 20_000
_WORDS_PER_SENTENCE, _CHUNK_REVIEWS = 16, 10_000


def generate_chunk(first_document: int, review_count: int) -> dict[str, pl.DataFrame]:
    """Returns the three tables for `review_count` reviews, in which every sentence is distinct."""
    random, count = np.random.default_rng(first_document), review_count * OPINIONS_PER_REVIEW

    def sample_names(prefix: str, name_count: int, size: int) -> pl.Series:
        weights = 1 / np.arange(1, name_count + 1)
        return prefix + pl.Series(random.choice(name_count, size, p=weights / weights.sum())).cast(
            pl.String
        )

    words = sample_names("w", WORD_COUNT, count * _WORDS_PER_SENTENCE).reshape((count, -1))
    opinions = pl.DataFrame(
        {
            "document": np.repeat(np.arange(review_count), OPINIONS_PER_REVIEW) + first_document,
            "sentence": words.arr.join(" ") + ".",
            "sentence_start": 0,
            "aspect": words.arr.get(0),
            "aspect_start": 0,
            "aspect_name": words.arr.get(0),
            "opinion": words.arr.get(1),
            "opinion_start": words.arr.get(0).str.len_chars() + 1,
            "subject": "product",
            "prediction": random.choice(
                ["negative", "neutral", "positive"], count, p=[0.4, 0.1, 0.5]
            ),
            **{
                name: random.random(count).round(7)
                for name in ("confidence", "p_negative", "p_neutral", "p_positive")
            },
            "status": "ok",
            "theme": sample_names("theme ", THEME_COUNT, count),
            "label": None,
        }
    )
    seconds = 1_600_000_000 + random.integers(10**8, size=review_count)
    reviews = (
        opinions.group_by("document", maintain_order=True)
        .agg(
            text=pl.col("sentence").str.join(" "),
            stars=5 - (pl.col("prediction") == "negative").sum(),
        )
        .with_columns(
            product=sample_names("Product ", PRODUCT_COUNT, review_count),
            date=pl.from_epoch(pl.Series(seconds)),
        )
    )
    aspects = reviews.join(opinions, "document", maintain_order="right")
    comparisons = aspects.gather_every(OPINIONS_PER_REVIEW * REVIEWS_PER_COMPARISON)
    comparisons = comparisons.with_columns(
        name_a="product",
        name_b=sample_names("Rival ", RIVAL_COUNT, len(comparisons)),
        prediction=random.choice(["better", "worse"], len(comparisons)),
    )
    documents = reviews.with_columns(status=pl.lit("ok"))
    return {"aspects": aspects, "comparisons": comparisons, "documents": documents}


def write_tables(directory: Path, opinion_count: int) -> None:
    """Streams the aspects, so that this process stays smaller than the measured one."""
    review_count = opinion_count // OPINIONS_PER_REVIEW
    chunks: dict[str, list[pl.DataFrame]] = {"comparisons": [], "documents": []}

    def iterate_aspects() -> Iterator[pl.DataFrame]:
        for start in range(0, review_count, _CHUNK_REVIEWS):
            tables = generate_chunk(start + 1, min(_CHUNK_REVIEWS, review_count - start))
            for name, frames in chunks.items():
                frames.append(tables[name])
            yield tables["aspects"]

    write_delimited(iterate_aspects(), directory / "aspects.csv")
    for name, frames in chunks.items():
        write_delimited(frames, directory / f"{name}.csv")


def main() -> None:
    """Prints the measurements."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--opinions", type=int, default=1_000_000)
    opinion_count = parser.parse_args().opinions
    with tempfile.TemporaryDirectory() as name:
        write_tables(directory := Path(name), opinion_count)
        input_megabytes = sum(path.stat().st_size for path in directory.iterdir()) / 1e6
        usage = measure_process(BIN / "saecon", "report", directory)
        cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        report_megabytes = (directory / "report.html").stat().st_size / 1e6
    print(f"tables: {opinion_count:,} opinions, {input_megabytes:.0f} MB")
    print(f"time: {usage.seconds:.0f} s, CPU time: {cpu_seconds:.0f} s")
    print(f"peak memory: {usage.gigabytes:.2f} GB, report: {report_megabytes:.1f} MB")


if __name__ == "__main__":
    main()
