"""A pipeline with fixed outputs, so that mining's tests do not depend on trained weights."""

import re
from types import SimpleNamespace

import numpy as np
import polars as pl

from saecon_jax.api.predictor import Predictor
from saecon_jax.inference.pipeline import Extraction
from saecon_jax.inference.postprocessing import Predictions
from saecon_jax.models.base import Feature
from saecon_jax.schema import COMPARISON_LABELS, SENTIMENT_LABELS, Task
from saecon_jax.themes.theme_list import OTHER

MAX_CHARACTERS = 200
SPAN_PATTERNS = {
    "aspect": r"(?i)\b(screens?|speaker|battery|lens|pizza|crème brûlée)\b",
    "entity": (
        r"(?i)\b((my old )?(orly( k5)?|k5|vesk( m2)?|dunmore|pellin)|it|this phone|other phones)\b"
    ),
}
LABEL_PATTERNS = {
    "positive": "gorgeous|great|excellent|delicious|superb",
    "negative": "terrible|awful|bad",
    "better": "better|faster|beats|superb",
    "worse": "worse",
}


class StubPipeline:
    """Tags by `SPAN_PATTERNS`, and gives every relation of a text the label of its keywords."""

    tasks = (Task.COMPARISON, Task.ASPECT)

    def __init__(self, confidence, sentiments):
        self.confidence, self.sentiments = confidence, sentiments
        self.corrects_prior = {}
        self.model = SimpleNamespace(
            directory=None,
            features={Feature.EXTRACTION},
            metadata=SimpleNamespace(model_dump_json=lambda: str(confidence)),
            get_preprocessor=lambda task: self,
        )

    def get_classes(self, task):
        return COMPARISON_LABELS if task is Task.COMPARISON else self.sentiments

    def find_overlong(self, texts):
        return (texts.str.len_chars() > MAX_CHARACTERS).to_numpy()

    def extract(self, texts):
        assert not self.find_overlong(texts).any()
        spans = [
            (text_id, *match.span(), role)
            for role, pattern in SPAN_PATTERNS.items()
            for text_id, text in enumerate(texts)
            for match in re.finditer(pattern, text)
        ]
        schema = {"text_id": pl.Int64, "start": pl.Int64, "end": pl.Int64, "role": pl.String}
        return Extraction(pl.DataFrame(spans, schema, orient="row"), None, None, [])

    def classify(self, annotations, task, extraction, *, correct_prior):
        self.corrects_prior[task] = correct_prior
        classes = self.get_classes(task)
        probabilities = np.full((len(annotations), 3), (1 - self.confidence) / 2)
        for index, text in enumerate(annotations.texts["text"].gather(annotations.text_ids)):
            labels = [c for c in classes if re.search(LABEL_PATTERNS.get(c, "^$"), text)]
            default = "none" if task is Task.COMPARISON else "neutral"
            probabilities[index, classes.index([*labels, default][0])] = self.confidence
        return Predictions(np.log(probabilities))


def build_stub_model(confidence=0.8, sentiments=SENTIMENT_LABELS):
    return Predictor(StubPipeline(confidence, sentiments))


class StubAssigner:
    """Assigns an aspect to the theme that lists it, instead of `ThemeAssigner`."""

    def __init__(self, themes):
        self.names = {example: row[0] for row in themes.rows for example in row}

    def __call__(self, opinions):
        aspects = opinions["aspect"].cast(pl.String).str.to_lowercase()
        return aspects.replace_strict(self.names, default=OTHER)
