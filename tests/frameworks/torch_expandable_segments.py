"""Grows, shrinks and regrows the allocator's segments, for `expandable_segments:True`."""

import torch

# Larger than one of the allocator's 20 MiB mappings, so that copies cross from one to the next.
counting = torch.arange(6 << 20, dtype=torch.int32)
for _ in range(2):
    on_device = counting.cuda()
    assert torch.equal(on_device.cpu(), counting)
    assert all(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
    del on_device
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0

torch.tanh(torch.ones(8, device="cuda")).cpu()
print("regrown")
