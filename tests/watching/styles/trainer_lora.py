"""Fine-tunes a Llama with LoRA, in Hugging Face's Trainer."""

import tempfile

import torch
from digest import digest
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments, set_seed


class Documents(torch.utils.data.Dataset):
    def __init__(self, count):
        self.ids = torch.randint(512, (count, 64))

    def __len__(self):
        return len(self.ids)

    def __getitem__(self, index):
        return {"input_ids": self.ids[index], "labels": self.ids[index]}


def main():
    set_seed(0)
    config = LlamaConfig(
        vocab_size=512,
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    lora = LoraConfig(r=8, lora_dropout=0.05, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    model = get_peft_model(LlamaForCausalLM(config), lora)
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            output_dir=folder,
            per_device_train_batch_size=4,
            gradient_accumulation_steps=2,
            max_steps=40,
            learning_rate=1e-3,
            logging_steps=10,
            eval_strategy="steps",
            eval_steps=20,
            save_steps=20,
            report_to=[],
            use_cpu=True,
        )
        trainer = Trainer(model=model, args=arguments, train_dataset=Documents(400), eval_dataset=Documents(32))
        trainer.train()
    print("result", digest(model.parameters()))


if __name__ == "__main__":
    main()
