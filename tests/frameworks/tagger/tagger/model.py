import torch


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words = torch.nn.Embedding(10, 8)
        self.tags = torch.nn.Linear(8, 3)

    def forward(self, words):
        vectors = self.words(words)
        return self.tags(vectors)
