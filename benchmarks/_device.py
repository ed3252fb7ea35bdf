"""Device measurements for the GPU benchmarks: peak throughput, utilization and a kernel profile."""

import statistics
import subprocess
import time
from collections import Counter
from contextlib import contextmanager

import torch

KERNEL_KINDS = {
    "attention": ("sdpa", "flash", "fmha", "flex", "triton_tem"),
    "convolutions": ("conv", "fprop"),
    "matrix products": ("nvjet", "gemm", "cutlass", "aten::mm", "aten::addmm"),
    "fused elementwise": ("triton_",),
    "copies": ("memcpy", "memset", "copy"),
}


def measure_matrix_rate(device, dtype, size, repeats=20, clock=time.perf_counter):
    """Return the FLOP/s of a large square product. A few repeats end before power throttling starts."""
    left, right = torch.randn(2, size, size, device=device).to(dtype)
    float(torch.nn.functional.linear(left, right)[0, 0])  # Reading a value waits for a GPU.
    start = clock()
    for _ in range(repeats):
        product = torch.nn.functional.linear(left, right)
    float(product[0, 0])
    return 2 * size**3 * repeats / (clock() - start)


@contextmanager
def sample_utilization():
    """Yield a list that receives the mean of nvidia-smi's utilization, in percent, on exit."""
    result = []
    if not torch.cuda.is_available():
        yield result
        return
    gpu_id = f"--id=GPU-{torch.cuda.get_device_properties(0).uuid}"
    query = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=100"]
    with subprocess.Popen(["nvidia-smi", gpu_id, *query], stdout=subprocess.PIPE, text=True) as sampler:
        try:
            yield result
        finally:
            sampler.terminate()
        samples = [int(line) for line in sampler.stdout.read().split() if line.isdigit()]
    result += [statistics.mean(samples)] if samples else []


def profile_kernels(run, image_count, top_count=8):
    """Return lines with the kernel time an image of `run()`, by kind and for the slowest kernels."""
    on_gpu = torch.cuda.is_available()
    activity = torch.profiler.ProfilerActivity.CUDA if on_gpu else torch.profiler.ProfilerActivity.CPU
    all_threads = None if on_gpu else torch.profiler._ExperimentalConfig(profile_all_threads=True)
    with torch.profiler.profile(activities=[activity], experimental_config=all_threads) as profile:
        run()
    milliseconds = Counter()
    for event in profile.key_averages():
        microseconds = event.self_device_time_total if on_gpu else event.self_cpu_time_total
        milliseconds[event.key] += microseconds / 1000 / image_count
    by_kind = Counter()
    for name, value in milliseconds.items():
        kinds = (kind for kind, parts in KERNEL_KINDS.items() if any(part in name.lower() for part in parts))
        by_kind[next(kinds, "other")] += value
    total = sum(by_kind.values()) or 1
    summary = ", ".join(f"{kind} {value / total:.0%}" for kind, value in by_kind.most_common())
    slowest = [f"    {value:7.2f} ms  {name[:110]}" for name, value in milliseconds.most_common(top_count)]
    return [f"  kernels: {total:.1f} ms an image; {summary}", *slowest]
