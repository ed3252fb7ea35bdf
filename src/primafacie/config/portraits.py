"""Settings of drawn portraits, as options of DiceBear's avataaars style."""

from primafacie.config.base import BaseConfig

PortraitOptions = dict[str, str | int]


class PortraitsConfig(BaseConfig):
    """The content of `faces.portraits`."""

    fixed: PortraitOptions
    """Options that every base portrait shares."""
    demographics: dict[str, dict[str, dict[str, list[str]]]]
    """For each demographic and group, the options that are sampled for a face of that group."""
    varied: dict[str, list[str]]
    """Options that are sampled for each face, independently of its groups."""
    edits: dict[str, PortraitOptions]
    """The options that each attribute changes. Attributes not listed cannot be drawn."""
