"""Trains on two GPUs with Lightning's DDP over gloo, configured by Hydra.

Start it in a process group of its own. Lightning reads its ranks' process ids back from the GPU,
gets zeros from the simulator, and so kills the whole group when a rank fails.
"""

import atexit
import os
import sys

import hydra
import pytorch_lightning as pl
import torch
from pytorch_lightning.strategies import DDPStrategy
from torchmetrics.utilities.distributed import gather_all_tensors

SAMPLES = [(torch.ones(8), 1)] * 16


class Classifier(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 4)

    def setup(self, stage):
        mine = torch.tensor(len(SAMPLES), device=self.trainer.strategy.root_device)
        self.sample_counts = gather_all_tensors(mine)

    def training_step(self, batch, index):
        inputs, labels = batch
        return torch.nn.functional.cross_entropy(self.layer(inputs), labels)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


@hydra.main(version_base=None)
def main(config):
    trainer = pl.Trainer(
        accelerator="gpu",
        devices=2,
        strategy=DDPStrategy(process_group_backend="gloo"),
        max_epochs=config.epochs,
        logger=False,
        enable_checkpointing=False,
    )
    trainer.fit(Classifier(), torch.utils.data.DataLoader(SAMPLES, batch_size=4))
    print("trained", trainer.global_step)


if __name__ == "__main__":
    if "LOCAL_RANK" in os.environ:
        # Two tracebacks that are written at once cannot be read.
        sys.stderr = open("second_rank.log", "w")  # noqa: SIM115
    else:
        # Lightning does not wait for the rank that it starts, which could then print last.
        atexit.register(os.wait)
    main()
