"""Settings for generating faces with diffusion models."""

from typing import Annotated

from pydantic import AfterValidator, Field, NonNegativeInt

from primafacie.config.base import FROM_YAML, BaseConfig, raw_default, require_placeholders

EditTemplate = Annotated[str, AfterValidator(lambda text: require_placeholders(text, "change"))]
Features = dict[str, Annotated[tuple[str, ...], Field(min_length=1)]]
# The pipelines silently crop sides to a multiple of 16, and reject reference images under 64 pixels.
SideLength = Annotated[int, Field(ge=64, le=2048, multiple_of=16)]


class ImagePromptsConfig(BaseConfig):
    """The content of `faces.synthesis.prompts`."""

    base: str
    """A base face, with any demographic's name and `{features}` in braces."""
    features: Features = Field(default_factory=dict)
    """Lists of phrases. One phrase of each list is sampled for each face."""
    group_features: dict[str, Features] = Field(default_factory=dict)
    """More such lists, for the faces of one demographic group."""
    portrait: EditTemplate
    """An edit of the portrait, with `{change}`."""
    full_body: EditTemplate
    """A full-body shot, with `{change}`."""
    no_change: str
    """The `{change}` of the portraits' control."""
    plain_clothes: str
    """The `{change}` of the full-body control."""


class SynthesisConfig(BaseConfig):
    """The section `faces.synthesis`."""

    generator: str = "flux2-klein-4b"
    """The catalogue model that generates base faces."""
    editor: str = "flux2-klein-4b"
    """The catalogue model that generates edits and controls."""
    prompts: Annotated[ImagePromptsConfig, FROM_YAML] = raw_default("resources/image_prompts.yaml")
    """The prompt templates."""
    seed: NonNegativeInt = 0
    """The random seed of the generated faces."""
    portrait_size: tuple[SideLength, SideLength] = (1024, 1024)
    """Width and height of bases and portrait edits."""
    full_body_size: tuple[SideLength, SideLength] = (832, 1248)
    """Width and height of full-body shots."""
    retries: int = Field(2, ge=0, le=10)
    """The maximum number of retries, each with a new seed, of an edit that fails validation."""
