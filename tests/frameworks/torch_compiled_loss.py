"""Inductor fuses a table look-up and a loss into one kernel."""

import torch

table = torch.nn.Embedding(100, 8).cuda()


@torch.compile
def loss_of(tokens, labels):
    return torch.nn.functional.cross_entropy(table(tokens), labels)


tokens = torch.zeros(16, dtype=torch.long).cuda()
with torch.no_grad():
    loss = loss_of(tokens, tokens)
print("evaluated", loss.cpu().numel())
