"""Trains a BERT classifier with Accelerate, accumulating over two batches."""

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from digest import digest
from torch.utils.data import DataLoader
from transformers import BertConfig, BertForSequenceClassification, get_linear_schedule_with_warmup


def main():
    accelerator = Accelerator(gradient_accumulation_steps=2, cpu=True)
    set_seed(0)
    config = BertConfig(
        vocab_size=512, hidden_size=96, intermediate_size=256, num_hidden_layers=2, num_attention_heads=4
    )
    model = BertForSequenceClassification(config)
    examples = [{"input_ids": torch.randint(512, (32,)), "labels": index % 2} for index in range(320)]
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-4)
    schedule = get_linear_schedule_with_warmup(optimizer, 5, 40)
    loader = DataLoader(examples, batch_size=8, shuffle=True)
    model, optimizer, loader, schedule = accelerator.prepare(model, optimizer, loader, schedule)

    for epoch in range(2):
        model.train()
        for batch in loader:
            with accelerator.accumulate(model):
                loss = model(**batch).loss
                accelerator.backward(loss)
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
        accelerator.print(f"epoch {epoch}: loss {loss.item():.6f}")
    print("result", digest(model.parameters()))


if __name__ == "__main__":
    main()
