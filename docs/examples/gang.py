"""Data-parallel training on gloo that goes on from the newest checkpoint that any rank has."""

import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

STEPS, CHECKPOINT_EVERY = 1500, 50
CHECKPOINT, WEIGHTS = Path("checkpoint.pt"), Path("weights.pt")  # the working directory is the state directory


def save(path: Path, value: object) -> None:
    """Leaves the old file or the new one, never a part of one."""
    with open(draft := path.with_suffix(".draft"), "wb") as file:
        torch.save(value, file)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def resume(model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    """Returns the steps done. A rank may come with an older checkpoint than the others, or with none."""
    own = torch.load(CHECKPOINT) if CHECKPOINT.exists() else {"step": 0}
    steps = [0] * dist.get_world_size()
    dist.all_gather_object(steps, own["step"])
    if max(steps):
        newest = [own]
        dist.broadcast_object_list(newest, src=steps.index(max(steps)))
        model.load_state_dict(newest[0]["model"])
        optimizer.load_state_dict(newest[0]["optimizer"])
    with open("starts.log", "a") as log:
        print(f"came with step {own['step']}, went on from step {max(steps)}", file=log)
    return max(steps)


def batch(step: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Seeded by step and rank, so that a restart sees the same data."""
    samples = torch.Generator().manual_seed(step * dist.get_world_size() + dist.get_rank())
    inputs = torch.randn(64, 16, generator=samples)
    return inputs, inputs.sin().sum(dim=1, keepdim=True)


def main() -> None:
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    done = resume(model, optimizer)
    # Otherwise DDP lays its gradients out anew after each start's first step, which changes how their sums round.
    parallel = DistributedDataParallel(model, find_unused_parameters=True)
    for step in range(done + 1, STEPS + 1):
        inputs, targets = batch(step)
        optimizer.zero_grad()
        nn.functional.mse_loss(parallel(inputs), targets).backward()
        optimizer.step()
        if step % CHECKPOINT_EVERY == 0:
            save(CHECKPOINT, {"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()})
            Path("step").write_text(f"{step}\n")
    save(WEIGHTS, model.state_dict())
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
