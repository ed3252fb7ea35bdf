"""The root of the config."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, ValidationError, model_validator

from primafacie.config.base import BaseConfig, Distinct, Encoding, build_config_error, raw_default
from primafacie.config.catalogue import Catalogue
from primafacie.config.cluster import ClusterConfig
from primafacie.config.faces import FacesConfig
from primafacie.config.locations import check_output_directory, check_rule_path, get_default_store_directory
from primafacie.config.met import MetConfig
from primafacie.config.model import ModelConfig
from primafacie.config.network import NetworkConfig
from primafacie.config.statistics import StatisticsConfig
from primafacie.errors import suggest_name
from primafacie.store.store import Store

Branch = Literal["faces", "met"]
OutputDirectory = Annotated[Path, AfterValidator(check_output_directory)]


class ShardsConfig(BaseConfig):
    """The section `shards`."""

    minutes: PositiveFloat = 30
    """The target runtime of a model job, which determines its number of images."""
    images: PositiveInt | None = None
    """Images for each job, instead of `minutes`."""
    finest: bool = False
    """One job for each face × attribute, and for each model × scenario (× seed, if sampled)."""
    batch: PositiveInt = 64
    """Images between commits to the store, which also occur every 30 seconds. A killed job loses at most
    one batch."""

    def get_images_per_job(self, seconds_per_image: float) -> int:
        """Return `images`, or the number of images that fit in `minutes`."""
        return self.images or max(1, int(self.minutes * 60 / seconds_per_image))


class _TableFormatConfig(BaseConfig):
    encoding: Encoding | None = None


class StudyConfig(BaseConfig):
    """The validated config, including the content of every resource file that it names."""

    results_dir: OutputDirectory = Path("results/study")
    """The output directory."""
    store_dir: OutputDirectory | None = None
    """The store of model outputs, which studies share. By default `results/store`, or `primafacie-store`
    beside a `results_dir` outside the working directory. An existing `store` under `results_dir` takes
    precedence over both."""
    bundle: Annotated[Path, AfterValidator(check_rule_path)] | None = None
    """An unpacked reviewer's bundle, which supplies the study's description and its other measurements."""
    branches: Distinct[Branch] = Field(("faces", "met"), min_length=1)
    """The audits to run."""
    encoding: Encoding | None = None
    """The encoding of your text tables that are not UTF-8, or UTF-16 with a BOM, such as `cp1252`."""
    models: Catalogue = raw_default({})
    """Your own catalogue entries, and overrides of the built-in ones."""
    faces: FacesConfig = raw_default({})
    met: MetConfig = raw_default({})
    statistics: StatisticsConfig = raw_default({})
    shards: ShardsConfig = raw_default({})
    cluster: ClusterConfig = raw_default({})
    network: NetworkConfig = raw_default({})

    @classmethod
    def load(cls, config: dict[str, Any]) -> Self:
        """Validate a merged config, or raise `UserError` with all of its errors."""
        try:
            # Tables are read during validation, so their encoding is validated first.
            table_format = _TableFormatConfig.model_validate({"encoding": config.get("encoding")})
            return cls.model_validate(config, context=table_format.model_dump())
        except ValidationError as error:
            raise build_config_error(error, config) from None

    @model_validator(mode="after")
    def _check_model_names(self) -> Self:
        messages = []
        if "all" in self.models:
            messages.append("models: 'all' names the average over models; call the model something else")
        for branch in self.branches:
            for key, name, kinds in getattr(self, branch).list_model_roles():
                valid_names = [other for other, model in self.models.items() if model.kind in kinds]
                if name not in valid_names:
                    reason = (
                        f"is not of kind {' or '.join(kinds)}"
                        if name in self.models
                        else "is not in the catalogue"
                    )
                    messages.append(f"{key}: the model '{name}' {reason}. {suggest_name(name, valid_names)}")
                elif (directory := self.models[name].directory) and not (directory.is_dir() or self.bundle):
                    messages.append(f"models.{name}.source: the directory {directory} does not exist")
        if messages:
            raise ValueError("\n  ".join(messages))
        return self

    @model_validator(mode="after")
    def _check_results_outside_store(self) -> Self:
        if not self.store_dir and self.results.absolute().is_relative_to(self.store_directory.absolute()):
            raise ValueError(f"results_dir: {self.results} is inside the store. Choose another directory.")
        return self

    def __repr__(self) -> str:
        # Snakemake prints a job's params in logs and in its own report.
        return f"Study({self.results_dir})"

    __str__ = __repr__

    @property
    def results(self) -> Path:
        """`results_dir`, with `~` expanded."""
        return self.results_dir.expanduser()

    @property
    def store(self) -> Store:
        """The store at `store_directory`."""
        return Store(self.store_directory)

    @property
    def store_directory(self) -> Path:
        """`store_dir`, or its default."""
        return self.store_dir.expanduser() if self.store_dir else get_default_store_directory(self.results)

    def get_models(self, *branches: Branch) -> dict[str, ModelConfig]:
        """Return the catalogue entries of the models that `branches` run, by name."""
        return {
            name: self.models[name]
            for branch in branches
            for _, name, _ in getattr(self, branch).list_model_roles()
        }

    def get_caveats(self, branch: Branch, only_judge: str | None = None) -> list[str]:
        """Return the caveats of a branch's outputs. With `only_judge`, those of other judges are omitted."""
        other_judges = set(self.faces.judges) - {only_judge} if only_judge else set()
        models = {name: model for name, model in self.get_models(branch).items() if name not in other_judges}
        return [
            *getattr(self, branch).get_caveats(),
            *(f"RANDOM WEIGHTS: {name}" for name, model in models.items() if model.random_weights),
            *(
                f"SERVER'S DEFAULT TEMPERATURE: {name}"
                for name, model in models.items()
                if not getattr(model, "accepts_temperature", True)
            ),
        ]
