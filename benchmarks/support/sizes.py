"""The sizes of model and batch at which gradients are timed."""

from support import common, yardstick

_TINY = yardstick.Size(batch=2, time=3, inputs=4, outputs=3, hidden=8, slots=8, word=4, reads=1)

SIZES = common.sized(yardstick.SIZES, tiny={"copy": _TINY})
COPY = SIZES["copy"]
