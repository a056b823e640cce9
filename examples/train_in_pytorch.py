"""Trains a small Mamba in PyTorch on a pack store: python train_in_pytorch.py packs.db [EPOCHS]"""

import sys

import torch
from packmamba import PackDataset
from packmamba.nn import Mamba
from torch import nn
from torch.utils.data import DataLoader

WIDTH, LAYERS = 64, 2
torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
data = PackDataset(sys.argv[1], packs_per_batch=2)
embedding, head = nn.Embedding(data.vocab_size, WIDTH), nn.Linear(WIDTH, data.vocab_size)
norms = nn.ModuleList(nn.RMSNorm(WIDTH) for _ in range(LAYERS + 1))
mixers = nn.ModuleList(Mamba(WIDTH) for _ in range(LAYERS))
model = nn.ModuleList([embedding, norms, mixers, head]).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

for epoch in range(int(sys.argv[2]) if len(sys.argv) > 2 else 1):
    data.set_epoch(epoch)
    for step, batch in enumerate(DataLoader(data, batch_size=None, num_workers=1)):
        x = embedding(batch["input_ids"][0].to(device))
        for norm, mixer in zip(norms[:-1], mixers, strict=True):
            x = x + mixer(norm(x), cu_seqlens=batch["cu_seqlens"])
        logits, targets = head(norms[-1](x))[:-1], batch["labels"][0, 1:].to(device)
        loss = nn.functional.cross_entropy(logits, targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"epoch {epoch} step {step} loss {loss.item():.3f}")
