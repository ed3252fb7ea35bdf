"""The catalogue key of the models that can run under `torch.compile`."""

from typing import ClassVar, Self

from pydantic import model_validator

from primafacie.config.model import ModelConfig


class CompilableModelConfig(ModelConfig):
    """A catalogue entry with the key `compile`."""

    NOT_IN_KEYS: ClassVar[frozenset[str]] = ModelConfig.NOT_IN_KEYS | {"compile"}

    compile: bool = False
    """Use `torch.compile` and the other GPU optimizations. It needs a C compiler and `Python.h`."""

    @model_validator(mode="after")
    def _check_gpu_count(self) -> Self:
        if self.compile and self.gpus > 1:
            raise ValueError(f"compile=true requires at most one GPU, but gpus={self.gpus}; change either")
        return self
