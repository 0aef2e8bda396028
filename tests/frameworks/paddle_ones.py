"""Launches one fill kernel, whose failure Paddle ignores."""

import paddle

ones = paddle.ones([3])
print("shape", ones.shape)
