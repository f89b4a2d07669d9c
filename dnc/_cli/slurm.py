"""What SLURM's variables say of this process, where JAX's own reading of them would be wrong."""

import os
import re

from dnc._util.checks import SettingError

# JAX finds the coordinator and this process's number only if all of these are set.
_STEP_VARIABLES = (
    "SLURM_JOB_ID",
    "SLURM_STEP_NODELIST",
    "SLURM_NTASKS",
    "SLURM_PROCID",
    "SLURM_LOCALID",
)
# Step numbers from here up belong to the batch script or to salloc's shell, not to an srun.
_FIRST_SPECIAL_STEP = 0xFFFFFFF0


def in_a_step() -> bool:
    """Tells whether this process has a step's variables. A batch script alone has only some."""
    return all(name in os.environ for name in _STEP_VARIABLES)


def is_interactive() -> bool:
    """Tells whether the step is an interactive shell, in which this command runs only once."""
    if int(os.environ.get("SLURM_STEP_ID", 0)) >= _FIRST_SPECIAL_STEP:
        return True
    # The tasks of an srun that is typed into such a shell inherit its terminal's variables.
    is_a_task = os.environ.get("SLURM_TASK_PID") == str(os.getpid())
    return "SLURM_PTY_PORT" in os.environ and not is_a_task


def tasks() -> int:
    """Returns the tasks of the step. SLURM_NTASKS may be the whole job's."""
    return int(os.environ.get("SLURM_STEP_NUM_TASKS") or os.environ["SLURM_NTASKS"])


def _gpus_per_task() -> int:
    """Returns what `--gpus-per-task` asked for, as in `2` or `h100:2`, or else 0."""
    asked = os.environ.get("SLURM_GPUS_PER_TASK", "")
    found = re.search(r"(\d+)$", asked) or re.search(
        r"gpu[^,]*[:=](\d+)(,|$)", os.environ.get("SLURM_TRES_PER_TASK", "")
    )
    return int(found[1]) if found else 0


def own_gpus(wanted: int) -> list[int]:
    """Returns this task's GPUs, as indices among those that it can see.

    JAX would take the one GPU whose index is the task's rank on its host. That is too few for a
    task that wants two, and does not exist if SLURM shows each task only its own.
    """
    visible = len(list(filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","))))
    each = _gpus_per_task() or wanted
    if 0 < visible <= each:
        return list(range(visible))
    first = int(os.environ["SLURM_LOCALID"]) * each
    if 0 < visible < first + each:
        raise SettingError(
            f"The tasks on this host share {visible} GPUs, too few for {each} each; "
            "lower @workers, or give srun --gpus-per-task."
        )
    return list(range(first, first + each))
