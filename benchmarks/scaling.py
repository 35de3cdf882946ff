"""Each command's time and peak memory as a whole process, on an input and on ten times as much.

    SAECON_DATA=directory python -m benchmarks.scaling [COMMAND ...]

Corpus rows are repeated with a number in each sentence, so that deduplication saves no work.
"""

import argparse
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import polars as pl

import saecon_jax
from benchmarks.timing import BIN, ProcessUsage, measure_process


def repeat_rows(
    rows: pl.DataFrame, row_count: int, build_text: Callable[[int], pl.Expr]
) -> pl.DataFrame:
    """Returns `row_count` rows, in which copy `n` of `rows` has the text `build_text(n)`."""
    copies = range(-(-row_count // len(rows)))
    return pl.concat(rows.with_columns(text=build_text(copy)) for copy in copies).head(row_count)


def build_aspects(row_count: int) -> pl.DataFrame:
    rows = saecon_jax.load_dataset("laptops14", "train").drop("review_id")
    return repeat_rows(rows, row_count, lambda copy: pl.col("text") + f" {copy}")


def build_partly_labeled(row_count: int) -> pl.DataFrame:
    return build_aspects(row_count).with_columns(
        pl.when(pl.int_range(pl.len()) < 200).then("label")
    )


def build_reviews(row_count: int) -> pl.DataFrame:
    rows = pl.read_csv(Path(os.environ["SAECON_DATA"]) / "reviews/reviews.csv", infer_schema=False)
    return repeat_rows(
        rows, row_count, lambda n: pl.col("text").str.replace_all(r"([.!?]+)", f" {n}$1")
    )


COMMANDS = {
    "predict": (["saecon", "predict"], build_aspects, 5000, "out.csv"),
    "mine": (["saecon", "mine"], build_reviews, 324, "out"),
    "gml-infer": (["gml-infer"], build_partly_labeled, 2000, "out.csv"),
    "train": (
        ["saecon", "train", "--model=fast", "--epochs=3", "--train"],
        build_aspects,
        200,
        "out",
    ),
}


def measure_command(name: str, row_count: int) -> ProcessUsage:
    (program, *arguments), build_rows, _, output_name = COMMANDS[name]
    with tempfile.TemporaryDirectory() as directory:
        build_rows(row_count).write_csv(file := Path(directory) / "in.csv")
        return measure_process(
            BIN / program, *arguments, file, "--out", Path(directory) / output_name
        )


def main(names: list[str]) -> None:
    print("| Command | Rows | Seconds | GB |", "|---" * 4 + "|", sep="\n")
    for name in names:
        row_count = COMMANDS[name][2]
        small, large = (measure_command(name, factor * row_count) for factor in (1, 10))
        print(
            f"| `{name}` | {row_count:,} to {10 * row_count:,} | "
            f"{small.seconds:.0f} to {large.seconds:.0f} ({large.seconds / small.seconds:.1f}x) | "
            f"{small.gigabytes:.2f} to {large.gigabytes:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="COMMAND", help=", ".join(COMMANDS))
    main(parser.parse_args().names or list(COMMANDS))
