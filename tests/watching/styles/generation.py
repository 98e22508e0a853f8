"""Samples continuations of a few prompts with generate()."""

import torch
from digest import digest
from transformers import LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=2048,
    hidden_size=256,
    intermediate_size=768,
    num_hidden_layers=3,
    num_attention_heads=4,
    num_key_value_heads=2,
    pad_token_id=0,
    eos_token_id=None,
)
model = LlamaForCausalLM(config).eval()

answers = []
for prompt in torch.randint(3, 2048, (4, 1, 48)):
    output = model.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=32, do_sample=True)
    answers.append(output[0, prompt.size(1) :])
    print(answers[-1][:8].tolist())

print("result", digest(answers))
