"""Other people's architectures, each trained for a few steps on random data.

Configurations are tiny and weights are random, so nothing is downloaded. A library is imported only
when one of its architectures is trained.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

STEPS = 8
BATCH, LENGTH, VOCABULARY, CLASSES = 4, 8, 32, 3

Batch = dict[str, Any]

WIDTHS = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = {**WIDTHS, "vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = {**TEXT, "num_key_value_heads": 1, "use_cache": False}
VISION = {**WIDTHS, "image_size": 16, "patch_size": 4}
SEQ2SEQ = {
    "vocab_size": VOCABULARY,
    "d_model": 16,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "decoder_start_token_id": 1,
    **{f"{side}_layers": 2 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 2 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 32 for side in ("encoder", "decoder")},
}


def fit(model: nn.Module, loss: Callable[[], Tensor]) -> nn.Module:
    """Train `model` with the usual loop; `loss` draws a batch and runs it."""
    model.train()
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-3)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    return model


def tokens() -> Tensor:
    return torch.randint(3, VOCABULARY, (BATCH, LENGTH))


def classes() -> Tensor:
    return torch.randint(CLASSES, (BATCH,))


def pixels() -> Tensor:
    return torch.randn(BATCH, 3, 16, 16)


def text_batch() -> Batch:
    """Right-padded text that is its own label."""
    present = torch.arange(LENGTH) < torch.randint(3, LENGTH + 1, (BATCH, 1))
    ids = tokens() * present
    return {"input_ids": ids, "attention_mask": present.long(), "labels": ids.masked_fill(~present, -100)}


def sentence_batch() -> Batch:
    return {**text_batch(), "labels": classes()}


def image_batch() -> Batch:
    return {"pixel_values": pixels(), "labels": classes()}


def caption_batch() -> Batch:
    return {"input_ids": F.pad(tokens(), (0, 1), value=2), "pixel_values": pixels(), "return_loss": True}


def waveform_batch() -> Batch:
    return {"input_values": torch.randn(BATCH, 400), "labels": tokens()[:, :4]}


def spectrogram_batch() -> Batch:
    return {"input_features": torch.randn(BATCH, 8, 24), "labels": tokens()}


def from_config(name: str, **config: Any) -> Any:
    model_class = getattr(importlib.import_module("transformers"), name)
    return model_class(model_class.config_class(**config))


def transformer(name: str, batch: Callable[[], Batch], **config: Any) -> nn.Module:
    model = from_config(name, **config)
    return fit(model, lambda: model(**batch()).loss)


def adapted_llama(method: str, *, checkpointed: bool = False, **config: Any) -> nn.Module:
    import peft

    base = from_config("LlamaForCausalLM", **DECODER)
    if checkpointed:
        base.activation_checkpointing_enable()
    model = peft.get_peft_model(base, getattr(peft, method)(task_type="CAUSAL_LM", **config))
    return fit(model, lambda: model(**text_batch()).loss)


def denoiser(name: str, conditions: Callable[[], Batch] = dict, **config: Any) -> nn.Module:
    diffusers: Any = importlib.import_module("diffusers")
    model = getattr(diffusers, name)(sample_size=8, in_channels=3, out_channels=3, **config)
    scheduler = diffusers.DDPMScheduler(num_train_timesteps=100)

    def loss() -> Tensor:
        clean, noise = torch.randn(2, BATCH, 3, 8, 8)
        times = torch.randint(100, (BATCH,))
        return F.mse_loss(model(scheduler.add_noise(clean, noise, times), times, **conditions()).sample, noise)

    return fit(model, loss)


def kl_autoencoder() -> nn.Module:
    from diffusers import AutoencoderKL

    model = AutoencoderKL(block_out_channels=(8,), norm_num_groups=4)

    def loss() -> Tensor:
        images = pixels()
        posterior = model.encode(images).latent_dist
        return F.mse_loss(model.decode(posterior.sample()).sample, images) + 1e-4 * posterior.kl().mean()

    return fit(model, loss)


def vq_autoencoder() -> nn.Module:
    from diffusers import VQModel

    model = VQModel(block_out_channels=(8,), norm_num_groups=4, num_vq_embeddings=16)

    def loss() -> Tensor:
        images = pixels()
        output = model(images)
        return F.mse_loss(output.sample, images) + output.commit_loss

    return fit(model, loss)


def off_policy(name: str, environment: str) -> nn.Module:
    """A Stable-Baselines3 learner in its own loop, which updates after each move once it has warmed up."""
    algorithm = getattr(importlib.import_module("stable_baselines3"), name)
    settings = {"learning_starts": 16, "train_freq": 1, "buffer_size": 64, "batch_size": 8}
    learner = algorithm("MlpPolicy", environment, policy_kwargs={"net_arch": [16]}, seed=0, device="cpu", **settings)
    return learner.learn(16 + STEPS).policy


def on_policy(name: str, environment: str, **settings: Any) -> nn.Module:
    """A Stable-Baselines3 learner in its own loop, which updates once after each rollout."""
    algorithm = getattr(importlib.import_module("stable_baselines3"), name)
    learner = algorithm(
        "MlpPolicy", environment, n_steps=8, policy_kwargs={"net_arch": [16]}, seed=0, device="cpu", **settings
    )
    return learner.learn(8 * STEPS).policy


def spiking_mlp() -> nn.Module:
    from spikingjelly.activation_based import encoding, functional, neuron

    model = nn.Sequential(nn.Linear(12, 24), neuron.ParametricLIFNode(v_threshold=0.2), nn.Linear(24, CLASSES))
    encoder = encoding.PoissonEncoder()

    def loss() -> Tensor:
        functional.reset_net(model)
        rates = torch.rand(BATCH, 12)
        return F.cross_entropy(torch.stack([model(encoder(rates)) for _ in range(6)]).mean(0), classes())

    return fit(model, loss)


def spiking_cnn() -> nn.Module:
    from spikingjelly.activation_based import functional, layer, neuron, surrogate

    model = nn.Sequential(
        layer.Conv2d(3, 4, 3, padding=1, bias=False),
        layer.BatchNorm2d(4),
        neuron.IFNode(surrogate_function=surrogate.ATan(), detach_reset=True),
        layer.MaxPool2d(4),
        layer.Flatten(),
        layer.Dropout(0.2),
        layer.Linear(64, CLASSES),
        neuron.LIFNode(),
    )
    functional.set_step_mode(model, "m")

    def loss() -> Tensor:
        functional.reset_net(model)
        return F.mse_loss(model(pixels().repeat(4, 1, 1, 1, 1)).mean(0), F.one_hot(classes(), CLASSES).float())

    return fit(model, loss)


def torch_transformer() -> nn.Module:
    model = nn.Transformer(16, 2, 2, 2, 32, batch_first=True)
    causal = model.generate_square_subsequent_mask(LENGTH)

    def loss() -> Tensor:
        source, target = torch.randn(2, BATCH, LENGTH, 16)
        padding = text_batch()["attention_mask"] == 0
        output = model(source, target, tgt_mask=causal, src_key_padding_mask=padding, memory_key_padding_mask=padding)
        return F.mse_loss(output, source)

    return fit(model, loss)


def packed_lstm() -> nn.Module:
    embed = nn.Embedding(VOCABULARY, 8, padding_idx=0)
    lstm = nn.LSTM(8, 8, num_layers=2, dropout=0.1, bidirectional=True)
    softmax = nn.AdaptiveLogSoftmaxWithLoss(16, VOCABULARY, cutoffs=[8, 24], div_value=2.0)

    def loss() -> Tensor:
        sentences = [embed(row[: 3 + index]) for index, row in enumerate(tokens())]
        features = lstm(nn.utils.rnn.pack_sequence(sentences, enforce_sorted=False))[0]
        padded = nn.utils.rnn.pad_packed_sequence(features)[0]
        return softmax(padded.mean(0), tokens()[:, 0]).loss

    return fit(nn.ModuleList([embed, lstm, softmax]), loss)


def parametrized_cnn() -> nn.Module:
    constrain = nn.utils.parametrizations
    model = nn.Sequential(
        constrain.spectral_norm(nn.Conv2d(3, 4, 3)),
        nn.InstanceNorm2d(4, affine=True, track_running_stats=True),
        nn.RReLU(),
        constrain.weight_norm(nn.Conv2d(4, 4, 3)),
        nn.ReLU(inplace=True),
        nn.AdaptiveMaxPool2d(2),
        nn.Flatten(),
        constrain.orthogonal(nn.Linear(16, CLASSES)),
    )
    return fit(model, lambda: F.cross_entropy(model(pixels()), classes()))


UNET = {"block_out_channels": (8, 16), "layers_per_block": 1, "norm_num_groups": 4, "attention_head_dim": 4}
LORA = {"r": 2, "target_modules": ["q_proj", "v_proj"]}

ARCHITECTURES: dict[str, Callable[[], nn.Module]] = {
    "bert": partial(transformer, "BertForMaskedLM", text_batch, **TEXT),
    "deberta-v2": partial(
        transformer,
        "DebertaV2ForSequenceClassification",
        sentence_batch,
        **TEXT,
        num_labels=CLASSES,
        pooler_hidden_size=16,
        relative_attention=True,
        pos_att_type=["c2p", "p2c"],
    ),
    # With no global tokens, its global projections are never used and get no gradient.
    "longformer": partial(transformer, "LongformerForMaskedLM", text_batch, **TEXT, attention_window=4),
    "gpt2": partial(
        transformer,
        "GPT2LMHeadModel",
        text_batch,
        vocab_size=VOCABULARY,
        n_embd=16,
        n_layer=2,
        n_head=2,
        bos_token_id=1,
        eos_token_id=2,
    ),
    "llama": partial(transformer, "LlamaForCausalLM", text_batch, **DECODER),
    "bloom": partial(transformer, "BloomForCausalLM", text_batch, vocab_size=VOCABULARY, hidden_size=16, n_head=2),
    "mixtral": partial(
        transformer, "MixtralForCausalLM", text_batch, **DECODER, num_local_experts=8, output_router_logits=True
    ),
    "mamba": partial(
        transformer,
        "MambaForCausalLM",
        text_batch,
        vocab_size=VOCABULARY,
        hidden_size=16,
        state_size=4,
        num_hidden_layers=2,
    ),
    "t5": partial(
        transformer,
        "T5ForConditionalGeneration",
        text_batch,
        vocab_size=VOCABULARY,
        d_model=16,
        d_kv=8,
        d_ff=32,
        num_layers=2,
        num_heads=2,
        decoder_start_token_id=0,
    ),
    "bart": partial(transformer, "BartForConditionalGeneration", text_batch, **SEQ2SEQ),
    "vit": partial(transformer, "ViTForImageClassification", image_batch, **VISION, num_labels=CLASSES),
    "swin": partial(
        transformer,
        "SwinForImageClassification",
        image_batch,
        image_size=16,
        patch_size=2,
        embed_dim=8,
        depths=[2, 2],
        num_heads=[2, 2],
        window_size=2,
        num_labels=CLASSES,
    ),
    "resnet": partial(
        transformer,
        "ResNetForImageClassification",
        image_batch,
        embedding_size=8,
        hidden_sizes=[16, 32],
        depths=[1, 2],
        num_labels=CLASSES,
    ),
    "convnext": partial(
        transformer,
        "ConvNextForImageClassification",
        image_batch,
        num_stages=2,
        hidden_sizes=[8, 16],
        depths=[1, 1],
        drop_path_rate=0.2,
        num_labels=CLASSES,
    ),
    "clip": partial(transformer, "CLIPModel", caption_batch, text_config=TEXT, vision_config=VISION, projection_dim=8),
    "wav2vec2": partial(
        transformer,
        "Wav2Vec2ForCTC",
        waveform_batch,
        **TEXT,
        conv_dim=(8, 8),
        conv_stride=(4, 4),
        conv_kernel=(8, 4),
        num_conv_pos_embeddings=8,
        num_conv_pos_embedding_groups=2,
        mask_time_length=2,
    ),
    "whisper": partial(
        transformer,
        "WhisperForConditionalGeneration",
        spectrogram_batch,
        **SEQ2SEQ,
        num_mel_bins=8,
        max_source_positions=12,
    ),
    "lora": partial(adapted_llama, "LoraConfig", **LORA, checkpointed=True),
    "dora": partial(adapted_llama, "LoraConfig", **LORA, use_dora=True),
    "ia3": partial(adapted_llama, "IA3Config"),
    "prompt-tuning": partial(adapted_llama, "PromptTuningConfig", num_virtual_tokens=2),
    "unet": partial(
        denoiser,
        "UNet2DModel",
        **UNET,
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    ),
    "conditional-unet": partial(
        denoiser,
        "UNet2DConditionModel",
        lambda: {"encoder_hidden_states": torch.randn(BATCH, LENGTH, 8)},
        **UNET,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=8,
    ),
    "dit": partial(
        denoiser,
        "DiTTransformer2DModel",
        lambda: {"class_labels": classes()},
        num_attention_heads=2,
        attention_head_dim=8,
        num_layers=2,
        num_embeds_ada_norm=CLASSES,
    ),
    "kl-autoencoder": kl_autoencoder,
    "vq-autoencoder": vq_autoencoder,
    "ppo": partial(on_policy, "PPO", "Pendulum-v1", batch_size=8, n_epochs=1),
    "a2c": partial(on_policy, "A2C", "CartPole-v1"),
    "dqn": partial(off_policy, "DQN", "CartPole-v1"),
    "sac": partial(off_policy, "SAC", "Pendulum-v1"),
    "td3": partial(off_policy, "TD3", "Pendulum-v1"),
    "spiking-mlp": spiking_mlp,
    "spiking-cnn": spiking_cnn,
    "torch-transformer": torch_transformer,
    "packed-lstm": packed_lstm,
    "parametrized-cnn": parametrized_cnn,
}
