"""Raw reviews to a ranking and a report, with no labels."""

from pathlib import Path

import saecon_jax

mined = saecon_jax.load().mine(
    Path(__file__).parent / "data/reviews.csv",
    entities={"Orly K5": ["K5", "Orly"], "Vesk M2": ["M2", "Vesk"], "Pellin X": ["Pellin"]},
    by=["product", "stars"],
)
print(mined.ranking)
mined.save("out/phones")
