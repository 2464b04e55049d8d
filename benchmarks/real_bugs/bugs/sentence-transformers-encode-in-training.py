"""A larger model gets its embeddings from encode(), which runs under no_grad, so only the head learns.

Advice: Call the encoder itself: `self.encoder(self.encoder.tokenize(texts))["sentence_embedding"]`.

report = "https://github.com/huggingface/sentence-transformers/issues/274"
pins = ["sentence-transformers==2.2.2", "transformers==4.40.2", "tokenizers==0.19.1", "huggingface-hub==0.23.5"]
kinds = ["cut-gradient", "lost-update"]
fault = ["SentenceTransformer.py:164", "SentenceTransformer.py:165", "SentenceTransformer.py:182"]
"""

from pathlib import Path

import torch
from torch import nn
from transformers import BertConfig, BertModel, BertTokenizer

from harness import confirm, stand_in

stand_in("nltk", "sklearn", "scipy")
from sentence_transformers import SentenceTransformer, models


class Classifier(nn.Module):
    def __init__(self, encoder):
        super().__init__()
        self.encoder = encoder
        self.head = nn.Linear(16, 2)

    def forward(self, texts):
        return self.head(self.encoder.encode(texts, convert_to_tensor=True))  #: blame


torch.manual_seed(0)
Path("vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "book"]))
BertTokenizer("vocab.txt").save_pretrained("bert")
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
BertModel(BertConfig(vocab_size=9, **sizes)).save_pretrained("bert")
model = Classifier(SentenceTransformer(modules=[models.Transformer("bert"), models.Pooling(16)]))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
texts, labels = ["good film", "bad film", "good book", "bad book"], torch.tensor([1, 0, 1, 0])
for _ in range(30):
    model.train()
    loss = nn.functional.cross_entropy(model(texts), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
confirm(lambda: all(weight.grad is None for weight in model.encoder.parameters()))
