"""Runs Paddle's own installation check."""

import paddle

paddle.utils.run_check()
