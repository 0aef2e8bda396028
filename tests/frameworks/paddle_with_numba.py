"""Shares one context between Paddle and numba, so that numba meets Paddle's faults."""

import numpy as np
import paddle
from numba import cuda

boxes = cuda.to_device(np.zeros(16, dtype=np.float32))
table = paddle.to_tensor(np.ones((4, 2), dtype=np.float32))
indices = paddle.to_tensor(np.array([0, 3]))
rows = paddle.gather(table, indices)
boxes.copy_to_host()
print("gathered", rows.shape)
