"""Times other ways to call a model, each against its plain counterpart."""

import concurrent.futures
import dataclasses
import functools
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import jax
from flax import nnx
from support import common, stopwatch, yardstick
from support.contenders import config_of, variant
from support.sizes import COPY, SIZES

import dnc
from dnc._kernel import calls

Call = Callable[[], Any]
Row = tuple[str, str, list[float]]
_TURNS, _TURN_SECONDS = common.sized((15, 0.15), tiny=(2, 0.0))
_TRAINING_TURNS = common.sized(5, tiny=2)
_STEP_SIZES = common.sized(["small", "copy"], tiny=["copy"])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Embedded(dnc.ModelConfig):
    """A linear map before a model, and another after it."""

    core: dnc.ModelConfig

    def init(self, key: jax.Array) -> Any:
        maps = jax.numpy.eye(self.input_size), jax.numpy.eye(self.output_size)
        return {"embed": maps[0], "core": dnc.init(self.core, key), "head": maps[1]}

    def apply_with_state(self, params: Any, batch: jax.Array, **options: Any) -> Any:
        embedded = batch @ params["embed"]
        state, outputs = dnc.apply_with_state(self.core, params["core"], embedded, **options)
        return state, outputs @ params["head"]


def _milliseconds(call: Call) -> float:
    return stopwatch.time_calls(lambda: jax.block_until_ready(call()), _TURN_SECONDS)[0]


def _ratios(call: Call, baseline: Call) -> list[float]:
    """Returns one call's time over another's, for each of the turns that they take."""
    jax.block_until_ready((call(), baseline()))
    return [_milliseconds(call) / _milliseconds(baseline) for _ in range(_TURNS)]


def _arrays(config: dnc.ModelConfig, size: yardstick.Size) -> tuple[Any, jax.Array]:
    key = jax.random.key(0)
    return dnc.init(config, key), jax.random.normal(key, (size.batch, size.time, size.inputs))


def _gradient(model: Callable[..., Any], *arguments: Any) -> Call:
    """Returns a compiled gradient for the first argument."""
    gradient = jax.jit(jax.grad(lambda *arrays: (model(*arrays) ** 2).sum()))
    return functools.partial(gradient.lower(*arguments).compile(), *arguments)


def _with_state(config: dnc.ModelConfig) -> list[float]:
    params, batch = _arrays(config, COPY)
    state = dnc.apply_with_state(config, params, batch)[0]
    resets = jax.random.bernoulli(jax.random.key(1), 0.05, batch.shape[:2])

    def loss(params: Any, state: Any, batch: jax.Array) -> Any:
        results = dnc.apply_with_state(config, params, batch, state=state, resets=resets)
        return sum((leaf**2).sum() for leaf in jax.tree.leaves(results))

    gradient = functools.partial(jax.jit(jax.grad(loss, (0, 1))), params, state, batch)
    return _ratios(gradient, _gradient(functools.partial(dnc.apply, config), params, batch))


def _gradients() -> Iterator[Row]:
    config, baseline = config_of(COPY), "`dnc.apply`"
    yield "Gradient with a state and resets, DNC", baseline, _with_state(config)
    yield "The same, NTM", baseline, _with_state(config_of(COPY, dnc.NTMConfig))
    params, batch = _arrays(config, COPY)
    plain = _gradient(functools.partial(dnc.apply, config), params, batch)
    modules = {
        "`dnc.nnx.Layer`": dnc.nnx.Layer(config, params),
        "`nnx.RNN(dnc.nnx.Cell)`": nnx.RNN(dnc.nnx.Cell(config, params)),
    }
    differentiate = nnx.jit(nnx.grad(lambda module, batch: (module(batch) ** 2).sum()))
    others = {name: functools.partial(differentiate, m, batch) for name, m in modules.items()}
    gradients: dict[str, Call] = {
        **others,
        "`dnc.linen.Layer`": _gradient(
            dnc.linen.Layer(config).apply, {"params": {"weights": params}}, batch
        ),
    }
    for name, gradient in gradients.items():
        yield f"Gradient of {name}", baseline, _ratios(gradient, plain)


def _composite() -> Row:
    task = dnc.tasks.Copy(min_length=20, max_length=20)
    sizes: dict[str, Any] = {"input_size": task.input_size, "output_size": task.output_size}
    core = dataclasses.replace(config_of(COPY), **sizes)
    settings = dnc.TrainConfig(num_training_iterations=300, early_stop=False, device="cpu")

    def seconds(config: dnc.ModelConfig) -> float:
        log = dnc.train(config, task, settings, quiet=True).metrics
        return log[-1]["seconds"] - log[0]["seconds"]  # by then, everything is compiled

    ratios = [seconds(Embedded(**sizes, core=core)) / seconds(core) for _ in range(_TRAINING_TURNS)]
    return "`dnc.train`, with an embedding and a head", "The bare DNC", ratios


def _hundred_steps(step: Callable[[Any], Any], state: Any) -> Call:
    def loop() -> Any:
        carried = state
        for _ in range(100):
            carried = step(carried)[0]
        return carried

    return loop


def _steps(label: str, agents: int) -> Row:
    size = SIZES[label]._replace(batch=agents, time=1)
    config = config_of(size)
    params, batch = _arrays(config, size)
    states, xs = dnc.initial_state(config, params, batch_size=agents), batch[:, 0]
    eager = functools.partial(dnc.apply_with_state, config)
    step = functools.partial(dnc.step, config)
    jitted, mapped = jax.jit(eager), jax.jit(jax.vmap(step, (None, 0, 0)))
    ratios = _ratios(
        _hundred_steps(lambda state: jitted(params, batch, state=state), states),
        _hundred_steps(lambda state: mapped(params, state, xs), states),
    )
    return f"One step of {agents}, jitted, {label}", "Jitted, vmapped `dnc.step`", ratios


def _eager_steps(label: str, kind: type[dnc.DNCConfig], name: str) -> Row:
    config = config_of(SIZES[label], kind)
    params, x = dnc.init(config, jax.random.key(0)), jax.numpy.ones(config.input_size)
    start, step = dnc.initial_state(config, params), functools.partial(dnc.step, config)
    jitted = jax.jit(step)
    ratios = _ratios(
        _hundred_steps(lambda state: step(params, state, x), start),
        _hundred_steps(lambda state: jitted(params, state, x), start),
    )
    return f"`dnc.step` in a Python loop, {name}, {label}", "Jitted `dnc.step`", ratios


def _spread(ratios: list[float]) -> str:
    low, median, high = statistics.quantiles(ratios, n=4)
    return f"{median:.2f}x ({low:.2f} to {high:.2f})"


def own_loop() -> str:
    """Returns the table of each use's time, as a multiple of its plain counterpart's."""
    rows = [*_gradients(), _composite()]
    for label in _STEP_SIZES:
        rows += [_steps(label, 1), _steps(label, 16)]
    for kind, name in (dnc.DNCConfig, "DNC"), (variant("allocation"), "a variant"):
        rows.append(_eager_steps(_STEP_SIZES[0], kind, name))
    header = "Use", "Against", "Time"
    return common.table(header, ([name, other, _spread(ratios)] for name, other, ratios in rows))


def two_cores() -> str:
    """Returns the table of one gradient's speed on two cores, beside what the machine allows."""
    rows = []
    for label, size in SIZES.items():
        config = config_of(size)
        gradients = []
        for cores in 1, 2:
            with calls.at_most(cores):
                model = functools.partial(dnc.apply, config)
                gradients.append(_gradient(model, *_arrays(config, size)))
        one, two = gradients
        speeds, controls = _ratios(one, two), []
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            for _ in range(_TURNS):
                slower = max(pool.map(_milliseconds, [one, one]))
                controls.append(2 * _milliseconds(one) / slower)
        rows.append([label, _spread(speeds), _spread(controls)])
    return common.table(["Size", "One gradient on two cores", "Control"], rows)
