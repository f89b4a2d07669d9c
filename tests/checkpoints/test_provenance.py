"""A checkpoint opens only with the equations that it was trained with."""

import dataclasses
import gc
import shutil
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import MEMORY, TINY_TASK, short
from models.test_composites import Wrapped

import dnc
from dnc._checkpoints import provenance

SMALL = dnc.NTMConfig(**MEMORY, controller="feedforward")
SOURCE = """
import dnc, numpy as np
GAIN, TABLE = {gain}, np.float32([{table}])

def scaled(y):
    return GAIN * y * TABLE[0]

class {name}(dnc.NTMConfig):
    def read_out(self, *arguments):
        return scaled(super().read_out(*arguments)){more}
"""


def define(name="Mine", gain=2, table=1, more=""):
    """Defines a class as a user's module does, so that it has a source file."""
    source = SOURCE.format(name=name, gain=gain, table=table, more=more)
    path = f"mine_{abs(hash(source))}.py"
    Path(path).write_text(source)
    scope = {"__name__": "mine"}
    exec(compile(source, path, "exec"), scope)
    return scope[name](**dataclasses.asdict(SMALL))


def forget_classes():
    jax.clear_caches()
    gc.collect()


@pytest.fixture(autouse=True)
def no_earlier_classes():
    yield
    forget_classes()


def save(config, path="model.npz"):
    params = jax.tree.map(
        lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(config.init, jax.random.key(0))
    )
    dnc.save(dnc.Run(config=config, params=params, task=None, train_config=dnc.TrainConfig()), path)


def train(config, folder="run"):
    return dnc.train(config, TINY_TASK, short(0, kernel="jax"), folder, quiet=True)


def difference(kept, config):
    return provenance.difference(kept, config, {}, classes=True)


@pytest.mark.parametrize("edit", [dict(gain=2.00001), dict(table=2), dict(more=" + 1")])
def test_any_change_to_what_a_users_model_computes_is_noticed(edit):
    assert difference(provenance.record(define()), define(**edit)) == "Mine computes something else"


@pytest.mark.slow
def test_a_change_to_a_custom_derivative_is_noticed():
    def with_slope(slope):
        passed = jax.custom_jvp(lambda x: x)
        passed.defjvps(lambda tangent, y, x: slope * tangent)
        kind = type("Sloped", (dnc.NTMConfig,), {"shift": lambda self, weights, _: passed(weights)})
        return kind(**dataclasses.asdict(SMALL))

    kept = provenance.record(with_slope(2))
    assert difference(kept, with_slope(2)) is None
    assert difference(kept, with_slope(3))


@pytest.mark.slow
def test_a_run_records_the_code_that_it_started_with():
    config = define()
    scope = type(config).read_out.__globals__

    def edit(run):
        scope["GAIN"] = 3

    dnc.train(config, TINY_TASK, short(2, kernel="jax"), "run", quiet=True, callbacks=[edit])
    assert scope["GAIN"] == 3
    with pytest.raises(ValueError, match="other equations"):
        dnc.load("run")


def pooled(in_batches=1.0, in_steps=1.0):
    class Pooled(dnc.ModelConfig):
        def init(self, key):
            return {"variance": jnp.ones(5)}

        def step(self, params, state, x, key):
            return state, in_steps * x[:5], {}

        def apply_with_state(self, params, batch, lengths=None, **_):
            scale = 1 if lengths is None else in_batches * lengths[:, None, None].astype(float)
            return None, scale * batch[..., :5] / jnp.sqrt(params["variance"])[None, None]

    return Pooled()


def test_a_change_is_noticed_in_each_way_of_calling_a_model():
    kept = provenance.record(pooled())
    assert difference(kept, pooled(in_batches=2.0)) and difference(kept, pooled(in_steps=2.0))
    kept["signature"] |= {"software": "older", "digest": "another"}
    assert difference(kept, pooled(in_batches=2.0)) and not difference(kept, pooled())


def test_a_change_of_spelling_is_not():
    assert difference(provenance.record(define()), define(more="\n    def unused(self): 1")) is None


def test_under_other_software_the_outputs_decide():
    kept = provenance.record(define())
    kept["signature"] |= {"software": "older", "digest": "another"}
    assert difference(kept, define()) is None
    assert difference(kept, define(gain=2.1))


@pytest.mark.slow
def test_a_part_may_have_other_slots():
    def wrapped(core):
        return Wrapped(input_size=core.input_size, output_size=core.output_size, core=core)

    config = wrapped(define())
    kept, settings = provenance.record(config), dataclasses.asdict(config)
    for core, differs in (config.core, False), (define(gain=3), True):
        assert (
            bool(provenance.difference(kept, wrapped(core.with_slots(9)), settings, True))
            == differs
        )


def test_a_model_that_refuses_the_fixed_steps_is_saved_and_opened():
    class Fixed(dnc.ModelConfig):
        def init(self, key):
            return {"w": jnp.ones(7)}

        def apply_with_state(self, params, batch, **_):
            return None, batch[..., :5] * params["w"][None, :, None]

    save(Fixed())
    assert dnc.load("model.npz").config == Fixed()


@pytest.mark.slow
def test_of_several_classes_of_one_name_the_trained_one_is_taken():
    configs = [define(gain=gain) for gain in (1, 2, 3)]
    save(configs[1])
    assert dnc.load("model.npz").config == configs[1]
    for other in configs[2], SMALL:
        assert dnc.load("model.npz", config=other).config == other


def test_a_checkpoint_with_only_a_name_gets_the_class_defined_last():
    kinds = [type("Redefined", (dnc.NTMConfig,), extra) for extra in ({}, {"gain": 2})]
    assert provenance.find_classes({"name": "Redefined"})[0] is kinds[-1]


# What commit 1c6bcd3 recorded of `define()`.
FORMAT_1 = {
    "classes": {
        "": {
            "name": "Mine",
            "module": "mine",
            "methods": {
                "read_out": "6c93287e513085dd",
                "read_out's scaled": "f9ceaf987ab4e52d",
                "read_out's scaled's GAIN": "2",
            },
        }
    },
    "replaced": {},
    "edited": {},
}


@pytest.mark.parametrize(
    "edit, change",
    [
        ({}, None),
        (dict(more="\n    sharpen = staticmethod(np.multiply)"), None),  # which was never recorded
        (dict(gain=3), "Mine.read_out's scaled's GAIN has changed"),
        (dict(more=" + 1"), "Mine.read_out has changed"),
        (dict(more="\n    def shift(self, weights, shifts): return weights"), "Mine.shift is new"),
    ],
)
def test_the_source_digests_of_format_1_are_still_checked(edit, change):
    assert difference(FORMAT_1, define(**edit)) == change


def test_a_replacement_that_format_1_recorded_must_be_made_again(monkeypatch):
    kept = FORMAT_1 | {"replaced": {"dnc.addressing._EPSILON": "0.5"}}
    for epsilon, change in (0.25, "in training dnc.addressing._EPSILON was replaced"), (0.5, None):
        monkeypatch.setattr(dnc.addressing, "_EPSILON", epsilon)
        assert difference(kept, define()) == change


@pytest.mark.parametrize("name", ["Doubled", "NTMConfig", "ntm"])
@pytest.mark.slow
def test_a_checkpoint_needs_its_class_and_imports_nothing(name, cli, monkeypatch):
    config = define(name)
    train(config)
    assert dnc.load("run").config == config
    del config
    forget_classes()
    shutil.copy(next(Path().glob("mine_*.py")), "mine.py")
    monkeypatch.syspath_prepend(".")
    with pytest.raises(ValueError, match=rf"{name} \(from the module mine\).*has not defined"):
        dnc.load("run")
    code, _, errors = cli("evaluate", "--checkpoint_dir=run")
    assert code == 2 and name in errors
    assert "mine" not in sys.modules
    other = define(name, gain=3)
    with pytest.raises(ValueError, match=f"other equations.*{name} computes.*other_equations"):
        dnc.load("run")
    with pytest.raises(ValueError, match=f"other equations.*{name} computes"):
        train(other)
    assert dnc.load("run", other_equations=True).config == other
    again = define(name)
    assert dnc.load("run").config == again


@pytest.mark.slow
def test_a_checkpoint_of_replaced_equations_is_refused(cli, monkeypatch):
    train(SMALL, "stock")
    with monkeypatch.context() as patch:
        patch.setattr(dnc.addressing, "read_memory", lambda memory, weights: -weights @ memory)
        train(SMALL)
        dnc.load("run")
        with pytest.raises(ValueError, match=r"other equations.*addressing.read_memory"):
            dnc.load("stock")
    message = "in training dnc.addressing.read_memory was replaced"
    for options in {}, {"config": SMALL}:
        with pytest.raises(ValueError, match=message):
            dnc.load("run", **options)
    assert dnc.load("run", other_equations=True).config == SMALL
    with pytest.raises(ValueError, match=message):
        train(SMALL)
    for command, *flags in ["train"], ["evaluate"], ["evaluate", "--export=copy.npz"]:
        code, _, errors = cli(command, "--checkpoint_dir=run", *flags)
        assert code == 2 and message in errors
