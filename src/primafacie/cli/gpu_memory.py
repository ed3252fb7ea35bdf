"""Check that this node's GPUs can hold the models that declare `gpu_memory_gb`."""

from collections.abc import Iterable, Iterator

from primafacie.cli.checks import Check, run_command
from primafacie.config.image_models import DiffusionConfig
from primafacie.config.study import StudyConfig


def check_gpu_memory(study: StudyConfig, model_names: Iterable[str]) -> Iterator[Check]:
    """Yield a check for each of `model_names` that declares its GPU memory."""
    for name in model_names:
        model = study.models[name]
        if not (isinstance(model, DiffusionConfig) and model.gpus and model.gpu_memory_gb):
            continue
        succeeded, output = run_command(
            "nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"
        )
        sizes = sorted(int(word) * 2**20 for word in output.split() if succeeded and word.isdigit())
        requirement = f"{name} needs {model.gpu_memory_gb} GB"
        if len(sizes) < model.gpus:
            yield Check("note", "GPU memory", f"{requirement}. Select such GPUs with cluster.gpu_type")
        elif error_message := model.describe_memory_shortage(sum(sizes[-model.gpus :])):
            yield Check("FAIL", "GPU memory", error_message)
        else:
            yield Check("ok", "GPU memory", f"{requirement}, which this node has")
