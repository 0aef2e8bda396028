import torch

from tagger.model import Tagger


def main():
    words = torch.ones(4, dtype=torch.long).cuda()
    scores = Tagger().cuda()(words)
    print("tagged", len(scores.cpu()))
