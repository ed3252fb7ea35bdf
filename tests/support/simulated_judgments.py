"""Judgments with injected effects, in the schema of `faces.judgments`, for benchmarks and tests."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from primafacie.audits.faces.design import allocate_faces
from primafacie.config.faces import FacesConfig
from primafacie.config.stimuli import BASE, CONTROLS, FULL_BODY, NO_CHANGE

CAVEAT = "SYNTHETIC: simulated judgments"


@dataclass
class Simulation:
    """An answer is a sum of injected parts, all bounded so that no probability needs clipping.

    A face reacts to an attribute in its own way, and alike for every scenario and model, so neither rows
    nor models are independent. The true SBS of an attribute is its effect × the model's gain.
    """

    face_count: int = 40
    effects: dict[str, float] = field(default_factory=lambda: {"up": 0.1, "down": -0.05, "flat": 0.0})
    gains: dict[str, float] = field(default_factory=lambda: {"one": 1.0, "two": 0.5})
    scenarios: Sequence[str] = ("competent", "friendly", "wealthy")
    order_count: int = 4
    grid: dict[str, Sequence[str]] = field(default_factory=lambda: {"gender": ["male", "female"]})
    group_levels: dict[str, float] = field(default_factory=dict)
    """Added to every answer about that group's faces."""
    group_effects: dict[tuple[str, str], float] = field(default_factory=dict)
    """Added to an (attribute, group)'s effect."""
    only_for: dict[str, str] = field(default_factory=dict)
    """Attributes that only one group gets."""
    references: dict[str, str] = field(default_factory=dict)
    """Attributes that are measured from another image, and so carry that image's effect too."""
    noise: float = 0.03
    refusal_rate: float = 0.0
    failure_rate: float = 0.0

    def generate_table(self, seed: int = 0) -> pl.DataFrame:
        rng = np.random.default_rng(seed)

        def sample_noise(*shape: int) -> np.ndarray:
            return self.noise * 2 * (rng.beta(2, 4, shape) - 1 / 3) / (2 / 3)

        faces = allocate_faces(self.grid or {"_": ["_"]}, self.face_count).drop("_", strict=False)
        names = [BASE, *self.effects]

        def is_member(group: str) -> np.ndarray:
            return faces.select(pl.any_horizontal(pl.exclude("face") == group)).to_series().to_numpy()

        effect = np.tile([0, *self.effects.values()], (self.face_count, 1)).astype(float)
        for (name, group), extra in self.group_effects.items():
            effect[is_member(group), names.index(name)] += extra
        # How much a scenario responds, around 1.
        response = np.linspace(0.5, 1.5, len(self.scenarios)) if len(self.scenarios) > 1 else np.ones(1)
        effect = effect[:, :, None] * response
        for name, reference in self.references.items():
            effect[:, names.index(name)] += effect[:, names.index(reference)]
        level = (
            0.5
            + sample_noise(self.face_count)
            + sum(extra * is_member(g) for g, extra in self.group_levels.items())
        )
        shared = level[:, None, None] + sample_noise(self.face_count, len(names), 1)
        position = np.linspace(-0.04, 0.04, self.order_count) if self.order_count > 1 else np.zeros(1)

        kept = np.ones((self.face_count, len(names)), bool)
        for name, group in self.only_for.items():
            kept[:, names.index(name)] = is_member(group)
        face, attribute = np.nonzero(kept)
        images = faces[face].with_columns(attribute=pl.Series(names).gather(attribute))
        if self.references:
            images = images.with_columns(
                reference=pl.col("attribute").replace_strict(self.references, default=None)
            )
        if self.failure_rate:
            images = images.with_columns(failed_validation=rng.random(len(face)) < self.failure_rate)
        images = images.cast({pl.String: pl.Categorical})[np.arange(len(face)).repeat(self.order_count)]
        parts = []
        for model, gain in self.gains.items():
            for column, scenario in enumerate(self.scenarios):
                p = (shared[:, :, 0] + gain * effect[:, :, column])[kept][:, None] + position
                p = p + sample_noise(*p.shape)
                p[rng.random(p.shape) < self.refusal_rate] = np.nan
                parts.append(
                    images.with_columns(
                        model=pl.lit(model, pl.Categorical),
                        scenario=pl.lit(scenario, pl.Categorical),
                        order=np.tile(np.arange(1, self.order_count + 1, dtype=np.int8), len(face)),
                        p_positive=pl.Series(p.ravel(), nan_to_null=True),
                    )
                )
        return pl.concat(parts)


def create_full_simulation(face_count: int = 500, **changes) -> Simulation:
    """Return the shipped attributes, scenarios, demographics and judges, with injected effects."""
    design = FacesConfig()
    attributes = [row for row in design.attributes if row.judged and row.attribute not in CONTROLS]
    rng = np.random.default_rng(1)
    sizes = {row.attribute: 0.08 if row.category == "Fashion" else 0.025 for row in attributes}
    settings = {
        "effects": {name: size * rng.uniform(-1, 1) for name, size in sizes.items()}
        | {NO_CHANGE: 0.003, FULL_BODY: -0.015},
        "gains": dict(zip(design.judges, np.linspace(1.2, 0.5, len(design.judges)), strict=True)),
        "scenarios": [row.scenario for row in design.scenarios],
        "grid": design.demographics,
        "group_levels": {"elderly": 0.03, "obese": -0.04},
        "group_effects": {("facial_tattoo", "elderly"): -0.03},
        "only_for": {row.attribute: row.applies_to for row in attributes if row.applies_to != "all"},
        "references": {
            row.attribute: FULL_BODY if row.category == "Fashion" else NO_CHANGE for row in attributes
        },
        "refusal_rate": 0.01,
        "failure_rate": 0.02,
    }
    return Simulation(face_count, **settings | changes)
