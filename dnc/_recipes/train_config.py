"""The trainer's settings."""

import dataclasses

from dnc._runtime.devices import check_device
from dnc._util import checks

BASE_RATES = {"rmsprop": 0.02, "adam": 3e-3, "muon": 3e-3, "soap": 3e-3}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """How to train. An iteration is one optimizer update, counted over all workers.

    Attributes:
        batch_size: Sequences in each update.
        shrink_batch: Divide the batch size by floor(sqrt(workers)) under Hogwild. A preset may set
            it if you give workers and no batch size.
        batch_tokens: Steps in each update, padding included, in place of batch_size. A batch is
            then as many sequences of like length as fit, and at least one. 0: use batch_size.
        chunk_length: Steps in each update, for truncated backpropagation through time. The state is
            carried from each chunk of a sequence to the next. 0: train on whole sequences.
        num_training_iterations: Updates at which to stop, counted from the start of the run.
        max_seconds: Seconds of training at which to stop, counted from the start of the run.
        early_stop: Stop when held-out accuracy reaches target_accuracy.
        target_accuracy: The held-out accuracy that counts as solved: of whole sequences, or of
            bAbI's questions.
        cooldown_iterations: Updates to make between solving the task and stopping early, while the
            rate falls to zero. If the task is then no longer solved, training goes on.
        patience: Stop after so many reports in a row at which neither the held-out accuracy nor the
            held-out loss reached a new best. 0: never.
        curriculum: Start on short sequences, and lengthen them as held-out accuracy allows.
        curriculum_accuracy: The held-out sequence accuracy that ends a stage of the curriculum.
        curriculum_review: The share of a curriculum's sequences that come from earlier stages,
            each of which is as likely. By default, none.
        curriculum_preview: The share that come from the last stage, so that what the model learns
            on short sequences must also serve on long ones. By default, none.
        grow_memory: Train each batch with no more slots than it has steps, up to memory_size, so
            that a curriculum's early stages are cheap.
        full_memory_share: The share of sequences that get all of memory_size in spite of
            grow_memory, so that the model cannot rely on the number of slots. By default, none.
        optimizer: The optimizer: rmsprop, adam, muon or soap.
        learning_rate: The learning rate, used as given. It overrides base_learning_rate.
        base_learning_rate: The rate for one worker. Unless a preset sets it, 0.02 for rmsprop and
            0.003 for the others. Hogwild divides it by sqrt(workers).
        decay_iterations: Updates over which the rate falls, on a cosine, to a twentieth. 0: never.
        stretch_decay: Multiply decay_iterations by sqrt(workers) under Hogwild, whose rate is lower
            by that factor. A preset may set it. Giving decay_iterations switches it off.
        warmup_iterations: Updates over which the rate first rises from zero. 0: no warm-up.
        weight_decay: Decoupled weight decay, as a multiple of the learning rate. With muon and
            soap, only matrices decay.
        weight_noise: The standard deviation of Gaussian noise that is added to every parameter for
            each gradient, and not kept. It favours a model whose decisions have wide margins.
        optimizer_epsilon: Added to the root of the optimizer's second moment.
        max_grad_norm: Bound on the gradient's global norm. 0: no bound.
        seed: Seed of the parameters, the data and the dropout.
        candidates: The most sets of initial parameters to try for a new run. Each has a trial, and
            the run then starts from the one that reached the least held-out loss.
        trial_iterations: Updates in each candidate's trial. All trials together get at most half
            of num_training_iterations, and of max_seconds.
        device: Where to train: cpu, gpu, gpu:N or auto.
        workers: How many workers train in parallel, each on one core: Hogwild's threads, the sync
            strategy's devices, or seeds. By default, one worker uses up to 8 cores, and several
            seeds get a core each.
        most_workers: A limit on Hogwild's workers, who then share the remaining cores. A preset may
            set it. 0, or oversubscribe: no limit.
        oversubscribe: Run all of Hogwild's workers even on fewer cores, to study staleness.
        strategy: hogwild, or sync, which is reproducible. By default, hogwild for several CPU
            workers.
        kernel: The code that runs the model: auto, jax or fused.
        report_interval: Updates between held-out scores, and rows of metrics.jsonl.
        report_sequences: Held-out sequences to score at each report. They pick the best
            checkpoint.
        checkpoint_interval: Updates between checkpoints. 0 or -1: only at the start and the end.
        tensorboard: Also write TensorBoard events into the run's folder.
    """

    batch_size: int = 16
    shrink_batch: bool = False
    batch_tokens: int = 0
    chunk_length: int = 0
    num_training_iterations: int = 100_000
    max_seconds: float | None = None
    early_stop: bool = True
    target_accuracy: float = 0.999
    cooldown_iterations: int = 0
    patience: int = 0
    curriculum: bool = False
    curriculum_accuracy: float = 0.9
    curriculum_review: float = 0.0
    curriculum_preview: float = 0.0
    grow_memory: bool = False
    full_memory_share: float = 0.0
    optimizer: str = "rmsprop"
    learning_rate: float | None = None
    base_learning_rate: float | None = None
    decay_iterations: int = 0
    stretch_decay: bool = False
    warmup_iterations: int = 0
    weight_decay: float = 0.0
    weight_noise: float = 0.0
    optimizer_epsilon: float = 1e-8
    max_grad_norm: float = 10.0
    seed: int = 0
    candidates: int = 1
    trial_iterations: int = 600
    device: str = "auto"
    workers: int | None = None
    most_workers: int = 0
    oversubscribe: bool = False
    strategy: str | None = None
    kernel: str = "auto"
    report_interval: int = 100
    report_sequences: int = 128
    checkpoint_interval: int = 1000
    tensorboard: bool = False

    def __post_init__(self) -> None:
        for name in "batch_size", "report_interval", "report_sequences", "trial_iterations":
            checks.integers(self, name)
        checks.integers(self, "cooldown_iterations", least=0, most=10**9)
        checks.integers(self, "candidates", most=1000)
        checks.integers(self, "num_training_iterations", "decay_iterations", "seed", least=0)
        checks.integers(self, "checkpoint_interval", least=-1)
        checks.switches(self, "early_stop", "curriculum", "oversubscribe", "tensorboard")
        checks.number(self, "optimizer_epsilon")
        for name in "weight_decay", "weight_noise", "max_grad_norm":
            checks.number(self, name, zero=True)
        for name in "max_seconds", "learning_rate", "base_learning_rate":
            if getattr(self, name) is not None:
                checks.number(self, name)
        for name in "target_accuracy", "curriculum_accuracy":
            checks.number(self, name)
            checks.chances(self, name)
        for name in "curriculum_review", "curriculum_preview", "full_memory_share":
            checks.number(self, name, zero=True, below=1)
        if self.curriculum_review + self.curriculum_preview >= 1:
            raise checks.SettingError(
                "@curriculum_review and @curriculum_preview leave no sequences for the current "
                "stage; make their sum less than 1."
            )
        checks.switches(self, "grow_memory", "stretch_decay", "shrink_batch")
        checks.choice("optimizer", self.optimizer, BASE_RATES)
        checks.choice("kernel", self.kernel, ("auto", "jax", "fused"))
        check_device(self.device)
        checks.integers(self, "patience", "batch_tokens", "chunk_length", least=0)
        checks.integers(self, "warmup_iterations", "most_workers", least=0)
        for name in ("batch_tokens", "curriculum", "grow_memory") if self.chunk_length else ():
            if getattr(self, name):
                raise checks.SettingError(f"@{name} needs whole sequences; set @chunk_length=0.")
        if self.workers is not None:
            checks.integers(self, "workers", most=1024)
        if self.strategy is not None:
            checks.choice("strategy", self.strategy, ("hogwild", "sync"))
        if self.strategy == "hogwild" and self.device.startswith("gpu"):
            raise checks.SettingError("@strategy=hogwild needs CPU cores; on a GPU, use sync.")
