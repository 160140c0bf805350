"""Safetensors to 8-bit GGUF without PyTorch, for Llama models with SmolLM's kind of tokenizer."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import track

from gateway.conversation.errors import SetupError

DESCRIPTION_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")

_QUANTISATION = gguf.GGMLQuantizationType.Q8_0
_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


@dataclass(frozen=True)
class Description:
    config: dict[str, Any]
    tokenizer: dict[str, Any]
    chat_template: str


def describe(folder: Path) -> Description:
    """Read a model's description, and refuse one that `convert` would get wrong."""
    try:
        config, tokenizer, chat = (json.loads((folder / name).read_bytes()) for name in DESCRIPTION_FILES)
        splitters = [step["type"] for step in tokenizer["pre_tokenizer"]["pretokenizers"]]
        plain_llama = config["model_type"] == "llama" and not config.get("rope_scaling")
        if plain_llama and splitters == ["Digits", "ByteLevel"]:
            return Description(config, tokenizer, chat["chat_template"])
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        pass
    raise SetupError(
        f"Cannot convert the model in {folder}: only SmolLM2 instruct models are converted from safetensors. "
        "Set modelId to a GGUF build of it; such repositories usually end in -GGUF."
    )


def convert(model: Description, weights: Sequence[Path], target: Path) -> None:
    writer = gguf.GGUFWriter(target, "llama")
    try:
        _add_shape(writer, model.config)
        _add_vocabulary(writer, model)
        _add_tensors(writer, model.config, weights)
    except (ValueError, LookupError, TypeError) as error:
        raise SetupError(
            f"The model in {weights[0].parent} is damaged ({error}). Delete it and fetch it again."
        ) from None
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def _add_vocabulary(writer: gguf.GGUFWriter, model: Description) -> None:
    bpe, added = model.tokenizer["model"], model.tokenizer["added_tokens"]
    texts = {number: text for text, number in bpe["vocab"].items()}
    texts |= {token["id"]: token["content"] for token in added}
    special = {token["id"] for token in added if token["special"]}
    numbers = range(model.config["vocab_size"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([texts[number] for number in numbers])
    writer.add_token_types(
        [gguf.TokenType.CONTROL if n in special else gguf.TokenType.NORMAL for n in numbers]
    )
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in bpe["merges"]])
    writer.add_bos_token_id(model.config["bos_token_id"])
    writer.add_eos_token_id(model.config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(model.chat_template)


def _add_tensors(writer: gguf.GGUFWriter, config: dict[str, Any], weights: Sequence[Path]) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotary_heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    tensors = [tensor for file in weights for tensor in _read(file)]
    for name, stored in track(tensors, "Converting to GGUF", console=Console(stderr=True)):
        stem, _, suffix = name.rpartition(".")
        values = _as_floats(stored)
        if heads := rotary_heads.get(stem.rpartition(".")[2]):
            values = _interleave(values, heads)
        if values.ndim == 1:
            writer.add_tensor(f"{names[stem]}.{suffix}", values)
        else:
            quantised = gguf.quantize(values, _QUANTISATION)
            writer.add_tensor(f"{names[stem]}.{suffix}", quantised, raw_dtype=_QUANTISATION)


def _read(file: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    """A safetensors file is a length, that much JSON, and the data. Its own library lacks bfloat16."""
    content = np.memmap(file, mode="r")
    start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    for name, tensor in json.loads(content[8:start].tobytes()).items():
        if name != "__metadata__":
            first, end = tensor["data_offsets"]
            data = np.asarray(content[start + first : start + end])
            yield name, data.view(_STORED_AS[tensor["dtype"]]).reshape(tensor["shape"])


def _as_floats(stored: NDArray[Any]) -> NDArray[np.float32]:
    if stored.dtype.kind == "u":  # bfloat16 is the upper half of a float32.
        return (stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float32)


def _interleave(values: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """Transformers rotates the two halves of a head against each other; llama.cpp rotates neighbours."""
    return values.reshape(heads, 2, -1, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
