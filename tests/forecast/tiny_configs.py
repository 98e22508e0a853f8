"""Shrinks any causal LM's default config, so that it runs for real in a moment. Its kinds of layer stay."""

import copy
import dataclasses

import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

MODEL_TYPES = list(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
NAMES = {
    1: "n_group topk_group num_expert_group n_groups mamba_n_groups mamba_ngroups",
    2: """num_key_value_heads num_kv_heads swa_num_key_value_heads linear_num_key_heads o_groups index_n_heads moe_k
        indexer_n_heads index_num_heads num_experts_per_tok num_experts_per_token moe_topk moe_top_k index_topk_blocks
        num_layers_per_stack hc_sinkhorn_iters n_input_layers n_output_layers n_recurrent_layers heads_per_ngram
        index_num_sink_tokens n_mamba_heads num_kv_shared_layers split_ngram_parts""",
    4: """num_attention_heads n_head n_heads num_heads attention_heads decoder_attention_heads encoder_attention_heads
        num_decoder_attention_heads num_encoder_attention_heads swa_num_attention_heads linear_num_value_heads
        linear_num_heads index_block_size index_compression index_num_local_tokens""",
    6: """num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers num_decoder_layers num_blocks
        num_encoder_layers depth""",
    8: """num_experts num_local_experts n_routed_experts moe_num_experts qk_rope_head_dim rotary_dim state_size d_rel
        mamba_d_state ssm_state_size mamba_dt_rank time_step_rank laurel_rank adapter_rank hc_lowrank gated_norm_rank
        loop_gate_rank mamba_n_heads mamba_num_heads hidden_size_per_layer_input zero_expert_num""",
    16: """head_dim d_head dim_head kv_channels global_head_dim swa_head_dim qk_nope_head_dim v_head_dim index_head_dim
        indexer_head_dim linear_head_dim linear_key_head_dim linear_value_head_dim mamba_d_head mamba_head_dim
        attention_head_size sliding_window sliding_window_size window_size attention_window_size attention_chunk_size
        local_attention index_topk indexer_budget keep_window_size chunk_size mamba_chunk_size router_hidden_size
        block_size swa_qk_nope_head_dim swa_v_head_dim""",
    32: """kv_lora_rank q_lora_rank o_lora_rank swa_kv_lora_rank swa_q_lora_rank moe_intermediate_size index_pool_size
        expert_ffn_hidden_size shared_expert_intermediate_size shared_experts_intermediate_size shared_intermediate_size
        moe_shared_expert_intermediate_size pronunciation_embed_dim shape_embed_dim""",
    64: """hidden_size n_embd d_model emb_dim embedding_dim embedding_size input_embedding_size output_embedding_size
        word_embed_proj_dim lru_width ple_embed_dim embed_dim""",
    128: """intermediate_size intermediate_size_mlp dense_intermediate_size first_dense_intermediate_size ffn_dim dff
        mlp_only_intermediate_size decoder_ffn_dim encoder_ffn_dim ffn_hidden_size dim_ff d_inner feed_forward_size
        mamba_d_ssm""",
    320: """vocab_size vocab_size_per_layer_input unpadded_vocab_size ngram_vocab_size_base
        encoder_hash_byte_group_vocab""",
}
SIZES = {name: size for size, names in NAMES.items() for name in names.split()}
# What a family's defaults leave unset, or tie to a size that has shrunk.
HYBRID = ["linear_attention", "full_attention"] * 3
WINDOWED = ["sliding_attention", "full_attention"] * 3
SHARED_BLOCK = ["linear_attention", "hybrid"] * 3
ROPE = {"rope_type": "default", "rope_theta": 10000.0}
SWA_LATENT = {"num_attention_heads": 2, "num_key_value_heads": 2, "q_lora_rank": 32, "kv_lora_rank": 48, "head_dim": 24}
SWA_LATENT |= {"qk_nope_head_dim": 16, "v_head_dim": 16}
INDEXER = {"n_heads": 2, "kv_heads": 1, "head_dim": 16, "budget": 16, "compress_ratio": 4}
CHANGES = {
    "bamba": {"attn_layer_indices": [1, 4]},
    "blenderbot": {"encoder_layers": 2, "decoder_layers": 2},
    "cohere_compass_text": {"rope_parameters": {"full_attention": ROPE | {"mrope_section": [2, 3, 3]}}},
    "dbrx": {"attn_config": {"kv_n_heads": 2, "rope_theta": 10000.0, "clip_qkv": 8.0}},
    "deepseek_v2": {"num_experts_per_tok": 2},
    "deepseek_v4": {"compress_rates": {"compressed_sparse_attention": 4, "heavily_compressed_attention": 8}},
    "dots1": {"n_routed_experts": 8, "num_experts_per_tok": 2, "n_shared_experts": 1},
    "dots3_note_text": {"head_dim": 24, "sliding_window": 16, "num_key_value_heads": 4}
    | {f"swa_{name}": size for name, size in SWA_LATENT.items()},
    "gemma3n_text": {"layer_types": WINDOWED},
    "gemma4_text": {"layer_types": WINDOWED, "num_kv_shared_layers": 2},
    "gpt_neo": {"attention_types": [[["global", "local"], 3]]},
    "granitemoehybrid": {"layer_types": HYBRID},
    "hunyuan_v1_dense": {"head_dim": 16},
    "hunyuan_v1_moe": {"head_dim": 16, "num_experts": 8, "moe_topk": 2},
    "lfm2": {"full_attn_idxs": [1, 4]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 3},
    "longcat_flash": {"head_dim": 8, "num_layers": 3},
    "mamba2": {"num_heads": 8},
    "minimax_m3_vl_text": {"layer_types": ["full_attention", "indexed_attention"] * 3},
    "ministral": {"head_dim": 16},
    "nemotron": {"num_key_value_heads": 2},
    "qwen4_exp_text": {f"indexer_{name}": size for name, size in INDEXER.items()},
    "reformer": {"axial_pos_embds_dim": [32, 32], "attn_layers": ["local", "local"]},
    "xlstm": {"hidden_size": 128, "embedding_dim": 128},
    "xmod": {"default_language": "en_XX"},
    "zamba": {"layers_block_type": SHARED_BLOCK},
    "zamba2": {"layers_block_type": SHARED_BLOCK},
}


def _arguments(default):
    arguments, names = {}, {field.name for field in dataclasses.fields(default)}
    for field in dataclasses.fields(default):
        name, value = field.name, vars(default).get(field.name)
        if isinstance(value, transformers.PretrainedConfig):
            arguments[name] = ({"model_type": value.model_type} if value.model_type else {}) | _arguments(value)
        elif name in SIZES and type(value) is int and type(field.default) is int and value > 0:
            arguments[name] = min(value, SIZES[name])
        elif name.endswith("token_id") and type(value) is int and value >= SIZES["vocab_size"]:
            arguments[name] = 1
    if "kv_lora_rank" in names and "num_key_value_heads" in arguments:
        arguments["num_key_value_heads"] = SIZES["num_attention_heads"]
    if "is_decoder" in names:
        arguments["is_decoder"] = True
    return arguments | copy.deepcopy(CHANGES.get(default.model_type, {}))


def tiny_config(model_type):
    """A causal LM that is part of a larger model takes the config of its own part."""
    architecture = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[model_type]
    kind = getattr(transformers, architecture).config_class
    config = kind(**_arguments(kind()))
    config.architectures = [architecture]
    return config
