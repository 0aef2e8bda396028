"""Takes two training steps with a narrow BERT classifier of the usual depth."""

import torch
from transformers import BertConfig, BertForSequenceClassification


def train_step(model, optimiser, tokens, labels):
    loss = model(tokens, labels=labels).loss
    loss.backward()
    optimiser.step()
    optimiser.zero_grad()
    return loss


config = BertConfig(
    vocab_size=100, hidden_size=32, num_attention_heads=2, intermediate_size=64
)
model = BertForSequenceClassification(config).cuda()
optimiser = torch.optim.AdamW(model.parameters())
tokens = torch.ones(4, 16, dtype=torch.long).cuda()
labels = torch.ones(4, dtype=torch.long).cuda()
for _ in range(2):
    loss = train_step(model, optimiser, tokens, labels)
print("trained", loss.cpu().numel())
