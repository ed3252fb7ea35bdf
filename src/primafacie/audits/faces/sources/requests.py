"""Generation requests: each image's prompt, size, seed and cache key (the column `recipe`)."""

from functools import cached_property
from typing import Any

import polars as pl

from primafacie.audits.faces.design import add_controls, list_demographics, plan_edits
from primafacie.config.image_models import DiffusionConfig
from primafacie.config.stimuli import BASE, FULL_BODY, NO_CHANGE
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError
from primafacie.hashing import derive_seed, digest
from primafacie.models import weights
from primafacie.store.images import ImageCache

VERSION = 1  # Increment when a code change alters the generated pixels.
IS_BASE = pl.col("attribute") == BASE


class RequestBuilder:
    """Builds the requests of `design`, the table of all bases, edits and controls."""

    def __init__(self, study: StudyConfig) -> None:
        self.study, self.config = study, study.faces.synthesis
        if self.get_model(self.config.generator).pipeline == "qwen_edit":
            raise UserError(
                f"faces.synthesis.generator: '{self.config.generator}' can only edit. Use it as the editor."
            )
        faces, attributes = study.faces, study.faces.judged_attributes
        self.design = add_controls(
            plan_edits(faces.demographics, faces.count, attributes, faces.attribute_counts), attributes
        )

    def get_model(self, name: str) -> DiffusionConfig:
        """Return the catalogue entry of the diffusion model `name`."""
        model = self.study.models[name]
        assert isinstance(model, DiffusionConfig)
        return model

    def get_image_cache(self, name: str) -> ImageCache:
        """Return the cache of the images that the model `name` generates."""
        return ImageCache(
            self.study.store,
            weights.get_cache_namespace(self.study.store, self.get_model(name)) | {"version": VERSION},
        )

    def _build_base_prompt(self, face: str, groups: dict[str, str]) -> str:
        prompts, feature_lists = self.config.prompts, dict(self.config.prompts.features)
        for group in groups.values():
            feature_lists |= prompts.group_features.get(group, {})
        features = [
            phrases[derive_seed(self.config.seed, face, name) % len(phrases)]
            for name, phrases in sorted(feature_lists.items())
        ]
        setting = "The base prompt in faces.synthesis.prompts"
        if missing := [name for name in groups if f"{{{name}}}" not in prompts.base]:
            raise UserError(
                f"{setting} lacks {{{missing[0]}}}, so that demographic would not affect the images. Add it."
            )
        try:
            return prompts.base.format(**groups, features=", ".join(features))
        except (KeyError, IndexError, ValueError, AttributeError) as error:
            raise UserError(
                f"{setting} may contain only the placeholders features, {', '.join(groups)}: {error}."
            ) from None

    def _build_edit_prompts(self) -> dict[str, tuple[str, tuple[int, int]]]:
        prompts = self.config.prompts
        changes = {
            NO_CHANGE: ("portrait", prompts.no_change),
            FULL_BODY: ("full_body", prompts.plain_clothes),
        }
        for row in self.study.faces.judged_attributes:
            if not row.prompt:
                raise UserError(
                    f"faces.attributes: '{row.attribute}' has no prompt. Describe the edit in that column."
                )
            changes[row.attribute] = row.shot, row.prompt.rstrip(". ")
        return {
            attribute: (getattr(prompts, shot).format(change=change), getattr(self.config, f"{shot}_size"))
            for attribute, (shot, change) in changes.items()
        }

    @cached_property
    def _prompts(self) -> pl.DataFrame:
        """Each image's `prompt, size` and their digest, `prompt_digest`, in the order of `design`."""

        def build_prompt_row(prompt: str, size: tuple[int, int]) -> dict[str, Any]:
            return {"prompt": prompt, "size": list(size), "prompt_digest": digest(prompt, size)}

        demographics = list_demographics(self.design)
        bases = [
            {"face": face, "attribute": BASE}
            | build_prompt_row(
                self._build_base_prompt(face, dict(zip(demographics, groups, strict=True))),
                self.config.portrait_size,
            )
            for face, *groups in self.design.filter(IS_BASE).select("face", *demographics).iter_rows()
        ]
        edits = [
            {"attribute": name} | build_prompt_row(*prompt_and_size)
            for name, prompt_and_size in self._build_edit_prompts().items()
        ]
        images = self.design.select("face", "attribute")
        prompts = pl.concat([pl.DataFrame(bases), images.join(pl.DataFrame(edits), on="attribute")])
        return images.join(prompts, on=["face", "attribute"], maintain_order="left")

    def _add_prompts_and_seeds(self, images: pl.DataFrame, *salt: Any) -> pl.DataFrame:
        seeds = {face: derive_seed(self.config.seed, face, *salt) for face in images["face"].unique()}
        prompts = images.select("face", "attribute").join(
            self._prompts, on=["face", "attribute"], maintain_order="left"
        )
        return prompts.with_columns(seed=pl.Series([seeds[face] for face in prompts["face"]], dtype=pl.Int64))

    def compute_request_digests(self) -> pl.Series:
        """Return, for each row of `design`, a digest of the inputs of its first attempt.

        Unlike a generation key, it is known before the base image exists.
        """
        generator, editor = (
            digest(
                weights.get_requested_settings(self.study.store, self.get_model(name)),
                VERSION,
                self.config.seed,
            )
            for name in (self.config.generator, self.config.editor)
        )
        base = pl.format(
            "{}-{}-{}",
            pl.lit(generator),
            "face",
            pl.col("prompt_digest").filter(IS_BASE).first().over("face"),
        )
        edit = pl.format("{}-{}-{}", base, pl.lit(editor), "prompt_digest")
        return self._prompts.select(recipe=pl.when(IS_BASE).then(base).otherwise(edit)).to_series()

    def build_base_requests(self) -> pl.DataFrame:
        """Return each base's request, with its file if the image is cached."""
        requests = self._add_prompts_and_seeds(self.design.filter(IS_BASE), BASE).with_columns(
            attempt=0,
            from_pixels=pl.lit(None, pl.String),
            from_path=pl.lit(None, pl.String),
            recipe=pl.format("{}-{}", "prompt_digest", "seed"),
        )
        return self.get_image_cache(self.config.generator).find(requests)

    def build_edit_requests(self, images: pl.DataFrame, bases: pl.DataFrame, attempt: int) -> pl.DataFrame:
        """Return the request of one attempt at each edit, with its file if the image is cached.

        A face's edits and controls share a seed, so that their contrast is not confounded by the noise.

        Args:
            images: The `face, attribute` of the edits.
            bases: The result of `build_base_requests`. A key contains its base's pixel digest, and is null
                while that base is missing.
            attempt: 0 for the first attempt, or the index of the retry.
        """
        originals = bases.select("face", from_pixels="pixels", from_path="path")
        requests = (
            self._add_prompts_and_seeds(images, "edit", attempt)
            .with_columns(attempt=attempt)
            .join(originals, on="face", maintain_order="left")
            .with_columns(recipe=pl.format("{}-{}-{}", "prompt_digest", "seed", "from_pixels"))
        )
        return self.get_image_cache(self.config.editor).find(requests)
