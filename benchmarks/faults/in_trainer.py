"""Trains a small Llama in Hugging Face's Trainer. Usage: in_trainer.py [FAULT]"""

import gc
import tempfile

import torch
from meter import FAULT, STEPS, tick
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments
from words import VOCABULARY, documents, train_tokenizer

texts = documents(64, 3000 if FAULT == "tokenising-collate" else 100)
tokenizer = train_tokenizer(texts[:16])
examples = [{"text": text, "ids": tokenizer.encode(text[:1000]).ids[:32]} for text in texts]


def collate(batch):
    if FAULT == "tokenising-collate":
        rows = [tokenizer.encode(example["text"]).ids[:32] for example in batch]  # guilty: tokenising-collate
    else:
        rows = [example["ids"] for example in batch]
    ids = torch.tensor(rows)
    return {"input_ids": ids, "labels": ids}


class Housekeeping(TrainerCallback):
    def on_step_end(self, args, state, control, **kwargs):
        if FAULT == "collecting-callback":
            gc.collect()  # guilty: collecting-callback
        tick()


torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=VOCABULARY, hidden_size=128, intermediate_size=256, num_hidden_layers=1, num_attention_heads=4
)
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        output_dir=folder,
        per_device_train_batch_size=8,
        max_steps=STEPS,
        save_strategy="no",
        remove_unused_columns=False,
        report_to=[],
        use_cpu=True,
    )
    model = LlamaForCausalLM(config)
    Trainer(model, arguments, data_collator=collate, train_dataset=examples * 8, callbacks=[Housekeeping()]).train()
