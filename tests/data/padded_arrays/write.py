"""Version 0.1.0 wrote this folder's files with this script. They are never made again."""

import pickle
from pathlib import Path

import numpy as np

import dnc

inputs = np.sin(np.arange(80.0) ** 2).reshape(20, 4, 1)
inputs[:, 3] = 9
arrays = dict(inputs=inputs, targets=3 * inputs + 1, mask=np.tile([1, 1, 1, 0], (20, 1)))
task, folder = dnc.tasks.Arrays(**arrays), Path(__file__).parent
settings = dnc.TrainConfig(num_training_iterations=1, device="cpu")
dnc.train(dnc.LSTMConfig(input_size=1, output_size=1, hidden_size=2), task, settings, folder)
(folder / "task.pickle").write_bytes(pickle.dumps((task, arrays)))
