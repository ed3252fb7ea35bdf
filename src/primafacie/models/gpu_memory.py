"""Free GPU memory between two models of one job."""

import gc

import torch


def release_gpu_memory() -> bool:
    """Free the memory of models that are no longer referenced, and return whether there is a GPU."""
    if not torch.cuda.is_available():
        return False
    gc.collect()  # A diffusion pipeline's weights are in reference cycles.
    torch.cuda.empty_cache()
    return True
