"""Made-up documents, and a tokenizer that is trained on them."""

import random
import string

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

VOCABULARY = 1000


def documents(count, length):
    chance = random.Random(0)
    words = ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(2, 9))) for _ in range(2000)]
    return [" ".join(chance.choices(words, k=length)) for _ in range(count)]


def train_tokenizer(texts):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=VOCABULARY, show_progress=False))
    return tokenizer
